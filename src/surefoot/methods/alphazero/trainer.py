"""AlphaZero as the loop sees it: the actor collects, and the learner trains on the buffer under the guard."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.algorithms.alphazero import elo_difference
from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.batch import DRAW
from surefoot.envs.game import Game
from surefoot.guard.incidents import Incident
from surefoot.methods.alphazero import matches
from surefoot.methods.alphazero.actor import NEVER, GameBatch, SelfPlayActor
from surefoot.methods.alphazero.agent import GameAgent
from surefoot.methods.alphazero.buffer import Accepted, ReplayBuffer
from surefoot.methods.alphazero.evaluation import GameEvaluator
from surefoot.methods.alphazero.imitation import Imitator
from surefoot.methods.alphazero.inference import BadNetwork, Inference
from surefoot.methods.alphazero.learner import BoardLearner, Drawn
from surefoot.methods.alphazero.networks import METHOD, NAME, build_network, game_for
from surefoot.methods.alphazero.resignation import resign_threshold, winners_lowest_values
from surefoot.methods.alphazero.settings import check_settings, training_notes
from surefoot.policy.board import GameNetwork
from surefoot.rollouts.curriculum import LessonsDone
from surefoot.rollouts.episodes import Episodes
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime.faults import FaultRate, Reporter
from surefoot.runtime.seeds import derive_seed
from surefoot.search.searcher import Searcher
from surefoot.training.trainer import RATING
from surefoot.updates.guard import UpdateGuard
from surefoot.updates.update import Updater

MOST_FAULTS_IN_A_ROW = 50
"""Games are long, so every one of them may be dropped while the rate for each step stays low."""


@dataclass
class Collected:
    steps: int
    agent_steps: int
    episodes: Episodes
    env_seconds: float


@dataclass
class Counters:
    """The trainer's own small state. The fields are JSON values."""

    owed: float = 0.0
    """Positions that `selfplay.reuse` asks to be trained on, and that have not been."""
    elo: float = 0.0
    """Of the last accepted network. The first one has 0."""
    lowest_values: list[float] = field(default_factory=list)
    faults_in_a_row: int = 0


class AlphaZero:
    main_group, lessons = NAME, LessonsDone()
    is_rated = True
    cut_words = "games were dropped: repair the Game."

    def __init__(self, config: Config, game: Game, reporter: Reporter, resumed: Checkpoint | None) -> None:
        self._config, self._reporter = config, reporter
        self.network = build_network(game, config, resumed)
        self.game = game_for(self.network, game)
        check_settings(config, self.game)
        self.actor = SelfPlayActor(self.game, self.network, config, derive_seed(config.seed, "self-play"))
        self.accepted = Inference(self.network, config.device, config.search.precision, config.fused)
        """What the next match is played against; with `selfplay.gate`, also what self-play uses."""
        self.buffer = ReplayBuffer(self.game, config.selfplay)
        learner = BoardLearner(self.network, config)
        self.guard = UpdateGuard(NAME, Updater(learner, config), config, reporter)
        self._imitated: str | None = resumed.record.get("imitated") if resumed else None
        """The name of the recorded games that the run is through with."""
        self._imitator = None
        if config.imitation and config.imitation.epochs and self._imitated != self._recordings:
            self._imitator = Imitator(self.game, config.imitation, config, learner)
        self.counters, self._recent = Counters(), FaultRate()
        self._is_untouched = True
        """Until a round has been played, the weights and the seed are the whole state. That keeps an import small."""
        self.evaluate: Callable[[], dict[str, Any]] | None = None
        if config.eval.every_steps:
            evaluator = GameEvaluator(config, self.game)
            self.evaluate = lambda: evaluator(self.network)

    @property
    def _recordings(self) -> str | None:
        return Path(self._config.imitation.demonstrations).name if self._config.imitation else None

    @property
    def is_finished(self) -> bool:
        return self._config.algorithm.name == "imitation" and self._imitator is None

    def agent(self) -> GameAgent:
        return GameAgent(self.game, copy.deepcopy(self.network), self._config)

    def prepare(self) -> list[str]:
        config, game = self._config, self.game

        def indifferent(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.zeros((len(planes), game.actions), np.float32), np.zeros(len(planes), np.float32)

        Searcher(game, indifferent, config.search, 1)(game.start()[None])
        notes = self._imitator.notes if self._imitator else []
        return [*notes, *training_notes(config, self.network.spec)] if config.steps != 0 else notes

    def scores_differently(self, state: dict[str, Any]) -> bool:
        return False

    def forget_scores(self) -> None:
        """A game's results keep their size."""

    def start(self) -> None:
        self.actor.restart()

    def collect(self) -> Collected | None:
        """One round of moves, or None if the network had to be rolled back before it was through."""
        self.actor.set_weights(self._playing.state_dict(), self._resign_below())
        try:
            played = self.actor.play(self._config.rollout_steps)
        except BadNetwork as bad:
            self._roll_back(bad)
            return None
        return self.receive(played)

    @property
    def _playing(self) -> GameNetwork:
        return self.network if self._config.selfplay.gate is None else self.accepted.exact

    def _resign_below(self) -> float:
        return resign_threshold(self.counters.lowest_values, self._config.selfplay.resign_mistakes)

    def _roll_back(self, bad: BadNetwork) -> None:
        self.guard.roll_back(bad.incident)
        if self._playing is not self.network:
            self.accepted.set_weights(self.network.state_dict())

    def receive(self, played: GameBatch) -> Collected:
        """Check an actor's games into the buffer."""
        settings, counters, self._is_untouched = self._config.selfplay, self.counters, False
        games, refused = self.buffer.add(played.records)
        self._report([*played.incidents, *played.faults, *refused])
        self._check_fault_rate(played.steps, [*played.faults, *refused], len(games))
        if len(self.buffer) >= settings.replay_start:
            counters.owed += settings.reuse * played.steps
        if settings.resign:
            counters.lowest_values = winners_lowest_values(counters.lowest_values, games)
        episodes = _episodes(games, played.cut_lengths, settings.resign)
        return Collected(played.steps, played.steps, episodes, played.env_seconds)

    def _report(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            self._reporter(incident, f"{incident.cause} {incident.action}")

    def _check_fault_rate(self, steps: int, faults: list[Incident], sound_games: int) -> None:
        counters = self.counters
        if reason := self._recent.exceeds(self._config.guard.max_fault_rate, steps, len(faults)):
            self._reporter.stop(faults[-1], reason)
        counters.faults_in_a_row = 0 if sound_games else counters.faults_in_a_row + len(faults)
        if faults and counters.faults_in_a_row > max(MOST_FAULTS_IN_A_ROW, self._config.num_envs):
            self._reporter.stop(faults[-1], f"{counters.faults_in_a_row:,} games in a row were dropped")

    def learn(self, experience: Collected, at: Position) -> dict[str, Any]:
        if self._imitator:
            return self._imitate(self._imitator, at)
        settings, step = self._config.selfplay, at.step
        metrics: dict[str, Any] = {f"{NAME}/{key}": value for key, value in self._train(at).items()}
        if self._config.imitation:
            metrics["phase"] = "reinforcement"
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

    def _imitate(self, imitator: Imitator, at: Position) -> dict[str, Any]:
        """The round's games stay in the buffer. The ratings start from the network that this stage ends with."""
        self.counters.owed = 0.0
        metrics = {f"{NAME}/{key}": value for key, value in imitator.learn(self.guard, at).items()}
        self.accepted.set_weights(self.network.state_dict())
        if imitator.is_finished:
            self._imitator, self._imitated = None, self._recordings
            self._reporter.note(imitator.closing_words())
        return {"phase": "imitation", **metrics}

    def _train(self, at: Position) -> dict[str, float]:
        size = self._config.selfplay.batch_size
        steps, self.counters.owed = divmod(self.counters.owed, size)
        rows, incidents = self.buffer.draw(int(steps) * size)
        self._report(incidents)
        if not len(rows):
            return {}
        learned = self.guard.attempt(Drawn(self.buffer.minibatch, rows.reshape(-1, size)), at)
        if learned:
            self.guard.watch_growth(learned, ("largest_weight", "gradient_norm"))
        else:  # If the fault lay in the buffer, the next update would meet it again.
            self._report(self.buffer.rebuild())
        return learned

    def _rate(self, step: int) -> dict[str, float]:
        """Play the learner's network against the last accepted one, and accept it unless the gate says no."""
        config, settings = self._config, self._config.selfplay
        random = np.random.default_rng(derive_seed(config.seed, "match", step))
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
        elo, share = self.counters.elo + elo_difference(points, len(games)), points / len(games)
        if passed := share >= (settings.gate or 0):
            self.accepted.set_weights(self.network.state_dict())
            self.counters.elo = elo
        return {RATING: elo, "match/score": share, "match/accepted": float(passed)}

    def description(self) -> dict[str, Any]:
        names = {"method": METHOD, "policies": {}, "groups": {NAME: NAME}, "main_group": NAME}
        return names | {"board": asdict(self.network.spec), "imitated": self._imitated}

    def weights(self) -> dict[str, Any]:
        return {NAME: self.network.state_dict()}

    def chunks(self) -> dict[str, Any]:
        return {}

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        if self._is_untouched:
            return {}
        parts = {"supervisor": self.guard, "actor": self.actor, "buffer": self.buffer}
        saved = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
        if not with_episodes:
            saved["actor"] = {"random": saved["actor"]["random"]}
        small = {"tally": asdict(self.counters), "recent": asdict(self._recent), "with_games": with_episodes}
        if self._imitator:
            saved["imitator"] = self._imitator.state_dict()
        return saved | small | {"accepted": self.accepted.exact.state_dict()}

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        if not state:
            self.start()
            return True
        self._is_untouched = False
        self.guard.load_state_dict(state["supervisor"])
        self.accepted.set_weights(state["accepted"])
        if self._imitator and "imitator" in state:
            self._imitator.load_state_dict(state["imitator"])
        self.counters, self._recent = Counters(**state["tally"]), FaultRate(**state["recent"])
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
    numbers = np.arange(len(results))
    cut = numbers >= len(games)
    return Episodes(
        env=numbers,
        length=lengths,
        returns={NAME: np.where(cut, np.nan, results)},
        metrics=metrics,
        winner=np.where(results == 0, DRAW, results < 0),
        cut=cut,
        outlying=np.zeros_like(cut),
        number=numbers,
    )
