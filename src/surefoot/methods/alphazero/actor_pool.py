"""Self-play on Ray: several actors play with the latest verified weights, and feed one learner.

Each actor has one round under way or waiting, and gets the next only when the learner takes that. So the queue holds
at most `workers` rounds.
"""

import contextlib
import copy
import time
from dataclasses import dataclass
from typing import Any

import torch

from surefoot.algorithms.schedules import Position
from surefoot.config import references
from surefoot.config.schema import Config
from surefoot.envs.game import Game
from surefoot.errors import EnvError, SurefootError, UsageError
from surefoot.methods.alphazero.actor import GameBatch, SelfPlayActor
from surefoot.methods.alphazero.inference import BadNetwork
from surefoot.methods.alphazero.networks import game_for
from surefoot.methods.alphazero.trainer import AlphaZero, Collected
from surefoot.policy.board import BoardSpec
from surefoot.policy.published.files import new_network
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime import cluster, launch
from surefoot.runtime.devices import keep_freed_memory
from surefoot.runtime.faults import Reporter
from surefoot.runtime.ranks import Ranks
from surefoot.runtime.seeds import derive_seed
from surefoot.runtime.spinning import short_spins
from surefoot.sources.making import make_game, require_envs_for_workers

MOST_DEATHS_IN_A_ROW = 3
"""Of one actor, without a round in between. Whatever kills it will do so again."""


class RemoteActor:
    """A `SelfPlayActor` in a process of its own. It returns errors, so that they arrive as they are."""

    def __init__(self, config: Config, handed_over: dict[str, Any], spec: BoardSpec) -> None:
        cluster.come_home()
        keep_freed_memory()
        torch.set_num_threads(config.threads or 1)
        references.handed_over.update(handed_over)
        self._config, self._network = config, new_network(spec)

    def begin(self, seed: int) -> SurefootError | None:
        try:
            game = game_for(self._network, make_game(self._config))
            self._actor = SelfPlayActor(game, self._network, self._config, seed)
            self._actor.restart()
        except SurefootError as error:
            return error
        return None

    def play(self, weights: dict[str, Any], resign_below: float) -> GameBatch | Exception:
        self._actor.set_weights({name: torch.tensor(array) for name, array in weights.items()}, resign_below)
        try:
            with short_spins(self._config.threads or 1):
                return self._actor.play(self._config.rollout_steps)
        except (BadNetwork, SurefootError) as error:
            return error


@dataclass
class Worker:
    number: int
    handle: Any = None
    deaths: int = 0
    """Since its last round."""
    reply: Any = None
    """Ray's reference to the answer that it owes."""
    asked_at: float = 0.0
    version: int | None = None
    """Of the weights that it plays with; None while it starts."""


class ActorPool(AlphaZero):
    def __init__(
        self, config: Config, game: Game, reporter: Reporter, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> None:
        if launch.outside_launcher():
            raise UsageError("A Game spreads over Ray, not torchrun. Run it once, with workers and ray.address.")
        require_envs_for_workers(config)
        super().__init__(config, game, reporter, resumed)
        self._ray = stack.enter_context(cluster.connection(config.ray.address, config.workers))
        # The Ray that surefoot starts has a CPU for each actor. On a cluster an actor must reserve its threads.
        cpus = (config.threads or 1) if config.ray.address else 1
        self._needs = {"num_cpus": cpus, "num_gpus": config.ray.gpus * config.device.startswith("cuda")}
        self._workers = [Worker(number) for number in range(config.workers)]
        stack.callback(lambda: [self._ray.kill(worker.handle) for worker in self._workers if worker.handle])
        self._first_step = resumed.step if resumed else 0
        self._version = self._rolled_back_at = self._age = self._replaced = 0
        """A version is the number of rounds that the learner has taken."""

    def prepare(self) -> list[str]:
        notes = super().prepare()  # First, so that the actors on this machine find the search compiled.
        for worker in self._workers:
            self._hire(worker)
        config, replies = self._config, [worker.reply for worker in self._workers]
        there, needs = self._ray.cluster_resources(), {"CPU": self._needs["num_cpus"], "GPU": self._needs["num_gpus"]}
        room = min(int(there.get(kind, 0) // each) for kind, each in needs.items() if each)
        if room < config.workers:  # A cluster may grow when it is asked for more.
            self._reporter.note(f"The Ray cluster has room for {room} of {config.workers} actors so far.")
        awaited = min(max(room, 1), config.workers)
        if not self._ray.wait(replies, num_returns=awaited, timeout=config.ray.timeout_seconds)[0]:
            raise UsageError(f"No actor started within ray.timeout_seconds. Each needs {needs} of the cluster.")
        return notes

    def _hire(self, worker: Worker) -> None:
        config = self._config
        games = len(Ranks(worker.number, config.workers).share_of(config.num_envs))
        own = config.model_copy(update={"num_envs": games, "device": config.device.partition(":")[0]})
        remote = self._ray.remote(**self._needs)(RemoteActor)
        worker.handle = remote.remote(own, references.handed_over_in(config), self.network.spec)
        seed = derive_seed(config.seed, "self-play", worker.number, self._first_step, self._replaced)
        worker.reply, worker.version, worker.asked_at = worker.handle.begin.remote(seed), None, time.monotonic()

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        """The actors' unfinished games are not saved."""
        return super().load(state, same_env=False)

    def _ask(self, worker: Worker) -> None:
        """Between updates the learner's weights are always verified ones."""
        weights = {name: tensor.cpu().numpy() for name, tensor in self._playing.state_dict().items()}
        worker.reply = worker.handle.play.remote(weights, self._resign_below())
        worker.version, worker.asked_at = self._version, time.monotonic()

    def _next(self) -> tuple[Worker, Any]:
        """Whoever answers first; but the learner waits for one whose weights would otherwise grow too old."""
        settings, waiting = self._config.ray, sorted(self._workers, key=lambda worker: worker.asked_at)
        oldest = self._version - settings.max_lag * len(waiting)
        waiting = [each for each in waiting if each.version is not None and each.version <= oldest][:1] or waiting
        # While others play, one that has not started is not late: the cluster may have no room for it.
        due = next((each for each in waiting if each.version is not None), waiting[0])
        patience = max(0.0, due.asked_at + settings.timeout_seconds - time.monotonic())
        ready, _ = self._ray.wait([worker.reply for worker in waiting], timeout=patience)
        worker = next((worker for worker in waiting if worker.reply in ready), due)
        try:
            # A copy, or the replay buffer's games would hold on to Ray's shared memory.
            return worker, copy.deepcopy(self._ray.get(worker.reply, timeout=0))
        except self._ray.exceptions.RayError as error:
            return worker, error

    def collect(self) -> Collected | None:
        worker, answer = self._next()
        version = worker.version
        if isinstance(answer, self._ray.exceptions.RayError):
            self._replace(worker, answer)
            return None
        if isinstance(answer, SurefootError):
            raise answer
        if isinstance(answer, BadNetwork) and version is not None and version >= self._rolled_back_at:
            self._roll_back(answer)
        self._ask(worker)
        if not isinstance(answer, GameBatch) or version is None:
            return None
        self._age, self._version, worker.deaths = self._version - version, self._version + 1, 0
        for incident in (*answer.incidents, *answer.faults):
            incident.message += f" That was in actor {worker.number}."
            incident.evidence["actor"] = worker.number
        # What the learner spends in `collect` is waiting, whatever the actor did meanwhile.
        answer.env_seconds = 0.0
        return self.receive(answer)

    def _roll_back(self, bad: BadNetwork) -> None:
        """The other actors may still report the same weights, which must not halve the learning rate again."""
        super()._roll_back(bad)
        self._rolled_back_at = self._version = self._version + 1

    def _replace(self, worker: Worker, error: Exception) -> None:
        late = isinstance(error, TimeoutError)
        what = f"Actor {worker.number} {'gave no answer within ray.timeout_seconds' if late else 'died'}"
        worker.deaths, self._replaced = worker.deaths + 1, self._replaced + 1
        if worker.deaths >= MOST_DEATHS_IN_A_ROW:
            raise EnvError(f"{what}, {worker.deaths} times in a row. Ray says: {error}")
        self._reporter.note(f"{what}, and another takes its place. Its unfinished games are lost.")
        self._ray.kill(worker.handle)
        self._hire(worker)

    def learn(self, experience: Collected, at: Position) -> dict[str, float]:
        return super().learn(experience, at) | {"actors/weight_age": self._age, "actors/replaced": self._replaced}
