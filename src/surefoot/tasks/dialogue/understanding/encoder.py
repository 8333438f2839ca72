"""The pretrained text encoder and its tokenizer: from Hugging Face or a folder, or from what a run has stored."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from surefoot.errors import UsageError, import_extra

FAMILIES = ("bert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta")
MAX_WEIGHTS, MAX_LAYERS = 400_000_000, 48
_SHAPE_KEYS = (
    *("vocab_size", "hidden_size", "embedding_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("hidden_act", "max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
    *("relative_attention_num_buckets", "dim", "n_layers", "n_heads", "hidden_dim", "activation"),
)
"""All that is taken from a configuration. Other keys can name code for transformers to fetch and run."""


class Encoder(NamedTuple):
    model: Any
    tokenizer: str
    """As in tokenizer.json."""
    shape: dict[str, Any]
    """JSON values from which `untrained` builds the model again."""


def pretrained(name: str) -> Encoder:
    """Only safetensors are read, and none of the model's own code is run."""
    transformers = import_extra("transformers", "text")
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise UsageError(f"env.encoder={name} is not a folder.")
    try:
        with _quiet(transformers):
            stored, _ = transformers.PretrainedConfig.get_config_dict(name)
            shape = {key: stored[key] for key in ("model_type", *_SHAPE_KEYS) if key in stored}
            config = _config(shape)
            model, report = transformers.AutoModel.from_pretrained(
                name, config=config, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise ValueError(f"its weights lack {missing[0]}")
        if not len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size:
            raise ValueError("its tokenizer is missing, or is another model's")
    except Exception as error:  # The hub, safetensors and tokenizers each have errors of their own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"env.encoder={name} cannot be loaded: {reason}. Give the name of a model on Hugging Face, "
            "or a folder with its config.json, model.safetensors and tokenizer.json."
        ) from None
    return Encoder(_plain(model.float()), tokenizer.backend_tokenizer.to_str(), shape)


def untrained(shape: dict[str, Any]) -> Any:
    """A model to take stored weights. It needs no network and no files."""
    return _plain(import_extra("transformers", "text").AutoModel.from_config(_config(shape)))


def _config(shape: dict[str, Any]) -> Any:
    transformers, family = import_extra("transformers", "text"), shape.get("model_type")
    if family not in FAMILIES:
        raise ValueError(f"its model_type is {family}, and should be one of {', '.join(FAMILIES)}")
    config = transformers.AutoConfig.for_model(family, **{key: shape[key] for key in _SHAPE_KEYS if key in shape})
    if config.num_hidden_layers > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS} layers, the limit")
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > MAX_WEIGHTS:
            raise ValueError(f"it has over {MAX_WEIGHTS:,} weights, the limit")
    return config


def _plain(model: Any) -> Any:
    """Word vectors are half of a small encoder, and stay as they are. On a CPU, dropout costs more than it gives."""
    model.get_input_embeddings().requires_grad_(False)
    if hasattr(model, "pooler"):
        model.pooler = None
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


@contextlib.contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Without a report on the weights of heads that are not used."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
