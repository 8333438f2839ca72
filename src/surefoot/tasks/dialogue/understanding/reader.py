"""Understanding: gives the network a turn's words, to learn from or to read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.errors import import_extra
from surefoot.tasks.dialogue.acts import DONT_CARE, NONE
from surefoot.tasks.dialogue.understanding import labels
from surefoot.tasks.dialogue.understanding.decoding import decode
from surefoot.tasks.dialogue.understanding.labels import DOMAIN_NAMES, SPAN_SLOTS, STATEMENTS
from surefoot.tasks.dialogue.understanding.network import IGNORED, Logits, Tagger
from surefoot.tasks.dialogue.words.cues import Reading
from surefoot.tasks.dialogue.words.lexicon import KINDS, Lexicon
from surefoot.tasks.dialogue.words.utterances import CUES, Utterance

MAX_TOKENS = 200
TURNS_AT_A_TIME = 32
_CUE_COLUMNS = [labels.STATEMENT_INDEX[cue, NONE, NONE] for cue in CUES]


class _Tokens(NamedTuple):
    ids: list[int]
    firsts: list[int]
    """For each word, where its first token is; 0 if it has none."""


class Reader:
    def __init__(self, network: Tagger, tokenizer: str, lexicon: Lexicon) -> None:
        self.network, self.tokenizer_json, self._lexicon = network, tokenizer, lexicon
        self._tokenizer = import_extra("tokenizers", "text").Tokenizer.from_str(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(min(MAX_TOKENS, network.encoder.config.max_position_embeddings - 2))

    def fits(self, words: Sequence[str]) -> bool:
        return not self._tokenizer.encode(" ".join(words)).overflowing

    def _tokens(self, words: Sequence[str]) -> _Tokens:
        encoding = self._tokenizer.encode(" ".join(words))
        firsts, offset = [], 0
        for word in words:
            first = encoding.char_to_token(offset)
            firsts.append(0 if first is None else first)
            offset += len(word) + 1
        return _Tokens(encoding.ids, firsts)

    def _inputs(self, utterances: Sequence[Utterance], tokens: list[_Tokens]) -> dict[str, np.ndarray]:
        shape = len(tokens), max(len(each.ids) for each in tokens)
        ids, present = np.zeros(shape, np.int64), np.zeros(shape, bool)
        mentions = np.zeros((*shape, 2 * len(KINDS)), np.float32)
        for row, (utterance, (own, firsts)) in enumerate(zip(utterances, tokens, strict=True)):
            ids[row, : len(own)], present[row, : len(own)] = own, True
            for start, stop, kind, _ in self._lexicon.mentions(utterance.words):
                mentions[row, firsts[start], 2 * KINDS.index(kind)] = 1
                mentions[row, firsts[start + 1 : stop], 2 * KINDS.index(kind) + 1] = 1
        context = np.array([labels.context_bits(utterance.context) for utterance in utterances], np.float32)
        return {"tokens": ids, "present": present, "mentions": mentions, "context": context}

    def _on_device(self, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: torch.as_tensor(array, device=self.network.tags.weight.device) for name, array in arrays.items()}

    def minibatch(self, utterances: Sequence[Utterance]) -> dict[str, Tensor]:
        """The inputs, and what `Tagger.loss` holds the outputs to."""
        tokens = [self._tokens(utterance.words) for utterance in utterances]
        inputs = self._inputs(utterances, tokens)
        tags, word_domains = np.full((2, *inputs["tokens"].shape), IGNORED)
        made = np.zeros((len(utterances), len(STATEMENTS)), np.float32)
        known, statement_domains = np.ones_like(made), np.full(made.shape, IGNORED)
        for row, (utterance, (_, firsts)) in enumerate(zip(utterances, tokens, strict=True)):
            tags[row, firsts] = 0 if utterance.is_complete else IGNORED
            for start, stop, act in utterance.spans:
                tags[row, firsts[start:stop]] = 2 + 2 * SPAN_SLOTS.index(act.slot)
                tags[row, firsts[start]] -= 1
                word_domains[row, firsts[start:stop]] = DOMAIN_NAMES.index(act.domain)
            for act in utterance.whole:
                if (column := labels.statement_of(act)) is not None:
                    made[row, column] = 1
                    statement_domains[row, column] = _index(act.domain)
            # MultiWOZ has no cues, so a real turn that says nothing of a slot may well be one.
            is_plain = any(act.slot != NONE and act.value != DONT_CARE for act in utterance.acts)
            is_indifferent = any(act.value == DONT_CARE for act in utterance.acts)
            known[row, _CUE_COLUMNS] = is_plain or not (utterance.is_real or is_indifferent)
        targets = {"tags": tags, "word_domains": word_domains, "statement_domains": statement_domains}
        return self._on_device(inputs | targets | {"made": made, "known": known})

    @torch.no_grad()
    def read(self, utterances: Sequence[Utterance]) -> list[Reading]:
        """Only their words and their context are looked at."""
        readings = [Reading([]) for _ in utterances]
        lengths = {row: len(each.words) for row, each in enumerate(utterances) if each.words}
        order = sorted(lengths, key=lengths.__getitem__)
        for first in range(0, len(order), TURNS_AT_A_TIME):
            rows = order[first : first + TURNS_AT_A_TIME]
            some = [utterances[row]._replace(words=self._lexicon.respelt(utterances[row].words)) for row in rows]
            tokens = [self._tokens(utterance.words) for utterance in some]
            logits = self.network(self._on_device(self._inputs(some, tokens)))
            for index, row in enumerate(rows):
                own = Logits(*(part[index].cpu() for part in logits))
                readings[row] = decode(some[index], tokens[index].firsts, own, self._lexicon)
        return readings


def _index(domain: str) -> int:
    return DOMAIN_NAMES.index(domain) if domain in DOMAIN_NAMES else IGNORED
