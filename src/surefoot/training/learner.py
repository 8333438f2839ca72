"""One policy's update: passes over a batch, with the guard's third border before each gradient is clipped."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from surefoot.algorithms.returns import explained_variance, masked_mean
from surefoot.algorithms.schedules import scheduled
from surefoot.config.schema import Config
from surefoot.envs.spaces import VECTOR
from surefoot.fused.mlp import covers
from surefoot.policy.actions import LARGEST
from surefoot.policy.network import Policy
from surefoot.policy.normalisers import OBSERVATION_BOUND
from surefoot.training.adam import FlatAdam
from surefoot.training.batches import Batch
from surefoot.training.devices import Graphed
from surefoot.training.faults import Tripwire
from surefoot.training.fused_update import FusedUpdate
from surefoot.training.muon import FlatMuon
from surefoot.training.objective import STATISTICS, Coefficients, Objective
from surefoot.training.scale.gradients import GradientPool
from surefoot.training.scale.ranks import ALONE, Ranks
from surefoot.training.seats import Rollout

KL_MARGIN = 1.5
NORM_EPSILON = 1e-6
FLOAT16_LOSS_SCALE = 1024.0
"""A mean over many rows has gradients that would underflow in float16."""


class BadGradient(Exception):
    def __init__(self, minibatch: Any, ranks: Sequence[int] = ()) -> None:
        self.minibatch = minibatch
        """None if only a careful update can tell where it went wrong."""
        self.ranks = list(ranks)
        """Those on which it was bad before it was shared."""


class Learner:
    def __init__(
        self, policy: Policy, config: Config, learning_rate: float | list[tuple[int, float]], ranks: Ranks = ALONE
    ) -> None:
        self.policy, self._config, self._learning_rate, self._ranks = policy, config, learning_rate, ranks
        self.device = torch.device(config.device)
        self.optimiser = FlatMuon(policy) if config.algorithm.optimizer == "muon" else FlatAdam(policy.parameters())
        self.objective = Objective(policy, config.algorithm)
        self._settings = torch.zeros(len(Coefficients._fields), device=self.device)
        self.coefficients = Coefficients(*self._settings)
        self.tripwire = Tripwire(self.device, config.guard.enabled)
        self.defers = self.device.type != "cpu"
        self._sums = torch.zeros(len(STATISTICS) + 2, device=self.device)
        """STATISTICS, the gradient's norm, and the number of steps."""
        self._pool = GradientPool(ranks, self.optimiser.gradient, len(STATISTICS) + 1) if ranks.size > 1 else None
        plain = not (config.algorithm.loss or config.network.encoder or config.algorithm.target_kl or self._pool)
        self.uses_graphs = self.device.type == "cuda" and plain
        self._graphs: dict[tuple[object, ...], tuple[Batch, Graphed]] = {}
        self.is_fused = config.fused and config.precision == "float32" and not config.algorithm.loss and covers(policy)
        self._fused = FusedUpdate(policy, self.optimiser, config) if self.is_fused else None
        saved = policy.state_dict()
        paths = [(name, *name.rpartition(".")[::2]) for name, _ in policy.named_buffers() if name in saved]
        self._buffers = [(name, policy.get_submodule(owner), attribute) for name, owner, attribute in paths]

    def set_coefficients(self, step: int, learning_rate_scale: float, horizon: float = math.inf) -> dict[str, float]:
        algorithm = self._config.algorithm
        values = {
            "learning_rate": scheduled(self._learning_rate, step, horizon, algorithm.decay.learning_rate),
            "clip_range": scheduled(algorithm.clip_range, step, horizon, algorithm.decay.clip_range),
            "value_coef": scheduled(algorithm.value_coef, step, horizon),
            "entropy_coef": scheduled(algorithm.entropy_coef, step, horizon, algorithm.decay.entropy_coef),
        }
        values["learning_rate"] *= learning_rate_scale
        self._settings.copy_(torch.tensor([values[name] for name in Coefficients._fields]))
        return values

    def update(self, batch: Batch, careful: bool = False) -> dict[str, float]:
        """Train on `batch`, or raise BadGradient. `careful` means by autograd in float32, checking each step."""
        algorithm = self._config.algorithm
        self._sums.zero_()
        if self._pool:
            self._pool.begin()
        self.tripwire.deferred = self.defers and not careful
        step = self._choose_step(batch, careful)
        parts = min(algorithm.minibatches, batch.units)
        with self._training_mode():
            orders = (torch.randperm(batch.units, device=self.device) for _ in range(algorithm.epochs))
            for units in (units for order in orders for units in order.tensor_split(parts)):
                if step(units) == "enough":
                    break
        if self.tripwire.deferred and self.tripwire.tripped():
            raise self._bad(None)
        return self._statistics(batch)

    def _bad(self, minibatch: Batch | None) -> BadGradient:
        return BadGradient(minibatch, self._pool.culprits() if self._pool else ())

    @contextlib.contextmanager
    def _training_mode(self) -> Iterator[None]:
        """Only a user's encoder can tell, and switching takes a walk over all modules."""
        with contextlib.ExitStack() as stack:
            if self._config.network.encoder:
                stack.callback(self.policy.train().eval)
            yield

    def _choose_step(self, batch: Batch, careful: bool) -> Callable[[Tensor], str | None]:
        """What takes a gradient step on some of the batch's units."""
        if careful:
            return lambda units: self._step(batch.take(units), "float32")
        if self._fused and self.objective.is_plain:
            self._fused.begin(batch, self.objective, self.coefficients)
            return functools.partial(self._fused_step, self._fused, batch)
        if self.uses_graphs:
            return functools.partial(self._replay_step, batch)
        return lambda units: self._step(batch.take(units), self._config.precision)

    def _step(self, minibatch: Batch, precision: str) -> str | None:
        algorithm, optimiser = self._config.algorithm, self.optimiser
        loss, statistics = self.objective(minibatch, self.coefficients, precision)
        optimiser.differentiate(loss * FLOAT16_LOSS_SCALE if precision == "float16" else loss)
        if precision == "float16":
            optimiser.gradient /= FLOAT16_LOSS_SCALE
        if self._pool:
            pooled = self._pool.average(torch.cat([statistics, loss.detach()[None]]), minibatch["valid"].sum())
            statistics, loss = pooled[:-1], pooled[-1]
        if algorithm.target_kl and statistics[STATISTICS.index("kl")] > KL_MARGIN * algorithm.target_kl:
            return "enough"
        norm = torch.linalg.vector_norm(optimiser.gradient)
        # A finite loss can have a NaN gradient, and clipping would spread it to every weight.
        if self.tripwire.outside(norm + loss.detach()):
            raise self._bad(minibatch)
        if algorithm.max_grad_norm:
            optimiser.gradient *= (algorithm.max_grad_norm / (norm + NORM_EPSILON)).clamp(max=1)
        optimiser.step(self.coefficients.learning_rate)
        self._sums += torch.cat([statistics, norm[None], torch.ones_like(norm[None])])
        return None

    def _fused_step(self, fused: FusedUpdate, batch: Batch, units: Tensor) -> str | None:
        """`_step`, on plain numbers."""
        algorithm, statistics = self._config.algorithm, fused.differentiate(units)
        if self._pool:
            decisions = batch.fields["valid"][0].index_select(0, units).sum()
            statistics = self._pool.average(torch.tensor([*statistics, 0.0]), decisions)[:-1].tolist()
        if algorithm.target_kl and statistics[STATISTICS.index("kl")] > KL_MARGIN * algorithm.target_kl:
            return "enough"
        norm = fused.gradient_norm()
        if self.tripwire.enabled and not abs(norm + sum(statistics)) <= LARGEST:
            raise self._bad(None)
        fused.step(min(algorithm.max_grad_norm / (norm + NORM_EPSILON), 1.0) if algorithm.max_grad_norm else 1.0)
        self._sums.numpy()[:] += (*statistics, norm, 1)
        return None

    def _replay_step(self, batch: Batch, units: Tensor) -> None:
        key = (self.objective, len(units), *batch.fields)
        if key not in self._graphs:
            held = batch.take(units)
            self._graphs[key] = held, Graphed(functools.partial(self._step, held, self._config.precision))
        held, graph = self._graphs[key]
        for name, field in held.fields.items():
            torch.index_select(batch.fields[name], 1, units, out=field)
        graph()

    def _statistics(self, batch: Batch) -> dict[str, float]:
        value, valid, vector = batch["value"], batch["valid"], batch.inputs().observations[VECTOR]
        extras = {
            "explained_variance": explained_variance(value, batch["returns"], valid),
            "value": masked_mean(value, valid),
        }
        if self.policy.normaliser is not None and vector.numel():
            sample = vector[:: math.ceil(len(vector) / 256)]
            extras["bounded_observations"] = (sample.abs() >= OBSERVATION_BOUND).float().mean()
        averaged = self._ranks.total(torch.stack([*extras.values()])) / self._ranks.size
        *means, count = torch.cat([averaged, self._sums]).tolist()
        means[len(extras) :] = [total / max(count, 1) for total in means[len(extras) :]]
        return {**dict(zip([*extras, *STATISTICS, "gradient_norm"], means, strict=True)), "gradient_steps": count}

    def update_normalisers(self, rollouts: list[Rollout]) -> None:
        """Done after the update, so that it sees observations as the sampler did and its first ratio is 1."""
        policy, total = self.policy, self._ranks.total
        for rollout in rollouts:
            acting, outliers = rollout.outcomes.acting[:-1], rollout.outliers
            if policy.normaliser is not None:
                counted = acting if outliers.observations is None else acting & ~outliers.observations
                policy.normaliser.update(rollout.observations[VECTOR].flatten(0, 2), counted.flatten(), total)
            if policy.state_normaliser is not None and rollout.state is not None:
                counted = acting.any(-1) if outliers.states is None else acting.any(-1) & ~outliers.states
                policy.state_normaliser.update(rollout.state.flatten(0, 1), counted.flatten(), total)

    def live_state(self) -> dict[str, Tensor]:
        """Everything that an update changes."""
        buffers = {name: getattr(owner, attribute) for name, owner, attribute in self._buffers}
        return {"weights": self.optimiser.weights, **self.optimiser.state(), **buffers}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        for name, tensor in self.live_state().items():
            tensor.copy_(snapshot[name])
