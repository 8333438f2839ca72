"""The stage before self-play, in which the network learns to predict the moves of recorded games.

Only the moves are kept. A pass over the games plays them again a part at a time, so a collection of any size fits.
"""

import functools
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surefoot.algorithms.alphazero import legal_log_probabilities
from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config, Imitation
from surefoot.config.variables import expand
from surefoot.envs.game import STAY, Game, Recorded, Recordings, advance, calling, describe
from surefoot.errors import UsageError
from surefoot.methods.alphazero.examples import Examples, Symmetries, blank_examples
from surefoot.methods.alphazero.learner import BoardLearner, Drawn
from surefoot.runs import trees
from surefoot.runtime.seeds import derive_seed
from surefoot.updates.guard import UpdateGuard

KEYS = ("demonstrations", "held_out", "epochs", "patience", "learning_rate", "batch_size")
"""Those of `imitation` that apply to a Game."""
POSITIONS_AT_A_TIME = 32_768
MULTIPLICATIONS_IN_AN_UPDATE = {"cpu": 10**12, "cuda": 10**15, "mps": 10**14}
"""About a minute's worth, since a run saves and stops only between updates."""


@dataclass
class Place:
    """How far the stage has come. The fields are JSON values."""

    epoch: int = 0
    part: int = 0
    minibatch: int = 0
    best_loss: float | None = None
    best_epoch: int = 0
    best_accuracy: float | None = None


def examples_of(game: Game, games: list[Recorded]) -> Examples:
    """The positions in which a move is to be imitated. That leaves out a move which the game's own rules forbid."""
    lengths = np.array([len(each.actions) for each in games])
    actions = np.stack([np.pad(each.actions, (0, lengths.max() - len(each.actions))) for each in games]).astype(int)
    shown = np.stack([np.pad(each.shown, (0, lengths.max() - len(each.shown))) for each in games])
    positions = describe(game, np.stack([each.start for each in games]))
    found = blank_examples(game, int(shown.sum()))
    sources, sides, count = np.zeros(len(found.value), int), np.zeros(len(found.value), np.float16), 0
    for t, moves in enumerate(actions.T):
        kept = np.flatnonzero(shown[:, t] & ~positions.ended & positions.legal[np.arange(len(games)), moves])
        rows, count = np.arange(count, count + len(kept)), count + len(kept)
        found.planes[rows] = torch.from_numpy(positions.planes[kept]).half()
        found.legal[rows], found.policy[rows, moves[kept]] = positions.legal[kept], 1
        sources[rows], sides[rows] = kept, 1 - 2 * positions.player[kept]
        advance(game, positions, np.where(t < lengths, moves, STAY))
    for index, each in enumerate(games):
        rows = np.flatnonzero(sources[:count] == index)
        if each.result is not None:
            found.value[rows], found.decided[rows] = sides[rows] * each.result, True
        with calling(game):
            owners = game.likely_ownership(positions.states[index])
        if owners is not None:
            found.ownership[rows], found.played_out[rows] = sides[rows, None] * owners.ravel(), True
    return Examples(*(field[:count] for field in found))


def _parts(games: list[Recorded], order: np.ndarray, positions: int) -> list[tuple[int, ...]]:
    """The games in that `order`, in equal runs of up to about so many positions."""
    count = -(-sum(len(games[index].actions) for index in order) // positions)
    return [tuple(sorted(part.tolist())) for part in np.array_split(order, min(count, len(order)))]


def _unusable_lines(found: Recordings) -> list[str]:
    names = defaultdict(list)
    for name, reason in found.unusable:
        names[reason].append(name)
    return [f"  {', '.join(each)}: {'each ' * (len(each) > 1)}{reason}." for reason, each in names.items()]


def _read(game: Game, settings: Imitation) -> Recordings:
    defaults = Imitation()
    for key in (key for key in Imitation.model_fields if key not in KEYS):
        if getattr(settings, key) != getattr(defaults, key):
            raise UsageError(f"imitation.{key} does not apply to a Game. Only these do: {', '.join(KEYS)}.")
    if settings.demonstrations in ("task", "scripted"):
        raise UsageError("A Game learns from recorded games. Give imitation.demonstrations=FILE_OR_FOLDER.")
    with calling(game):
        found = game.recordings(Path(expand(settings.demonstrations)))
    if not found.games:
        problem = f"imitation.demonstrations={settings.demonstrations} holds no game that can be used."
        raise UsageError("\n".join([problem, *_unusable_lines(found._replace(unusable=found.unusable[:5]))]))
    return found


class Imitator:
    def __init__(self, game: Game, settings: Imitation, config: Config, learner: BoardLearner) -> None:
        self._settings, self._config, self._learner = settings, config, learner
        found = _read(game, settings)
        self._games, self._symmetries = found.games, Symmetries(game)
        order = np.random.default_rng(derive_seed(config.seed, "held out")).permutation(len(found.games))
        apart = int(np.ceil(settings.held_out * len(order)))
        self._held_out, self._learned = order[:apart], order[apart:]
        if not len(self._learned):
            raise UsageError(
                f"imitation.held_out={settings.held_out:g} leaves none of the {len(order)} games to learn from. "
                "Give more games, or imitation.held_out=0."
            )
        self._room = min(POSITIONS_AT_A_TIME, config.selfplay.replay_size)
        self._examples = functools.lru_cache(2)(lambda part: examples_of(game, [found.games[index] for index in part]))
        self._place, self._best = Place(), trees.clone(learner.network.state_dict())
        moves = sum(int(found.games[index].shown.sum()) for index in self._learned)
        self.notes = [f"Imitating {moves:,} moves of {len(self._learned):,} games, with {apart:,} more games held out."]
        if found.unusable:
            self.notes += [f"{len(found.unusable):,} more cannot be used:", *_unusable_lines(found)]

    @property
    def is_finished(self) -> bool:
        return self._place.epoch >= min(self._settings.epochs, self._place.best_epoch + self._settings.patience)

    def learn(self, guard: UpdateGuard, at: Position) -> dict[str, float]:
        """One update. The one that ends a pass also scores the held-out games."""
        place, seed = self._place, self._config.seed
        order = np.random.default_rng(derive_seed(seed, "games", place.epoch)).permutation(self._learned)
        parts = _parts(self._games, order, self._room)
        examples = self._examples(parts[min(place.part, len(parts) - 1)])  # The files may change before a resume.
        random = np.random.default_rng(derive_seed(seed, "moves", place.epoch, place.part))
        rows = random.permutation(len(examples.value))
        size = min(self._settings.batch_size, len(rows))
        minibatches = rows[: len(rows) // size * size].reshape(-1, size)
        first = min(place.minibatch, len(minibatches) - 1)
        place.minibatch = first + self._steps_in_an_update()

        passes = place.epoch + (place.part + first / len(minibatches)) / len(parts)
        self._learner.imitated = passes / self._settings.epochs
        take = functools.partial(self._symmetries.minibatch, examples)
        metrics = guard.attempt(Drawn(take, minibatches[first : place.minibatch]), at)
        self._learner.imitated = None

        if place.minibatch >= len(minibatches):
            place.part, place.minibatch = place.part + 1, 0
        if place.part >= len(parts):
            metrics |= self._end_pass(guard)
        return metrics

    def closing_words(self) -> str:
        place = self._place
        words = f"Imitation is over, with the weights of pass {place.best_epoch} of {place.epoch}."
        if place.best_accuracy is None:
            return words
        return f"{words} They predict {place.best_accuracy:.1%} of the held-out moves."

    def _steps_in_an_update(self) -> int:
        network = self._learner.network
        each = sum(map(torch.numel, network.parameters())) * network.spec.height * network.spec.width
        work = MULTIPLICATIONS_IN_AN_UPDATE[torch.device(self._config.device).type]
        return max(1, work // (each * self._settings.batch_size))

    def _end_pass(self, guard: UpdateGuard) -> dict[str, float]:
        place, network = self._place, self._learner.network
        place.epoch, place.part = place.epoch + 1, 0
        scores = self._score() if len(self._held_out) else {}
        if not scores or place.best_loss is None or scores["held_out_loss"] < place.best_loss:
            place.best_loss, place.best_epoch = scores.get("held_out_loss"), place.epoch
            place.best_accuracy, self._best = scores.get("accuracy"), trees.clone(network.state_dict())
        if self.is_finished:
            network.load_state_dict(self._best)
            guard.forget_snapshots()
        return scores

    @torch.no_grad()
    def _score(self) -> dict[str, float]:
        """The cross-entropy to the held-out moves, and how often each is the network's first choice."""
        losses, hits = [], []
        for examples in map(self._examples, _parts(self._games, self._held_out, self._room)):
            for first in range(0, len(examples.value), self._settings.batch_size):
                rows = slice(first, first + self._settings.batch_size)
                planes, legal, policy = (torch.from_numpy(x[rows]).to(self._config.device) for x in examples[:3])
                chances = legal_log_probabilities(self._learner.network(planes.float()).logits, legal)
                played = policy.argmax(1)
                losses.append(-chances.gather(1, played[:, None]))
                hits.append(chances.argmax(1) == played)
        return {"held_out_loss": float(torch.cat(losses).mean()), "accuracy": float(torch.cat(hits).float().mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"place": asdict(self._place), "best": self._best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._place, self._best = Place(**state["place"]), state["best"]
