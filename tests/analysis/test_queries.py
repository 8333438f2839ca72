import io
import json

import pytest

from surefoot.analysis.queries import QueryServer
from tests.analysis.analysts import analyst, greedy

KATRAIN = {
    "id": "QUERY:1",
    "rules": "japanese",
    "priority": 1000,
    "analyzeTurns": [1],
    "maxVisits": 20,
    "komi": -3,
    "boardXSize": 5,
    "boardYSize": 5,
    "includeOwnership": True,
    "includeMovesOwnership": True,
    "includePolicy": True,
    "initialStones": [["W", "A5"], ["B", "E1"]],
    "initialPlayer": "B",
    "moves": [["B", "C3"]],
    "overrideSettings": {"reportAnalysisWinratesAs": "BLACK", "wideRootNoise": 0.04, "maxTime": 600},
}


def ask(*queries):
    lines, replies = [query if isinstance(query, str) else json.dumps(query) for query in queries], io.BytesIO()
    QueryServer(analyst(greedy), replies).serve(io.BytesIO("\n".join(lines).encode()))
    return [json.loads(line) for line in replies.getvalue().splitlines()]


def test_katrains_query_gets_blacks_figures_and_points_from_the_top_left():
    (reply,) = ask(KATRAIN)
    root, best = reply["rootInfo"], reply["moveInfos"][0]
    assert (reply["id"], reply["turnNumber"], reply["isDuringSearch"]) == ("QUERY:1", 1, False)
    assert (root["currentPlayer"], root["visits"], best["order"], best["pv"][0]) == ("W", 20, 0, best["move"])
    assert (root["winrate"] > 0.7, root["scoreLead"]) == (True, pytest.approx(3, abs=1))
    for ownership in (reply["ownership"], best["ownership"]):
        assert (ownership[0], ownership[24]) == pytest.approx((-1, 1), abs=0.1)
    assert [point for point, prior in enumerate(reply["policy"]) if prior == -1] == [0, 12, 24]


def test_each_turn_is_answered_and_moves_can_be_ruled_out():
    only = [{"player": "W", "moves": ["B2", "D4"], "untilDepth": 1}]
    first, second = ask(KATRAIN | {"analyzeTurns": [0, 1], "allowMoves": only})
    assert (first["turnNumber"], {move["move"] for move in second["moveInfos"]}) == (0, {"B2", "D4"})


def test_pondering_gives_way_to_other_queries_and_can_be_ended():
    endless = KATRAIN | {"id": "ponder", "maxVisits": 10**7, "overrideSettings": {}, "priority": 2000}
    replies = ask(endless, KATRAIN, {"id": "stop", "action": "terminate", "terminateId": "ponder"})
    assert sorted(reply["id"] for reply in replies) == ["QUERY:1", "ponder", "stop"]


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("{", "A query is a JSON object"),
        (KATRAIN | {"moves": [["B", "A5"]]}, "Illegal move 0: A5"),
        (KATRAIN | {"boardYSize": 7}, "must be square"),
        (KATRAIN | {"boardXSize": 25}, "less than or equal to 19"),
        (KATRAIN | {"analyzeTurns": [2]}, "from 0 to 1"),
        (KATRAIN | {"rules": "chess"}, "Unknown rules"),
        (KATRAIN | {"allowMoves": [{"player": "W", "moves": ["C3"]}]}, "no move to search"),
    ],
)
def test_a_bad_query_gets_an_error_and_the_next_is_answered(query, error):
    bad, good = ask(query, KATRAIN)
    assert error in bad["error"]
    assert good["moveInfos"]


@pytest.mark.parametrize(("rules", "is_over"), [("tromp-taylor", True), ("japanese", False)])
def test_one_more_pass_counts_dead_stones_as_alive_only_under_tromp_taylor(rules, is_over):
    only = [{"player": "W", "moves": ["pass"]}]
    (reply,) = ask(KATRAIN | {"rules": rules, "moves": [["B", "pass"]], "allowMoves": only})
    assert (reply["moveInfos"][0]["pv"] == ["pass"]) == is_over


def test_a_query_can_change_whites_points_for_a_handicap():
    query = KATRAIN | {"rules": "chinese", "initialStones": [["B", "B2"], ["B", "D4"]], "moves": [["W", "C3"]]}
    paid, unpaid = (ask(query | {"maxVisits": 1} | bonus)[0] for bonus in ({}, {"whiteHandicapBonus": "0"}))
    assert unpaid["rootInfo"]["scoreLead"] - paid["rootInfo"]["scoreLead"] == pytest.approx(2)
