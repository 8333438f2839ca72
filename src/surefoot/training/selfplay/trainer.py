"""AlphaZero as the loop sees it: the actor collects, and the learner trains on the buffer under a supervisor."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from surefoot.algorithms.alphazero import elo_difference
from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.batch import DRAW
from surefoot.guard.incidents import Incident
from surefoot.policy.board import BoardNetwork
from surefoot.runs.checkpoints import Checkpoint
from surefoot.search.searcher import Searcher
from surefoot.training import sources
from surefoot.training.episodes import Episodes
from surefoot.training.faults import FaultRate, Reporter
from surefoot.training.selfplay import matches
from surefoot.training.selfplay.actor import NEVER, Actor, Harvest
from surefoot.training.selfplay.buffer import Accepted, ReplayBuffer
from surefoot.training.selfplay.evaluation import GameEvaluator
from surefoot.training.selfplay.inference import BadNetwork, Inference
from surefoot.training.selfplay.learner import BoardLearner
from surefoot.training.selfplay.networks import NAME, build_network
from surefoot.training.selfplay.resignation import resign_threshold, winners_lowest_values
from surefoot.training.selfplay.settings import check_settings, slowness_notes
from surefoot.training.supervisor import UpdateGuard
from surefoot.training.trainer import RATING, Stage

MOST_FAULTS_IN_A_ROW = 50
"""Games are long, so every one of them may be dropped while the rate for each step stays low."""


@dataclass
class Round:
    steps: int
    agent_steps: int
    episodes: Episodes
    env_seconds: float


@dataclass
class Tally:
    """The trainer's own small state. The fields are JSON values."""

    owed: float = 0.0
    """Positions that `selfplay.reuse` asks to be trained on, and that have not been."""
    elo: float = 0.0
    """Of the last accepted network. The first one has 0."""
    lowest_values: list[float] = field(default_factory=list)
    faults_in_a_row: int = 0


class AlphaZero:
    main_group, is_finished, stage = NAME, False, Stage()

    def __init__(
        self, config: Config, reporter: Reporter, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> None:
        self._config, self._reporter, self.game = config, reporter, sources.make_game(config)
        check_settings(config, self.game)
        self.network = build_network(self.game, config, resumed)
        self.actor = Actor(self.game, self.network, config, sources.derive_seed(config.seed, "self-play"))
        self.accepted = Inference(self.network, config.device, config.search.precision)
        """What the next match is played against; with `selfplay.gate`, also what self-play uses."""
        self.buffer = ReplayBuffer(self.game, config.selfplay)
        self.learner = BoardLearner(self.network, self.buffer, config)
        self.supervisor = UpdateGuard(NAME, self.learner, config, reporter)
        self.tally, self._recent = Tally(), FaultRate()
        self.evaluate: Callable[[], dict[str, Any]] | None = None
        if config.eval.every_steps:
            evaluator = GameEvaluator(config, self.game)
            self.evaluate = lambda: evaluator(self.network)

    def prepare(self) -> list[str]:
        config, game = self._config, self.game

        def indifferent(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.zeros((len(planes), game.actions), np.float32), np.zeros(len(planes), np.float32)

        Searcher(game, indifferent, config.search, 1)(game.start()[None])
        return slowness_notes(config, self.network.blueprint)

    def start(self) -> None:
        self.actor.restart()

    def collect(self) -> Round | None:
        """One round of moves, or None if the network had to be rolled back before it was through."""
        self.actor.set_weights(self._playing.state_dict(), self._resign_below())
        try:
            harvest = self.actor.play(self._config.rollout_steps)
        except BadNetwork as bad:
            self._roll_back(bad)
            return None
        return self.receive(harvest)

    @property
    def _playing(self) -> BoardNetwork:
        return self.network if self._config.selfplay.gate is None else self.accepted.exact

    def _resign_below(self) -> float:
        return resign_threshold(self.tally.lowest_values, self._config.selfplay.resign_mistakes)

    def _roll_back(self, bad: BadNetwork) -> None:
        self.supervisor.roll_back(bad.incident)
        if self._playing is not self.network:
            self.accepted.set_weights(self.network.state_dict())

    def receive(self, harvest: Harvest) -> Round:
        """Check an actor's games into the buffer."""
        settings, tally = self._config.selfplay, self.tally
        games, refused = self.buffer.add(harvest.records)
        self._report([*harvest.incidents, *harvest.faults, *refused])
        self._check_fault_rate(harvest.steps, [*harvest.faults, *refused], len(games))
        if len(self.buffer) >= settings.replay_start:
            tally.owed += settings.reuse * harvest.steps
        if settings.resign:
            tally.lowest_values = winners_lowest_values(tally.lowest_values, games)
        episodes = _episodes(games, harvest.cut_lengths, settings.resign)
        return Round(harvest.steps, harvest.steps, episodes, harvest.env_seconds)

    def _report(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            self._reporter(incident, f"{incident.cause} {incident.action}")

    def _check_fault_rate(self, steps: int, faults: list[Incident], sound_games: int) -> None:
        tally = self.tally
        if reason := self._recent.exceeds(self._config.guard.max_fault_rate, steps, len(faults)):
            self._reporter.stop(faults[-1], reason)
        tally.faults_in_a_row = 0 if sound_games else tally.faults_in_a_row + len(faults)
        if faults and tally.faults_in_a_row > max(MOST_FAULTS_IN_A_ROW, self._config.num_envs):
            self._reporter.stop(faults[-1], f"{tally.faults_in_a_row:,} games in a row were dropped")

    def learn(self, experience: Round, at: Position) -> dict[str, float]:
        settings, step = self._config.selfplay, at.step
        metrics = {f"{NAME}/{key}": value for key, value in self._train(at).items()}
        metrics["replay/positions"] = len(self.buffer)
        if self._resign_below() != NEVER:
            metrics["replay/resign_below"] = self._resign_below()
        if (every := settings.match_every_steps) and (step + experience.steps) // every > step // every:
            try:
                metrics |= self._rate(step)
            except BadNetwork as bad:  # It may have been either player.
                self._roll_back(bad)
                self.accepted.set_weights(self.network.state_dict())
        return metrics

    def _train(self, at: Position) -> dict[str, float]:
        size = self._config.selfplay.batch_size
        steps, self.tally.owed = divmod(self.tally.owed, size)
        rows, incidents = self.buffer.draw(int(steps) * size)
        self._report(incidents)
        if not len(rows):
            return {}
        learned = self.supervisor.attempt(rows.reshape(-1, size), at, self.learner.diagnose)
        if learned:
            self.supervisor.watch_growth(learned, ("largest_weight", "gradient_norm"))
        else:  # If the fault lay in the buffer, the next update would meet it again.
            self._report(self.buffer.rebuild())
        return learned

    def _rate(self, step: int) -> dict[str, float]:
        """Play the learner's network against the last accepted one, and accept it unless the gate says no."""
        config, settings = self._config, self._config.selfplay
        random = np.random.default_rng(sources.derive_seed(config.seed, "match", step))
        games = matches.pairings(self.game, settings.match_games, settings.match_opening_moves, random)
        self.actor.set_weights(self.network.state_dict())
        ours, theirs = (
            matches.searching_player(Searcher(self.game, each, config.search, config.search.simulations), strict=False)
            for each in (self.actor.inference, self.accepted)
        )
        points = matches.points(matches.play_match(self.game, ours, theirs, games, strict=False))
        for each in (self.actor.inference, self.accepted):
            incidents, each.incidents = each.incidents, []
            self._report(incidents)
        elo, share = self.tally.elo + elo_difference(points, len(games)), points / len(games)
        if passed := share >= (settings.gate or 0):
            self.accepted.set_weights(self.network.state_dict())
            self.tally.elo = elo
        return {RATING: elo, "match/score": share, "match/accepted": float(passed)}

    def description(self) -> dict[str, Any]:
        return {"board": asdict(self.network.blueprint), "policies": {}, "groups": {NAME: NAME}, "main_group": NAME}

    def weights(self) -> dict[str, Any]:
        return {NAME: self.network.state_dict()}

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        parts = {"supervisor": self.supervisor, "actor": self.actor, "buffer": self.buffer}
        saved = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
        if not with_episodes:
            saved["actor"] = {"random": saved["actor"]["random"]}
        small = {"tally": asdict(self.tally), "recent": asdict(self._recent), "with_games": with_episodes}
        return saved | small | {"accepted": self.accepted.exact.state_dict()}

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        self.supervisor.load_state_dict(state["supervisor"])
        self.accepted.set_weights(state["accepted"])
        self.tally, self._recent = Tally(**state["tally"]), FaultRate(**state["recent"])
        self._report(self.buffer.load_state_dict(state["buffer"]))
        exact = same_env and state.get("with_games", True)
        self.actor.load_state_dict(state["actor"], with_games=exact)
        return exact


def _episodes(games: list[Accepted], cut_lengths: list[int], resigning: bool) -> Episodes:
    """Finished games, from player 0's side, and then those that were cut."""

    def column(values: list[Any], for_cut: float) -> np.ndarray:
        return np.array([*values, *[for_cut] * len(cut_lengths)], float)  # None becomes NaN, which is left out.

    results = column([game.result for game in games], 0)
    metrics = {
        "first_player_wins": column([game.result > 0 for game in games], np.nan),
        "first_player_margin": column([game.margin for game in games], np.nan),
        "resigned": column([game.record.resigned if resigning else None for game in games], np.nan),
    }
    lengths = np.array([*(len(game.record) for game in games), *cut_lengths])
    winner, numbers = np.where(results == 0, DRAW, results < 0), np.arange(len(results))
    return Episodes(
        numbers,
        lengths,
        {NAME: np.where(numbers < len(games), results, np.nan)},
        metrics,
        winner,
        numbers >= len(games),
    )
