import numpy as np
import pytest

import surefoot
from surefoot.api.check_env import find_faults
from surefoot.config.references import resolve
from surefoot.methods.choice import configure
from surefoot.sources.making import make_game
from tests.games import CONNECT_FOUR, Heap, TicTacToe
from tests.presets import GAMES


@pytest.mark.parametrize("preset", [pytest.param(name, marks=[pytest.mark.slow] * (name == "go19")) for name in GAMES])
def test_presets_keep_the_contract(preset):
    surefoot.check_env(lambda: make_game(configure(preset, {})), steps=100)


@pytest.mark.parametrize("game", [TicTacToe, Heap, resolve(CONNECT_FOUR, "source")])
def test_plain_games_keep_it(game):
    surefoot.check_env(game)


def remembering(self, state, action):
    self.turns = getattr(self, "turns", 0) + 1
    state[action] = 1 - 2 * (self.turns % 3 == 0)


def flipping(self, state):
    state *= -1
    return state.reshape(1, 3, 3)


SHARED = np.zeros(9, np.int8)
BREACHES = {
    "actions should be a whole number": {"actions": None},
    "start.. should return a NumPy array": {"start": lambda self: [0] * 9},
    "start.. should return a new array": {"start": lambda self: SHARED},
    "result.. should be None": {"result": lambda self, state: 0},
    "observe.. should return .planes": {"observe": lambda self, state: state},
    "legal.. should return a mask": {"legal": lambda self, state: np.arange(3)},
    "only rearrange": {"symmetries": lambda self, board, policy: [(board, policy * 0)]},
    "does not leave the game the same": {"symmetries": lambda self, board, policy: [(board.T, policy)]},
    "change the state in place": {"play": lambda self, state, action: state + 1},
    "changed the state": {"observe": flipping},
    "does not hold it all": {"play": remembering},
    "max_moves=4": {"max_moves": 4},
    "player.. should be 0 or 1": {"player": lambda self, state: 2},
    "allowed no move": {"result": lambda self, state: None},
    "not a number from -1 to 1": {"result": lambda self, state: 10 if state.all() else None},
    "ownership.. should be": {"ownership": lambda self, state: state},
    "raised ZeroDivisionError.*\n.*test_game.py": {"margin": lambda self, state: 1 / 0},
}


@pytest.mark.parametrize("complaint", BREACHES)
def test_each_breach_is_named(complaint):
    with pytest.raises(surefoot.SurefootError, match=complaint):
        surefoot.check_env(type("Broken", (TicTacToe,), BREACHES[complaint]))


class Blind(TicTacToe):
    def observe(self, state):
        return super().observe(state) * (np.nan if state[4] == -1 else 1)


def test_check_reports_a_bad_number_with_the_moves_that_lead_to_it():
    (finding,) = find_faults(f"{__file__}:Blind", [])
    assert (finding.cause, finding.message[-3:]) == ("bad-observation", "4].")
    assert finding.count > 1
    assert find_faults("go5", []) == []
