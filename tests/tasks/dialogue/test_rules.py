"""The user, the tracker, the judge and the reward, on dialogues that are worked out by hand."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from surefoot.tasks.dialogue.acts import BIT, DOMAINS, MAX_TURNS, SYSTEM_LABELS, Act, Label
from surefoot.tasks.dialogue.corpora import town
from surefoot.tasks.dialogue.corpora.corpus import open_database
from surefoot.tasks.dialogue.database import numbers
from surefoot.tasks.dialogue.dialogue import Dialogue
from surefoot.tasks.dialogue.goals import DAYS, GoalModel, Wish
from surefoot.tasks.dialogue.judge import METRICS
from surefoot.tasks.dialogue.observation import FEATURES, columns
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.transcripts import transcript
from surefoot.tasks.dialogue.words.mistakes import Mistakes
from tests.tasks.dialogue.folders import database

STAY = {"Day": "monday", "People": "2", "Stay": "1"}
PHONE = Wish("Hotel", {"Area": "south"}, ("Phone",))
ROOM = Wish("Hotel", {"Area": "south"}, booking=STAY)
MEAL = Wish("Restaurant", {"Food": "thai"}, ("Addr",))


class Forthcoming(Random):
    """Makes the user say as many constraints at once as it may, and leave out all that it does only by chance."""

    def random(self):
        return 0.99

    def getrandbits(self, bits):  # Or shuffles would go by `random` too.
        return super().getrandbits(bits)

    def randint(self, low, high):
        return high


def begin(*goal):
    return Dialogue(goal, database(), Forthcoming(0), extra_cost=2)


def say(dialogue, *labels):
    return dialogue.step(sorted(BIT[Label(*label.split())] for label in labels))


def finish(dialogue, policy=rule_policy):
    rewards = []
    while not dialogue.verdicts:
        rewards.append(dialogue.step(policy(dialogue.tracker)))
    return rewards


def scores(dialogue, domain=None):
    return dict(zip(METRICS, dialogue.scores(domain), strict=True))


@pytest.fixture(scope="module")
def wrenmouth():
    tables = open_database(None)
    model = GoalModel(town.example_goals(tables), tables)
    return tables, [model.draw(Random(seed)) for seed in range(600)]


def mean_scores(wrenmouth, policy, channel=None):
    tables, goals = wrenmouth
    played = [Dialogue(goal, tables, Random(seed), 2, channel) for seed, goal in enumerate(goals[:200])]
    returns = [sum(finish(dialogue, policy)) for dialogue in played]
    return dict(zip(METRICS, np.nanmean([d.scores() for d in played], 0), strict=True)) | {"return": np.mean(returns)}


@pytest.mark.parametrize(
    ("domain", "constraints", "rows"),
    [
        ("Hotel", {"Area": "NORTH", "Stars": "4"}, [0]),
        ("Hotel", {"Area": "dontcare"}, [0, 1]),
        ("Hotel", {"Area": "north", "Stars": "2"}, []),
        ("Attraction", {"Fee": "9 pounds"}, [0]),
        ("Attraction", {"Name": "Green", "Area": "center"}, [1]),
        ("Train", {"Leave": "23:08"}, [1, 2]),
        ("Train", {"Arrive": "10:00"}, [0]),
        ("Train", {"Arrive": "24:30"}, [0, 1]),
    ],
)
def test_queries(domain, constraints, rows):
    assert numbers(database()[domain].find(constraints), 9) == rows


def test_a_success_is_scored_and_paid():
    dialogue = begin(PHONE, MEAL)
    assert say(dialogue, "Inform Hotel Phone", "Inform Hotel Post", "Inform Hotel Area") == -1 - 2 + 5
    assert say(dialogue, "Inform Restaurant Addr") == -1 + 5 + 40
    expected = {"success": 1, "complete": 1, "inform_precision": 2 / 3, "inform_recall": 1, "inform_f1": 0.8}
    assert scores(dialogue) == pytest.approx(
        expected | {"book_rate": np.nan, "turns": 2, "acts_per_turn": 2}, nan_ok=True
    )
    assert [scores(dialogue, name)["inform_precision"] for name in ("Hotel", "Restaurant")] == [0.5, 1]


def test_stalling_earns_nothing():
    dialogue = begin(PHONE, MEAL)
    rewards = finish(dialogue, lambda _: [BIT[Label("Inform", "Hotel", "Phone")]])
    assert rewards == [4] + [-1] * (MAX_TURNS - 1)
    assert (scores(dialogue)["success"], scores(dialogue)["inform_recall"]) == (0, 0.5)


def test_making_the_user_hang_up_saves_nothing():
    dialogue = begin(PHONE, MEAL)
    assert say(dialogue, "NoOffer Hotel") == -MAX_TURNS
    assert transcript(dialogue, "A").splitlines() == [
        "A: failure in 1 turn",
        "  goal     Hotel: find Area=south; ask for Phone",
        "  goal     Restaurant: find Food=thai; ask for Addr",
        "  user     Hotel-Inform(Area=south)",
        "  system   Hotel-NoOffer()",
        "  user     bye",
        "  failure  the user hung up: it was refused, and had nothing to fall back on",
        "  failure  Hotel: Phone was never given",
        "  failure  Restaurant: never reached",
    ]


def test_a_booking_without_a_reference_is_complete_but_no_success():
    dialogue = begin(ROOM)
    say(dialogue, "Book Booking Ref")  # Too early: there is no reference until the details are known.
    assert dialogue.exchanges[0].system == [Act("Book", "Booking", "Ref", "none")]
    assert [scores(dialogue)[name] for name in ("complete", "success", "book_rate")] == [1, 0, 0]


def test_a_booking_of_the_wrong_row_gets_a_share_of_the_book_rate():
    dialogue = begin(ROOM)
    dialogue.judge.hear([Act("Book", "Booking", "Ref", "00000000")], "Hotel")
    errand = dialogue.user.errands["Hotel"]
    errand.wish = Wish("Hotel", {"Area": "south", "Price": "cheap"}, booking=STAY)
    verdict = dialogue.judge.verdict(errand)
    assert (verdict.book_rate, verdict.faults) == (0.5, ["what was booked has the wrong Area"])


def test_an_answer_about_another_place_is_a_failure():
    dialogue = begin(PHONE)
    dialogue.judge.hear([Act("Inform", "Hotel", "Phone", "201")], "Hotel")
    assert dialogue.judge.verdict(dialogue.user.errands["Hotel"]).faults == [
        "no row fits the constraints and the answers"
    ]


def test_the_user_falls_back_from_a_failing_search_and_a_failing_booking():
    dialogue = begin(Wish("Hotel", {"Area": "south"}, (), STAY, {"Area": "west"}, {"Stay": "3"}))
    finish(dialogue)
    said = [{act.slot: act.value for act in exchange.user if act.slot != "none"} for exchange in dialogue.exchanges]
    assert said == [{"Area": "west"}, {"Area": "south"}, STAY | {"Stay": "3"}, {"Stay": "1"}]
    assert [each.system[-1].intent for each in dialogue.exchanges] == ["NoOffer", "Recommend", "NoBook", "Book"]
    assert (dialogue.exchanges[-1].system[-1].value, dialogue.succeeded) == ("00000001", True)


def test_the_user_corrects_answers_and_picks():
    user = begin(PHONE).user
    turn = [Act("Inform", "Hotel", "Area", "north"), Act("Inform", "Hotel", "Phone", "201")]
    turn += [Act("Request", "Hotel", "Stars", "?"), Act("Select", "Hotel", "Type", "hotel")]
    assert {act[2:] for act in user.respond(turn)} == {("Area", "south"), ("Stars", "dontcare"), ("Type", "hotel")}
    assert not user.errands["Hotel"].answers


@pytest.mark.parametrize(
    ("labels", "reply"),
    [
        (["Inform Hotel Choice"], Act("Inform", "Hotel", "Choice", "any")),
        (["Inform Hotel Choice", "Recommend Hotel Name"], Act("Request", "Hotel", "Phone", "?")),
        (["Inform Booking"], Act("Inform", "Hotel", "NotBook")),
        (["Inform Hotel Phone", "Request Restaurant Food"], Act("Inform", "Restaurant", "Food", "thai")),
        (["NoOffer Restaurant"], Act("bye", "general")),
        (["NoOffer Train"], Act("Request", "Hotel", "Phone", "?")),
    ],
)
def test_the_user_answers_counts_declines_bookings_and_minds_the_other_domains_of_its_goal(labels, reply):
    dialogue = begin(PHONE, MEAL)
    say(dialogue, *labels)
    assert dialogue.last_turn == [reply]


def test_a_booking_is_taken_to_be_about_the_domain_that_the_system_last_named():
    dialogue = begin(MEAL, ROOM)
    say(dialogue, "Inform Restaurant Addr")
    for _ in range(2):
        say(dialogue, "Book Booking Ref")
    assert not dialogue.user.errands["Hotel"].is_booked


def test_a_place_that_is_full_looks_like_any_other_until_the_system_has_tried_it():
    full = Wish("Hotel", {"Area": "south"}, booking=STAY, failing_booking={"Stay": "3"})
    dialogues = begin(full), begin(ROOM)
    for dialogue in dialogues:
        say(dialogue, "Recommend Hotel Name")
    assert sorted(columns(dialogues[0].tracker)) == sorted(columns(dialogues[1].tracker))
    for dialogue in dialogues:
        say(dialogue, "Book Booking Ref")
    assert [dialogue.exchanges[-1].system[0].intent for dialogue in dialogues] == ["NoBook", "Book"]


def test_the_tracker_follows_the_same_day_and_shows_bookings():
    tracker = Tracker(database())
    tracker.hear([Act("Inform", "Train", "Day", "friday")])
    tracker.hear([Act("Inform", "Hotel", slot, value) for slot, value in (STAY | {"Day": "the same day"}).items()])
    assert tracker.beliefs["Hotel"].values["Day"] == "friday"
    tracker.speak([BIT[Label("Book", "Booking", "Ref")]])
    shown = {FEATURES[column] for column in columns(tracker)}
    assert {("booked", "Hotel"), ("filled", "Hotel", "Stay"), ("matches", 2), ("domain", "Hotel")} < shown


def test_drawn_goals_can_be_met_and_cover_all_domains_and_failures(wrenmouth):
    tables, goals = wrenmouth
    wishes = [wish for goal in goals for wish in goal]
    assert {wish.domain for wish in wishes} == set(DOMAINS)
    for wish in wishes:
        assert tables[wish.domain].find(wish.constraints)
        assert wish.requests or wish.booking
        assert not wish.failing_constraints or not tables[wish.domain].find(wish.failing_constraints)
        assert "Name" not in wish.constraints or len(wish.constraints) == 1
        assert len({"Leave", "Arrive"} & set(wish.constraints)) == (wish.domain in ("Train", "Taxi"))
    assert any(wish.failing_constraints for wish in wishes)
    assert any(wish.failing_booking for wish in wishes)


def test_drawn_goals_link_their_domains(wrenmouth):
    links = Counter()
    for goal in wrenmouth[1]:
        order = [wish.domain for wish in goal]
        stay, table = (next((w.booking for w in goal if w.domain == name), {}) for name in ("Hotel", "Restaurant"))
        if stay and table:
            links["day", stay["Day"] == table["Day"]] += 1
        if stay and order == ["Hotel", "Train"]:
            nights = (DAYS.index(goal[1].constraints["Day"]) - DAYS.index(stay["Day"])) % 7
            links["train", nights == int(stay["Stay"])] += 1
        if table and goal[-1].constraints.get("Dest") == "the restaurant":
            links["taxi", goal[-1].constraints["Arrive"] == table["Time"]] += 1
    assert set(links) == {("day", True), ("train", True), ("taxi", True)}


def test_the_rule_policy_succeeds_and_silence_does_not(wrenmouth):
    rule, silence = mean_scores(wrenmouth, rule_policy), mean_scores(wrenmouth, lambda _: [])
    assert min(rule["success"], rule["inform_f1"]) > 0.97
    assert (silence["success"], silence["turns"]) == (0, MAX_TURNS)


def test_copying_bits_of_the_observation_fails(wrenmouth):
    def copy(tracker):
        seen = {FEATURES[column] for column in columns(tracker)}
        labels = [Label("Inform", *feature[1:]) for feature in seen if feature[0] == "wanted"]
        labels.append(Label("Inform", tracker.domain, "Choice"))
        if ("booking", "ready") in seen:
            labels += [Label("Book", "Booking", "Ref"), Label("OfferBooked", "Train", "Ref")]
        return sorted(BIT[label] for label in labels if label in BIT)

    assert mean_scores(wrenmouth, copy)["success"] < 0.3


def test_the_rule_policy_recovers_from_mistakes_of_understanding(wrenmouth):
    def trusting(tracker):
        tracker.in_words = tracker.is_stuck = False
        return rule_policy(tracker)

    lossy = Mistakes({"Inform Hotel Area": 3, "Inform Restaurant Food": 3}, {"Inform Hotel Area": [[]]})
    lossy.outcomes["Inform Restaurant Food"] = [[["Inform", "Restaurant", "Food", "martian"]]]
    careful, careless = (mean_scores(wrenmouth, policy, lossy)["success"] for policy in (rule_policy, trusting))
    assert careful > 0.93 > 0.87 > careless


def test_saying_everything_scores_badly_on_f1(wrenmouth):
    def tell_all(tracker):
        facts = [BIT[Label("Inform", tracker.domain, slot)] for slot in DOMAINS[tracker.domain].facts]
        return sorted({*rule_policy(tracker), *facts})

    talker, rule = mean_scores(wrenmouth, tell_all), mean_scores(wrenmouth, rule_policy)
    assert talker["success"] > 0.8  # Success alone does not show it.
    assert talker["inform_f1"] < 0.7
    assert talker["return"] < rule["return"] - 5
    assert mean_scores(wrenmouth, lambda _: list(range(len(SYSTEM_LABELS))))["inform_f1"] < 0.25
