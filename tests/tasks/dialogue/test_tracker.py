"""What the system makes of a user's turns, and how it words its own."""

from random import Random

import pytest

from surefoot.tasks.dialogue.acts import BIT, DOMAINS, NONE, SYSTEM_LABELS, Act, Label
from surefoot.tasks.dialogue.corpora.corpus import open_database
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words import cues, replies
from surefoot.tasks.dialogue.words.mistakes import Mistakes, wayward
from tests.tasks.dialogue.folders import database


@pytest.fixture
def tracker():
    return Tracker(database())


def turn(tracker, domain, *requests, **informs):
    """The rule policy's reply, in words, to a turn in words."""
    acts = [Act("Inform", domain, *pair) for pair in informs.items()] + [
        Act("Request", domain, x, "?") for x in requests
    ]
    tracker.hear(acts, in_words=True)
    return replies.in_words(tracker.speak(rule_policy(tracker)), tracker)


@pytest.mark.parametrize(
    ("phrase", "area"),
    [
        ("same area as the attraction", "centre"),
        ("in the same part of town as my hotel", "south"),
        ("the same", "south"),
    ],
)
def test_a_free_phrase_takes_the_value_of_the_domain_that_it_names(tracker, phrase, area):
    turn(tracker, "Attraction", Name="the green")  # Its area was never asked for, but is that of the place.
    turn(tracker, "Hotel", Area="south")
    tracker.hear([Act("Inform", "Restaurant", "Area", phrase)])
    assert tracker.belief.values == {"Area": area}


def test_a_phrase_that_refers_to_nothing_sets_no_constraint(tracker):
    tracker.hear([Act("Inform", "Hotel", "Area", "same area as the restaurant")])
    assert (tracker.belief.values, tracker.belief.matches.bit_count()) == ({}, 2)


def test_a_taxi_goes_to_the_place_that_was_offered(tracker):
    turn(tracker, "Restaurant", Food="thai")
    turn(tracker, "Hotel", Area="north")
    assert "from Heron to Anchor leaving at 10:00." in turn(
        tracker, "Taxi", Depart="there", Dest="the restaurant", Leave="10:00"
    )


def test_answers_are_given_again_when_the_place_changes(tracker):
    assert turn(tracker, "Hotel", "Phone", Price="cheap").endswith("The phone number is 201.")
    assert turn(tracker, "Hotel", Area="south") == (
        "Otter is a cheap 2-star hotel in the south with free wifi and no parking. The phone number is 202."
    )


def test_no_offer_is_said_only_once_the_user_has_repeated_itself(tracker):
    first = turn(tracker, "Restaurant", Food="korean")
    assert first == "I'm sorry, I can't find a Korean restaurant. Which kind of food shall I try?"
    assert tracker.said == [Act("Request", "Restaurant", "Food", "?")]
    turn(tracker, "Restaurant", Food="korean")
    assert tracker.said == [Act("NoOffer", "Restaurant")]


def test_a_doubt_is_not_asked_about_for_ever(tracker):
    turn(tracker, "Hotel", Type="guesthouse")
    assert ["Heron" in turn(tracker, "Hotel") for _ in range(2)] == [False, True]


def test_a_place_is_described_again_after_a_turn_about_another_domain(tracker):
    turn(tracker, "Restaurant", Food="thai")
    turn(tracker, "Attraction", Area="centre")
    assert turn(tracker, "Restaurant", Day="friday", People="2", Time="19:00").endswith("north. Shall I book it?")


def test_as_little_as_possible_gives_way_when_nothing_matches(tracker):
    turn(tracker, "Restaurant", Food="greek", Area="west")
    turn(tracker, "Restaurant", Price="cheap")
    assert tracker.belief.values == {"Food": "greek", "Price": "cheap"}


def test_of_a_name_and_a_constraint_that_disagree_the_later_stands(tracker):
    turn(tracker, "Hotel", Area="south")
    turn(tracker, "Hotel", Name="heron")
    assert tracker.belief.values == {"Name": "heron"}
    turn(tracker, "Hotel", Stars="2")
    assert tracker.belief.values == {"Stars": "2"}


def test_asking_twice_for_what_a_place_lacks_makes_it_a_constraint():
    tracker = Tracker(open_database(None))
    turn(tracker, "Hotel", Price="cheap")
    while tracker.belief.row["Parking"] == "yes":
        tracker.hear([Act("Inform", "Hotel", "Choice", "other")])
    assert ["no parking" in turn(tracker, "Hotel", "Parking") for _ in range(2)] == [True, False]


def test_a_question_that_keeps_coming_is_taken_to_be_about_the_domain_before(tracker):
    turn(tracker, "Restaurant", Food="thai")
    answers = [turn(tracker, "Hotel", "Phone") for _ in range(3)]
    assert ["phone number is 301" in answer for answer in answers] == [False, False, True]


def test_a_place_is_described_before_it_is_booked(tracker):
    assert turn(tracker, "Restaurant", Food="thai", Day="friday", People="2", Time="19:00") == (
        "Anchor is a cheap Thai restaurant in the north. Shall I book it?"
    )
    tracker.hear(cues.meaning(cues.Reading([], "accept"), ["yes"], tracker), in_words=True)
    assert replies.in_words(tracker.speak(rule_policy(tracker)), tracker) == (
        "I have booked a table for 2 at Anchor on Friday at 19:00. Your reference is 00000000."
    )


def test_who_must_arrive_by_a_time_gets_the_last_train_that_does(tracker):
    reply = turn(tracker, "Train", "Ticket", Depart="here", Dest="there", Day="monday", Arrive="24:30")
    assert reply == "Train T1 leaves Here on Monday at 23:08 and arrives in There at 24:08. A ticket costs 4 pounds."


@pytest.mark.parametrize(
    ("cue", "said", "meant"),
    [
        ("any", "Request Hotel Stars", ("Inform", "Hotel", "Stars", "dontcare")),
        ("accept", "Request Hotel Parking", ("Inform", "Hotel", "Parking", "yes")),
        ("decline", "Inform Booking", ("Inform", "Hotel", "NotBook", "none")),
        ("decline", "reqmore general", ("bye", "general", "none", "none")),
        ("other", "Recommend Hotel Name", ("Inform", "Hotel", "Choice", "other")),
    ],
)
def test_a_cue_takes_its_meaning_from_the_question(tracker, cue, said, meant):
    tracker.hear([Act("Inform", "Hotel")])
    tracker.speak([BIT[Label(*said.split())]])
    assert cues.meaning(cues.Reading([], cue), [], tracker) == [meant]


def test_asking_for_another_goes_round_the_matches(tracker):
    tracker.hear([Act("Inform", "Hotel")])
    names = []
    for _ in range(4):
        names.append(tracker.belief.row["Name"])
        tracker.hear([Act("Inform", "Hotel", "Choice", "other")])
    assert names == ["heron", "otter", "heron", "otter"]


def test_any_turn_of_any_policy_is_put_into_whole_sentences():
    random, tables = Random(0), open_database(None)
    for _ in range(100):
        tracker = Tracker(tables)
        for _ in range(8):
            tracker.hear(wayward([Act("Inform", random.choice(list(DOMAINS)))], tracker, Random(0)).acts, in_words=True)
            tracker.hear(wayward(tracker.heard or [Act("Inform", "Hotel")], tracker, random).acts, in_words=True)
            bits = random.sample(range(len(SYSTEM_LABELS)), random.choice((1, 4, 40)))
            acts = [act for act in tracker.speak(bits) if act.value != NONE or act.slot == NONE]
            text = replies.in_words(acts, tracker)
            assert (text[0].isupper(), text[-1] in ".?!", "none" in text.casefold().split()) == (True, True, False)


def test_counted_mistakes_are_made_as_often_as_they_were_counted(tracker):
    said = [Act("Inform", "Train", "Leave", "09:00")]
    swapped, strayed = [Act("Inform", "Train", "Arrive", "09:00")], [Act("Inform", "Taxi", "Leave", "09:00")]
    mistakes = Mistakes.counted((None, said, heard) for heard in [said] * 60 + [swapped] * 20 + [strayed] * 20)
    random, later = Random(0), [Act("Inform", "Train", "Leave", "11:00")]
    heard = [tuple(mistakes(later, tracker, random).acts) for _ in range(2000)]
    for wrong in ("Train", "Arrive"), ("Taxi", "Leave"):
        assert heard.count((Act("Inform", *wrong, "11:00"),)) / 2000 == pytest.approx(0.2, abs=0.03)
