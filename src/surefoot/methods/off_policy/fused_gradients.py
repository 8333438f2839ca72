"""The gradients of `sac.py`, `td3.py` and `dqn.py` by hand, for plain MLPs on a CPU. Tests hold them to autograd's.

The layers run in `fused/columns.py`, so arrays here are [n, B], with a column for each sample.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.algorithms.q_learning import SATURATED, SATURATION_WEIGHT
from surefoot.envs.spaces import VECTOR
from surefoot.fused.columns import ColumnMlp
from surefoot.fused.matrices import padded
from surefoot.fused.mlp import ACTIVATIONS
from surefoot.fused.q_learning import REAL, fit, squash, squash_back
from surefoot.methods.off_policy.learner import ACTOR, QLearner
from surefoot.methods.off_policy.sac import Sac
from surefoot.policy.actions import MASKED, SUREST
from surefoot.runs.chunks import Arrays
from surefoot.training.algorithm import NEXT, OBSERVATION
from surefoot.updates.adam import FlatAdam
from surefoot.updates.fused_step import FusedStep
from surefoot.updates.learner import MAIN

_NOW, _AFTER = OBSERVATION + VECTOR, NEXT + OBSERVATION + VECTOR


class _Gradient(FusedStep):
    def __init__(self, optimiser: FlatAdam, compute: Callable[[Arrays], list[float]]) -> None:
        super().__init__(optimiser)
        self._compute = compute

    @np.errstate(all="ignore")  # A bad number is for the guard to report.
    def compute(self, indices: Arrays) -> list[float]:
        statistics = self._compute(indices)
        return [*statistics, sum(statistics)]  # The sum is finite only if the loss is.


class _Kernels:
    """The networks of one learner. A target network runs in the same working memory, on other weights."""

    def __init__(self, learner: QLearner, threads: int) -> None:
        self._algorithm, policy = learner.algorithm, learner.policy
        self._layout, self._size = policy.actions.layout, learner.algorithm.batch_size
        self._weights = {name: each.weights.numpy() for name, each in learner.optimisers().items()}
        self._gradients = {name: each.gradient.numpy() for name, each in learner.optimisers().items()}
        self._targets = {name: flat.numpy() for name, flat in learner.target_weights.items()}
        borders = np.cumsum([0, *self._layout.choices]).tolist()
        self._choices = [slice(*pair) for pair in itertools.pairwise(borders)]
        self._first_options, self._columns = np.array(borders[:-1], np.int64)[:, None], np.arange(self._size)

        seen, network = policy.observation_layout.size, policy.spec.network

        def mlp(inputs: int, outputs: int, offset: int = 0) -> ColumnMlp:
            widths = [inputs, *network.hidden, outputs]
            return ColumnMlp(widths, ACTIVATIONS[network.activation], offset, self._size, threads)

        self._by_value = np.zeros(self._size, np.float32)
        fit(self._by_value, self._by_value, self._by_value)  # Compiles.
        self._actor = mlp(seen, policy.actions.inputs)
        offsets = (0, len(self._weights[MAIN]) // 2) if ACTOR in self._weights else ()
        self._twins = [mlp(seen + self._layout.reals, 1 + self._layout.mask_size, offset) for offset in offsets]

    def _act(self, weights: np.ndarray, observation: np.ndarray) -> np.ndarray:
        self._actor.inputs[:] = observation.T
        return self._actor.forward(weights)

    def _taken(self, action: np.ndarray) -> np.ndarray:
        """[mask_size, B] one-hot."""
        taken = np.zeros((self._layout.mask_size, self._size), np.float32)
        if self._choices:
            taken[action[:, : len(self._choices)].T.astype(np.int64) + self._first_options, self._columns] = 1
        return taken

    def _value(
        self, twin: ColumnMlp, weights: np.ndarray, observation: np.ndarray, taken: np.ndarray, reals: np.ndarray
    ) -> np.ndarray:
        seen = observation.shape[1]
        twin.inputs[:seen], twin.inputs[seen:] = observation.T, reals
        outputs = twin.forward(weights)
        return outputs[0] + (outputs[1:] * taken).sum(0) if len(taken) else outputs[0]

    @staticmethod
    def _pull(twin: ColumnMlp, by_value: np.ndarray | float, taken: np.ndarray) -> None:
        twin.output_deltas[0] = by_value
        if len(taken):
            np.multiply(taken, by_value, out=twin.output_deltas[1:])

    def _lower_target(self, observation: np.ndarray, taken: np.ndarray, reals: np.ndarray) -> np.ndarray:
        return np.minimum(*(self._value(twin, self._targets[MAIN], observation, taken, reals) for twin in self._twins))

    def _fit_twins(self, minibatch: Arrays, next_value: np.ndarray) -> list[float]:
        target, action = _td_target(minibatch, next_value), minibatch["action"]
        taken, reals = self._taken(action), action[:, len(self._choices) :].T
        loss = mean = 0.0
        for twin in self._twins:
            value = self._value(twin, self._weights[MAIN], minibatch[_NOW], taken, reals)
            own_loss, own_mean = fit(value, target, self._by_value)
            self._pull(twin, self._by_value, taken)
            twin.differentiate(self._weights[MAIN], self._gradients[MAIN])
            loss, mean = loss + own_loss, mean + own_mean / 2
        return [loss, mean]


def _td_target(minibatch: Arrays, next_value: np.ndarray) -> np.ndarray:
    return minibatch["reward"] + minibatch["discount"] * next_value


def _masked(scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return scores if mask is None else np.where(mask.T, scores, np.float32(MASKED))


class DqnKernels(_Kernels):
    def main(self, minibatch: Arrays) -> list[float]:
        scores = _masked(self._act(self._weights[MAIN], minibatch[_AFTER]), minibatch.get("next_mask"))
        best = np.stack([scores[options].argmax(0) for options in self._choices]) + self._first_options
        next_value = self._actor.forward(self._targets[MAIN])[best, self._columns].sum(0)
        taken = self._taken(minibatch["action"])
        value = (self._act(self._weights[MAIN], minibatch[_NOW]) * taken).sum(0)
        statistics = fit(value, _td_target(minibatch, next_value), self._by_value)
        np.multiply(taken, self._by_value, out=self._actor.output_deltas)
        self._actor.differentiate(self._weights[MAIN], self._gradients[MAIN])
        return list(statistics)


class Td3Kernels(_Kernels):
    def main(self, minibatch: Arrays) -> list[float]:
        deviation, bound = self._algorithm.target_noise, self._algorithm.target_noise_clip
        action = np.tanh(self._act(self._targets[ACTOR], minibatch[_AFTER]))
        action = (action + (deviation * minibatch["next_noise"].T).clip(-bound, bound)).clip(-1, 1)
        return self._fit_twins(minibatch, self._lower_target(minibatch[_AFTER], action[:0], action))

    def actor(self, minibatch: Arrays) -> list[float]:
        raw = self._act(self._weights[ACTOR], minibatch[_NOW])
        action, twin = np.tanh(raw), self._twins[0]
        value = self._value(twin, self._weights[MAIN], minibatch[_NOW], action[:0], action)
        self._pull(twin, -1 / self._size, action[:0])
        self._actor.output_deltas[:] = twin.backward(self._weights[MAIN], len(action)) * (1 - action * action)
        self._actor.output_deltas += SATURATION_WEIGHT / self._size * (raw - raw.clip(-SATURATED, SATURATED))
        self._actor.differentiate(self._weights[ACTOR], self._gradients[ACTOR])
        return [-float(value.sum()) / self._size]


class _Soft(NamedTuple):
    chances: np.ndarray  # [mask_size, B]
    log_chances: np.ndarray
    reals: np.ndarray  # [n, B]
    entropy: np.ndarray  # [P, B]


class SacKernels(_Kernels):
    def __init__(self, learner: QLearner, threads: int) -> None:
        super().__init__(learner, threads)
        assert isinstance(learner, Sac)
        self._log_temperature = learner.log_temperature.detach().numpy()
        self._sample = padded(3, self._layout.reals, self._size)
        self._entropy = padded(len(self._log_temperature), self._size)[: len(self._log_temperature)]
        if count := self._layout.reals:  # Compiles.
            options, by_reals = self._layout.mask_size, self._twins[0].backward(self._weights[MAIN], count)
            squash(
                self._actor.outputs[options:], np.zeros((self._size, count), np.float32), self._sample, self._entropy
            )
            squash_back(self._sample, by_reals, by_reals, 0.0, self._actor.output_deltas[options:])

    def _soft_action(self, observation: np.ndarray, mask: np.ndarray | None, noise: np.ndarray) -> _Soft:
        outputs, options, count = self._act(self._weights[ACTOR], observation), self._layout.mask_size, noise.shape[1]
        entropy, chances, log_chances = self._entropy[:, : self._size], outputs[:0], outputs[:0]
        if options:
            log_chances = _masked(outputs[:options], mask).copy()
            for choice in self._choices:
                log_chances[choice] -= log_chances[choice].max(0)
                log_chances[choice] -= np.log(np.exp(log_chances[choice]).sum(0))
            chances, log_chances = np.exp(log_chances), np.maximum(log_chances, -SUREST)
            entropy[: len(self._choices)] = -np.add.reduceat(chances * log_chances, self._first_options[:, 0])
        if count:
            squash(outputs[options:], noise, self._sample, self._entropy[-1:])
        return _Soft(chances, log_chances, self._sample[REAL, :count, : self._size], entropy)

    def main(self, minibatch: Arrays) -> list[float]:
        soft = self._soft_action(minibatch[_AFTER], minibatch.get("next_mask"), minibatch["next_noise"])
        next_value = self._lower_target(minibatch[_AFTER], soft.chances, soft.reals)
        return self._fit_twins(minibatch, next_value + np.exp(self._log_temperature) @ soft.entropy)

    def actor(self, minibatch: Arrays) -> list[float]:
        soft = self._soft_action(minibatch[_NOW], minibatch.get("mask"), minibatch["noise"])
        weights, temperature = self._weights[MAIN], np.exp(self._log_temperature)
        first, second = (self._value(twin, weights, minibatch[_NOW], soft.chances, soft.reals) for twin in self._twins)
        by_first = (first <= second) * np.float32(-1 / self._size)
        by_values = (by_first, np.float32(-1 / self._size) - by_first)
        if self._choices:
            self._differentiate_choices(soft, by_values, temperature / self._size)
        if len(soft.reals):
            self._differentiate_reals(soft, by_values, temperature[-1] / self._size)
        self._actor.differentiate(self._weights[ACTOR], self._gradients[ACTOR])
        entropy = soft.entropy.sum(1) / self._size
        if self._algorithm.learn_temperature:
            self._gradients[ACTOR][-len(entropy) :] = entropy - self._target_entropies(minibatch.get("mask"))
        loss = -float(np.minimum(first, second).sum()) / self._size - float(temperature @ entropy)
        return [loss, float(entropy.sum()), float(temperature.sum()) / len(temperature)]

    def _differentiate_choices(self, soft: _Soft, by_values: tuple[np.ndarray, ...], temperature: np.ndarray) -> None:
        by_chance = sum(twin.outputs[1:] * by_value for twin, by_value in zip(self._twins, by_values, strict=True))
        for choice, own in zip(self._choices, temperature, strict=False):
            pull = soft.chances[choice] * (by_chance[choice] + own * soft.log_chances[choice])  # type: ignore[index]
            self._actor.output_deltas[choice] = pull - soft.chances[choice] * pull.sum(0)

    def _differentiate_reals(self, soft: _Soft, by_values: tuple[np.ndarray, ...], temperature: float) -> None:
        count, deltas = len(soft.reals), self._actor.output_deltas[self._layout.mask_size :]
        for twin, by_value in zip(self._twins, by_values, strict=True):
            self._pull(twin, by_value, soft.chances)
        by_reals = [twin.backward(self._weights[MAIN], count) for twin in self._twins]
        squash_back(self._sample, *by_reals, float(temperature), deltas)

    def _target_entropies(self, mask: np.ndarray | None) -> list[float]:
        allowed = [self._layout.choices[k] if mask is None else mask[:, x].sum(1) for k, x in enumerate(self._choices)]
        targets = [self._algorithm.target_entropy_share * float(np.log(np.maximum(n, 1)).mean()) for n in allowed]
        return targets + [self._algorithm.target_entropy * self._layout.reals] * bool(self._layout.reals)


def fuse(learner: QLearner, kind: type[_Kernels], threads: int) -> None:
    """From now on the learner's gradients come from these kernels."""
    kernels = kind(learner, threads)
    learner.fused = {name: _Gradient(each, getattr(kernels, name)) for name, each in learner.optimisers().items()}
