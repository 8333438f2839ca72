"""From the network's outputs for one turn to its acts."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from surefoot.tasks.dialogue.acts import GENERAL, NONE, USER_ACTS, Act
from surefoot.tasks.dialogue.understanding.labels import DOMAIN_NAMES, SPAN_SLOTS, STATEMENTS
from surefoot.tasks.dialogue.understanding.network import Logits
from surefoot.tasks.dialogue.words.cues import Reading
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.mending import mended
from surefoot.tasks.dialogue.words.utterances import CUES, Span, Utterance

GUESS_LOGIT = -1.2
"""About one chance in four. From this logit up, a span is taken if it is a value that the database knows, or a number
or a time. So is the likeliest statement of a turn that seems to say nothing else."""
NEW_DOMAIN_COST, SECOND_DOMAIN_COST = 0.7, 1.5
"""In nats. A turn that is taken to leave its domain by mistake costs the dialogue more than any other error."""
SUREST = 6.0


class _Finding(NamedTuple):
    act: Act
    """Its domain is still open."""
    evidence: float
    """The log-odds that it is there."""
    domains: dict[str, float]
    """The log-probability of each domain that it can have."""
    span: tuple[int, int] | None = None


def decode(utterance: Utterance, firsts: list[int], logits: Logits, lexicon: Lexicon) -> Reading:
    """`firsts` gives the first token of each word."""
    findings = list(_in_spans(logits.tags[firsts].softmax(-1), logits.word_domains[firsts]))
    findings += _in_statements(logits, may_guess=all(each.evidence <= 0 for each in findings))
    acts: dict[Act, None] = {}
    spans: list[Span] = []
    for finding, domain in _with_domains([each for each in findings if each.domains], utterance.context.domain):
        if finding.span is None:
            is_new = all(other[:3] != (finding.act.intent, domain, finding.act.slot) for other in acts)
            acts |= {finding.act._replace(domain=domain): None} if is_new else {}
            continue
        act = lexicon.read(domain, finding.act.slot, utterance.words, *finding.span)
        if act and (finding.evidence > 0 or lexicon.knows(act)):
            acts[act] = None
            spans.append(Span(*finding.span, act))
    whole = [act for act in acts if all(act != span.act for span in spans)]
    meant = dict.fromkeys(mended(utterance.words, spans, whole, utterance.context.domain, lexicon))
    ordered = [*(act for act in acts if act in meant), *(act for act in meant if act not in acts)]
    return _as_annotated(ordered, [each.act.intent for each in findings if not each.domains])


def _finding(act: Act, evidence: float, domain_logits: Tensor, span: tuple[int, int] | None = None) -> _Finding:
    chances = zip(DOMAIN_NAMES, domain_logits.log_softmax(0).tolist(), strict=True)
    possible = {domain: chance for domain, chance in chances if (act.intent, domain, act.slot) in USER_ACTS}
    return _Finding(act, min(evidence, SUREST), possible, span)


def _in_spans(chances: Tensor, domain_logits: Tensor) -> Iterator[_Finding]:
    """From the chances [words, tags] of the tags."""
    outside, begins, goes_on = chances[:, 0], chances[:, 1::2], chances[:, 2::2]
    is_inside, continues = (-outside.logit(1e-6) > GUESS_LOGIT).tolist(), (goes_on.sum(1) > begins.sum(1)).tolist()
    start = 0
    while start < len(chances):
        stop = start + 1
        if is_inside[start]:
            while stop < len(chances) and is_inside[stop] and continues[stop]:
                stop += 1
            slot = SPAN_SLOTS[int((begins + goes_on)[start:stop].sum(0).argmax())]
            evidence = -float(outside[start:stop].min().logit(1e-6))
            yield _finding(Act("Inform", NONE, slot), evidence, domain_logits[start:stop].mean(0), (start, stop))
        start = stop


def _in_statements(logits: Logits, may_guess: bool) -> Iterator[_Finding]:
    """The likeliest first."""
    evidences, columns = logits.statements.sort(descending=True)
    for rank, (evidence, column) in enumerate(zip(evidences.tolist(), columns.tolist(), strict=True)):
        if evidence <= (GUESS_LOGIT if may_guess and rank == 0 else 0):
            return
        intent, slot, value = STATEMENTS[column]
        yield _finding(Act(intent, NONE, slot, value), evidence - GUESS_LOGIT, logits.statement_domains[column])


def _with_domains(findings: Sequence[_Finding], current: str | None) -> list[tuple[_Finding, str]]:
    """The one or two domains that explain the turn best. A finding that fits neither well enough is left out."""

    def worth(finding: _Finding, domain: str) -> float:
        return max(finding.evidence, 0.0) + finding.domains.get(domain, -float("inf")) - GUESS_LOGIT

    def total(domains: tuple[str, ...]) -> float:
        cost = NEW_DOMAIN_COST * sum(each != current for each in domains) + SECOND_DOMAIN_COST * (len(domains) - 1)
        return sum(max(0.0, *(worth(finding, each) for each in domains)) for finding in findings) - cost

    best = max([*itertools.combinations(DOMAIN_NAMES, 1), *itertools.combinations(DOMAIN_NAMES, 2)], key=total)
    placed = [(finding, max(best, key=lambda domain: worth(finding, domain))) for finding in findings]
    # The last act sets the domain under way, and a user who names two is moving on to the new one.
    return sorted((each for each in placed if worth(*each) > 0), key=lambda each: each[1] != current)


def _as_annotated(acts: list[Act], intents: list[str]) -> Reading:
    """In MultiWOZ, thanks count only in a turn that says nothing else, and so does a bare domain."""
    if about_slots := [act for act in acts if act.slot != NONE]:
        return Reading(about_slots)
    courtesies = [Act(intent, GENERAL) for intent in intents if intent not in CUES]
    return Reading((acts or courtesies)[:1], next((intent for intent in intents if intent in CUES), None))
