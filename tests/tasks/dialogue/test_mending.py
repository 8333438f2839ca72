"""What a person says plainly holds, whatever the network and the policy make of it."""

from types import SimpleNamespace

import numpy as np
import pytest

from surefoot.tasks.dialogue.acts import BIT, Act, Label
from surefoot.tasks.dialogue.conversation import Conversation
from surefoot.tasks.dialogue.corpora.corpus import open_database
from surefoot.tasks.dialogue.corpora.multiwoz import make_table
from surefoot.tasks.dialogue.observation import TEXT_FEATURES
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words.cues import Reading
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.mending import mended
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import Span
from tests.tasks.dialogue.folders import CONTACT, database
from tests.tasks.dialogue.test_tracker import turn

BOOK = Label("Book", "Booking", "Ref")
TABLE = [Act("Inform", "Restaurant", *pair) for pair in {"Day": "friday", "People": "2", "Time": "19:00"}.items()]


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon(open_database(None))


@pytest.mark.parametrize(
    ("domain", "text", "found", "meant"),
    [
        ("Restaurant", "anything but thai", {"thai": "Food"}, {"Food": "not thai"}),
        ("Hotel", "not in the north or the east", {"north": "Area", "east": "Area"}, {"Area": "not north or east"}),
        ("Restaurant", "not thai, greek", {"thai": "Food", "greek": "Food"}, {"Food": "greek"}),
        ("Restaurant", "if not thai", {"thai": "Food"}, {"Food": "thai"}),
        ("Restaurant", "i don't mind thai", {"thai": "Food"}, {"Food": "thai"}),
        ("Hotel", "friday, not monday", {"friday": "Day", "monday": "Day"}, {"Day": "friday"}),
        ("Hotel", "2 adults and three kids", {"2": "People"}, {"People": "5"}),
        ("Restaurant", "at quarter to 8", {"8": "People"}, {"Time": "19:45"}),
        ("Restaurant", "for 4 at 7", {"4": "People"}, {"People": "4", "Time": "19:00"}),
        ("Train", "after 9:00", {}, {"Leave": "09:00"}),
        ("Train", "leaving ely before 9:00", {"9:00": "Arrive"}, {"Leave": "before 9:00"}),
        ("Train", "arriving no earlier than 9:00", {"9:00": "Arrive"}, {"Arrive": "after 9:00"}),
        ("Train", "i can't leave before 9:00", {"9:00": "Leave"}, {"Leave": "9:00"}),
        ("Train", "leave on monday to arrive before 9:00", {"9:00": "Arrive"}, {"Arrive": "9:00"}),
        ("Taxi", "to arrive at 5:30 pm", {}, {"Arrive": "17:30"}),
        ("Taxi", "a taxi from my hotel to the restaurant", {}, {"Depart": "the hotel", "Dest": "the restaurant"}),
    ],
)
def test_plain_words_mend_what_the_network_found(lexicon, domain, text, found, meant):
    words = split(text)
    spans = [Span(words.index(x), words.index(x) + 1, Act("Inform", domain, slot, x)) for x, slot in found.items()]
    assert mended(words, spans, [], domain, lexicon) == [("Inform", domain, *pair) for pair in meant.items()]


@pytest.mark.parametrize(
    ("text", "domain"), [("my hotel reference?", "Hotel"), ("the reference, then I need a hotel", "Restaurant")]
)
def test_a_request_is_about_the_domain_that_it_names(lexicon, text, domain):
    (act,) = mended(split(text), [], [Act("Request", "Restaurant", "Ref", "?")], "Restaurant", lexicon)
    assert act.domain == domain


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        ("is it cheap?", "Request"),
        ("is it possible to get a cheap one?", "Inform"),
        ("is there a cheap one?", "Inform"),
    ],
)
def test_a_question_about_the_place_is_no_wish(lexicon, text, intent):
    words = split(text)
    span = Span(words.index("cheap"), words.index("cheap") + 1, Act("Inform", "Hotel", "Price", "cheap"))
    assert [act[:3] for act in mended(words, [span], [], "Hotel", lexicon)] == [(intent, "Hotel", "Price")]


def test_a_department_may_be_cut_short_but_is_not_taken_for_one_that_rhymes():
    wards = [CONTACT | {"department": name} for name in ("haematology", "paediatric clinic", "paediatric day unit")]
    lexicon = Lexicon(database() | {"Hospital": make_table("Hospital", wards)})
    read = [lexicon.read("Hospital", "Department", [word], 0, 1).value for word in ("paediatric", "dermatology")]
    assert read == ["paediatric clinic", "dermatology"]


def test_values_that_are_ruled_out_add_up_and_take_back_no_other_wish():
    tracker = Tracker(database())
    assert "Quince" in turn(tracker, "Restaurant", Food="not thai", Area="north")
    assert "in the north if I leave out Thai or Greek." in turn(
        tracker, "Restaurant", Food="not greek", Area="not east"
    )


def test_the_word_hotel_gives_way_before_the_area():
    tables = database()
    rows = [row | {"Type": kind} for row, kind in zip(tables["Hotel"].rows, ("guesthouse", "hotel"), strict=True)]
    tracker = Tracker(tables | {"Hotel": type(tables["Hotel"])(rows)})
    turn(tracker, "Hotel", Type="hotel", Area="north")
    assert "Heron" in turn(tracker, "Hotel", "Phone")


class Stubborn:
    """A policy that always picks one act."""

    observation_space = SimpleNamespace(n=len(TEXT_FEATURES))

    def __init__(self, label):
        self.label = label

    def __call__(self, _):
        return np.arange(len(BIT)) == BIT[self.label]


def talk(policy, *readings):
    coming = iter(readings)
    return Conversation(policy, database(), SimpleNamespace(fits=lambda _: True, read=lambda _: [next(coming)]))


def test_nothing_is_booked_after_a_refusal_until_the_user_agrees():
    another_day = [Act("Inform", "Restaurant", "Day", "monday")]
    conversation = talk(Stubborn(BOOK), Reading(TABLE), Reading(another_day), Reading([], "accept"))
    replies = [conversation.say(text).text for text in ("2 on friday at 7, but don't book yet", "on monday", "yes")]
    assert replies[:2] == ["Shall I book it?"] * 2
    assert replies[2].startswith("I have booked a table for 2 at Anchor on Monday")


def test_the_reference_of_an_earlier_booking_is_given_again():
    policy = Stubborn(BOOK)
    conversation = talk(policy, Reading(TABLE), Reading([Act("Request", "Restaurant", "Ref", "?")]))
    booked = conversation.say("2 on friday at 7").text
    policy.label = Label("Inform", "Booking")
    assert conversation.say("my reference?").text == booked


def test_nobody_is_left_to_believe_that_a_booking_was_cancelled():
    conversation = talk(Stubborn(BOOK), Reading([], "decline"), Reading(TABLE), Reading([], "decline"))
    replies = [conversation.say(text).text for text in ("cancel", "2 on friday at 7", "cancel that")]
    assert ["still stands" in reply for reply in replies] == [False, False, True]


@pytest.mark.parametrize(
    ("times", "leaves"),
    [
        ({"Leave": "before 23:30"}, "23:08"),
        ({"Leave": "before 08:00"}, None),
        ({"Arrive": "after 11:00"}, "23:08"),
        ({"Leave": "before 23:59", "Arrive": "after 09:30"}, "09:00"),
    ],
)
def test_a_train_keeps_to_the_other_bound_of_a_time(times, leaves):
    tracker = Tracker(database())
    tracker.hear(Act("Inform", "Train", *pair) for pair in times.items())
    assert tracker.belief.row.get("Leave") == leaves


def test_the_user_hears_that_nothing_matches():
    unknown = Reading([Act("Inform", "Hospital", "Department", "dermatology")])
    conversation = talk(Stubborn(Label("Inform", "Hospital", "Phone")), unknown)
    assert "can't find that department" in conversation.say("dermatology").text


def test_nothing_is_booked_for_nobody(lexicon):
    conversation, nobody = talk(Stubborn(BOOK)), Act("Inform", "Restaurant", "People", "0")
    assert conversation.respond([TABLE[0], nobody, TABLE[2]]) == [Act("reqmore", "general")]
    assert (conversation.ignored, lexicon.read("Hotel", "People", ["0"], 0, 1)) == ([nobody], None)
