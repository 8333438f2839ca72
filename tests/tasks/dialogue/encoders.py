"""A tiny text encoder with random weights, in a folder like those of Hugging Face."""

import atexit
import functools
import shutil
import string
import tempfile
from pathlib import Path

import torch

from surefoot.tasks.dialogue import words
from surefoot.tasks.dialogue.words.text import split


def write_encoder(folder, width=32):
    import tokenizers
    import transformers

    known = sorted(set(split(Path(words.__file__).with_name("phrases.yaml").read_text())))
    letters = [*string.ascii_lowercase, *string.digits, ":", "'"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *known, *letters, *(f"##{each}" for each in letters)]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)
    shape = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 2 * width}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **shape))
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)
    model.save_pretrained(folder)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    return folder


@functools.cache
def tiny_encoder():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return write_encoder(folder)
