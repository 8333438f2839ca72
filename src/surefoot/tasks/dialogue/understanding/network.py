"""The network that understands: a tag for each word and labels for the whole turn, as in BERTNLU (Zhu et al. 2020).

Axes: B turns, L tokens, S statements, D domains.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from surefoot.tasks.dialogue.understanding.labels import DOMAIN_NAMES, SPAN_SLOTS, STATEMENTS, context_bits
from surefoot.tasks.dialogue.words.lexicon import KINDS
from surefoot.tasks.dialogue.words.utterances import Context

IGNORED = -100
HEAD_GAIN = 4.0
"""New layers have further to go than pretrained ones. This scales their steps, under one learning rate."""
RARE_LOGIT = -4.0


class Logits(NamedTuple):
    tags: Tensor  # [B, L, 1 + 2 slots]
    word_domains: Tensor  # [B, L, D]
    statements: Tensor  # [B, S]
    statement_domains: Tensor  # [B, S, D]


class Tagger(nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        inputs, width = encoder.get_input_embeddings().embedding_dim, encoder.config.hidden_size
        context_size, domains = len(context_bits(Context())), len(DOMAIN_NAMES)
        self.context = nn.Linear(context_size, inputs, bias=False)
        self.mentions = nn.Linear(2 * len(KINDS), inputs, bias=False)
        self.tags = nn.Linear(width, 1 + 2 * len(SPAN_SLOTS))
        self.statements = nn.Linear(width, len(STATEMENTS))
        self.domains = nn.Linear(width, domains)
        self.domain_prior = nn.Linear(context_size, domains, bias=False)
        for layer in (self.context, self.mentions, self.tags, self.statements, self.domains, self.domain_prior):
            nn.init.zeros_(layer.weight)
        nn.init.constant_(self.statements.bias, RARE_LOGIT / HEAD_GAIN)

    def forward(self, batch: Mapping[str, Tensor]) -> Logits:
        """Of `tokens` and `present` [B, L], `mentions` [B, L, 2 kinds] and `context` [B, bits]."""
        vectors = self.encoder.get_input_embeddings()(batch["tokens"])
        vectors = vectors + self.mentions(batch["mentions"]) + self.context(batch["context"])[:, None]
        hidden = self.encoder(inputs_embeds=vectors, attention_mask=batch["present"]).last_hidden_state * HEAD_GAIN
        domains = self.domains(hidden).float() + HEAD_GAIN**2 * self.domain_prior(batch["context"]).float()[:, None]
        # Each statement is made by some of the tokens, so a long turn does not water it down.
        evidence = self.statements(hidden).float() + (HEAD_GAIN - 1) * self.statements.bias
        attention = evidence.masked_fill(~batch["present"][..., None], -torch.inf).softmax(1)
        statement_domains = attention.detach().transpose(1, 2) @ domains
        return Logits(self.tags(hidden).float(), domains, (attention * evidence).sum(1), statement_domains)

    def loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        """The negative log-likelihood of a turn's labels, as a mean over the turns."""
        logits: Logits = self(batch)
        choices = [
            (logits.tags, batch["tags"]),
            (logits.word_domains, batch["word_domains"]),
            (logits.statement_domains, batch["statement_domains"]),
        ]
        total = F.binary_cross_entropy_with_logits(logits.statements, batch["made"], batch["known"], reduction="sum")
        for options, chosen in choices:
            total = total + F.cross_entropy(options.flatten(0, 1), chosen.flatten(), reduction="sum")
        return total / len(batch["tokens"])
