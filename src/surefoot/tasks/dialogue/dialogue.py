"""One simulated dialogue: the user, the system's tracker and the judge, turn by turn, and the reward."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import MAX_TURNS, Act
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.goals import Goal
from surefoot.tasks.dialogue.judge import Judge, Verdict, scores
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.user import User

TURN_COST, DOMAIN_REWARD, SUCCESS_REWARD = 1.0, 5.0, 40.0


class Heard(NamedTuple):
    acts: Sequence[Act]
    text: str = ""
    """The words, if the turn was really put into words."""


Channel = Callable[[Sequence[Act], Tracker, Random], Heard]
"""What the system makes of a turn that comes in words."""


class Exchange(NamedTuple):
    topic: str
    user: Sequence[Act]
    heard: Heard
    system: Sequence[Act]


class Dialogue:
    def __init__(
        self, goal: Goal, database: Database, random: Random, extra_cost: float, channel: Channel | None = None
    ) -> None:
        self.goal, self._random, self._extra_cost, self._channel = goal, random, extra_cost, channel
        self.user, self.judge = User(goal, database, random), Judge(goal, database)
        self.tracker = Tracker(database, {wish.domain: wish.failing_booking for wish in goal})
        self.exchanges: list[Exchange] = []
        self.verdicts: list[Verdict] = []
        """On each wish. Empty until the dialogue is over."""
        self._pass_on(self.user.speak())

    @property
    def succeeded(self) -> bool:
        return bool(self.verdicts) and not any(verdict.faults for verdict in self.verdicts)

    def _pass_on(self, turn: Sequence[Act]) -> None:
        channel = None if self.user.has_left else self._channel
        self.last_turn = turn
        self._heard = channel(turn, self.tracker, self._random) if channel else Heard(turn)
        self.tracker.hear(self._heard.acts, in_words=channel is not None)

    def step(self, bits: Sequence[int]) -> float:
        """The system's turn, given by the set bits of an action, then the user's. Gives the reward."""
        user, judge = self.user, self.judge
        errand, extras = user.errand, len(judge.extras)
        assert errand is not None
        turn = self.tracker.speak(bits)
        self.exchanges.append(Exchange(errand.wish.domain, self.last_turn, self._heard, turn))
        judge.hear(turn, self.last_turn[-1].domain)
        self._pass_on(user.respond(turn))

        reward = -TURN_COST - self._extra_cost * (len(judge.extras) - extras)
        if errand.is_finished and not judge.verdict(errand).faults:
            reward += DOMAIN_REWARD  # Paid as the user moves on, so only once: stalling earns nothing.
        if user.has_left or len(self.exchanges) == MAX_TURNS:
            self.verdicts = [judge.verdict(each) for each in user.errands.values()]
            # A failure is charged for every turn it might have had, or making the user hang up would pay.
            reward += SUCCESS_REWARD if self.succeeded else -TURN_COST * (MAX_TURNS - len(self.exchanges))
        return reward

    def scores(self, domain: str | None = None) -> list[float]:
        """The judge's METRICS once the dialogue is over: of the whole, or of one domain of the goal."""
        verdicts = [each for wish, each in zip(self.goal, self.verdicts, strict=True) if domain in (None, wish.domain)]
        turns = [len(exchange.system) for exchange in self.exchanges if domain in (None, exchange.topic)]
        extras = sum(domain in (None, about) for about, _ in self.judge.extras)
        return scores(verdicts, extras, len(turns), sum(turns))
