"""Words, values and labelled turns, without a network."""

from random import Random

import pytest
import torch

from surefoot.tasks.dialogue.acts import USER_LABELS, Act
from surefoot.tasks.dialogue.corpora.corpus import open_database
from surefoot.tasks.dialogue.corpora.multiwoz import Recording, Turn
from surefoot.tasks.dialogue.understanding.decoding import decode
from surefoot.tasks.dialogue.understanding.examples import Examples
from surefoot.tasks.dialogue.understanding.labels import (
    DOMAIN_NAMES,
    SPAN_SLOTS,
    STATEMENT_INDEX,
    STATEMENTS,
    statement_of,
)
from surefoot.tasks.dialogue.understanding.network import Logits
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.speaker import Speaker
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import Context, Utterance, real_utterances


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon(open_database(None))


def test_typed_text_and_multiwozs_give_the_same_words():
    expected = ["i", "don't", "need", "king's", "4", "-", "star", "at", "12:15", "on", "?"]
    assert split("I do n't need King 's 4 - star at 12:15on ?") == expected
    assert split("i don\u2019t need king's \uff14-star at 12:15 on?") == expected


@pytest.mark.parametrize(
    ("domain", "slot", "text", "value"),
    [
        ("Restaurant", "Time", "[7]", "19:00"),
        ("Restaurant", "Time", "[half past six]", "18:30"),
        ("Train", "Leave", "[9:15] pm", "21:15"),
        ("Train", "Leave", "[9.15]", "09:15"),
        ("Train", "Arrive", "[noon]", "12:00"),
        ("Taxi", "Leave", "[03:30]", "03:30"),
        ("Taxi", "Leave", "[12 am]", "00:00"),
        ("Taxi", "Leave", "[99:99]", None),
        ("Hotel", "People", "[just me]", "1"),
        ("Hotel", "Stay", "[three]", "3"),
        ("Hotel", "Area", "the [center]", "centre"),
        ("Hotel", "Area", "the [suburbs]", None),
        ("Hotel", "Area", "the [same area] as the museum", "the same as the attraction"),
        ("Hotel", "Price", "[moderately] priced", "moderate"),
        ("Hotel", "Type", "a [guest house]", "guesthouse"),
        ("Hotel", "Name", "the [saltmarsh] guesthouse", "saltmarsh guesthouse"),
        ("Hotel", "Name", "[lanturn hotel]", "lantern hotel"),
        ("Hotel", "Name", "[the ritz]", "the ritz"),
        ("Restaurant", "Food", "[italain]", "italian"),
        ("Restaurant", "Food", "[north indian]", "north indian"),
        ("Train", "Dest", "[dunmere]", "dunmere airport"),
        ("Taxi", "Dest", "[my hotel]", "the hotel"),
    ],
)
def test_a_span_is_snapped_to_the_database(lexicon, domain, slot, text, value):
    before, inside, after = map(split, text.replace("]", "[").split("["))
    act = lexicon.read(domain, slot, [*before, *inside, *after], len(before), len(before) + len(inside))
    assert (act and act.value) == value


def test_mentions_allow_for_a_slip_and_for_a_station_without_its_second_word(lexicon):
    found = lexicon.mentions(lexicon.respelt(split("italain food near dunmere, or a trench")))
    assert [mention.value for mention in found] == ["italian", "dunmere airport"]


def test_a_known_name_brings_its_own_domain(lexicon):
    assert lexicon.read("Hotel", "Name", ["otter", "bistro"], 0, 2) == ("Inform", "Restaurant", "Name", "otter bistro")


def learned(lexicon, text, informs, spans=None, belief=()):
    acts = [Act("Inform", "Hotel", *pair) for pair in informs.items()]
    return list(real_utterances([Recording((), [Turn(acts, list(belief), [], text, spans or {})], None)], lexicon))


def test_a_span_that_counts_the_words_otherwise_is_found_again(lexicon):
    (utterance,) = learned(
        lexicon, "I'd like the north, please", {"Area": "north"}, {("Hotel", "Area", "north"): (0, 3)}
    )
    assert [utterance.words[start:stop] for start, stop, _ in utterance.spans] == [("north",)]


def test_what_is_annotated_wrongly_is_not_taught(lexicon):
    assert not learned(lexicon, "4 people for 4 nights", {"People": "4", "Stay": "4"})[0].is_complete
    assert not learned(lexicon, "a hotel in the north", {})
    (mended,) = learned(lexicon, "cheap , in the center", {"Price": "cheap"}, belief=[("Hotel", "Area", "centre")])
    assert [act.slot for act in mended.acts] == ["Price", "Area"]


@pytest.mark.parametrize("for_checks", [False, True])
def test_every_act_of_a_user_can_be_put_into_words(lexicon, for_checks):
    speaker, random = Speaker([], lexicon, for_checks), Random(0)
    for intent, domain, slot, _ in USER_LABELS:
        value = "?" if intent == "Request" else "none" if slot == "none" else speaker.some_value(domain, slot, random)
        act = Act(intent, domain, slot, value)
        utterance = speaker.speak([act], Context(), random)
        assert utterance.acts == [act]
        assert all(list(utterance.words[start:stop]) == split(value) for start, stop, _ in utterance.spans)


def test_the_sentences_of_the_checks_are_never_learned_from(lexicon):
    act, random = Act("Request", "Hotel", "Stars", "?"), Random(0)
    speakers = Speaker([], lexicon), Speaker([], lexicon, for_checks=True)
    taught, checked = ({each.speak([act], Context(), random).words for _ in range(300)} for each in speakers)
    assert (len(taught) > 50, taught & checked) == (True, set())


def test_made_up_turns_have_sound_labels_and_cover_the_domains_that_the_data_lacks(lexicon):
    examples, random = Examples([], lexicon), Random(0)
    drawn = [examples.draw(random) for _ in range(1500)]
    assert {act.domain for each in drawn for act in each.acts} >= set(DOMAIN_NAMES)
    for utterance in drawn:
        assert all(0 <= start < stop <= len(utterance.words) for start, stop, _ in utterance.spans)
        assert all(statement_of(act) is not None for act in utterance.whole)
        assert not set("".join(utterance.words)) & set("(|)<>{}")


def test_a_turn_is_not_split_between_domains_on_weak_evidence(lexicon):
    logits = Logits(
        torch.zeros(2, 1 + 2 * len(SPAN_SLOTS)),
        torch.zeros(2, 7),
        torch.full((len(STATEMENTS),), -9.0),
        torch.zeros(len(STATEMENTS), 7),
    )
    for word, (slot, domains) in enumerate([("Dest", {"Train": 9}), ("Day", {"Hotel": 5, "Train": 4})]):
        logits.tags[word, 1 + 2 * SPAN_SLOTS.index(slot)] = 12
        for domain, logit in domains.items():
            logits.word_domains[word, DOMAIN_NAMES.index(domain)] = logit
    logits.statements[STATEMENT_INDEX["thank", "none", "none"]] = 3
    reading = decode(Utterance(("brayford", "monday")), [0, 1], logits, lexicon)
    assert reading.acts == [("Inform", "Train", "Dest", "brayford"), ("Inform", "Train", "Day", "monday")]
