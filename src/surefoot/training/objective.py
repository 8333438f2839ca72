"""The loss of one minibatch: the algorithm's, or the user's."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from surefoot.algorithms import losses, poca
from surefoot.config import references
from surefoot.config.schema import Algorithm
from surefoot.errors import UsageError
from surefoot.policy.network import Policy
from surefoot.training.batches import Batch

STATISTICS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "bounded_ratios")


class Coefficients(NamedTuple):
    """Scalar tensors, so that a CUDA graph can follow their schedules."""

    learning_rate: Tensor
    clip_range: Tensor
    value_coef: Tensor
    entropy_coef: Tensor


@dataclass(frozen=True)
class LossInputs:
    """What a function named by `algorithm.loss` gets. Tensors are [B], for the minibatch's B decisions."""

    log_prob: Tensor
    old_log_prob: Tensor
    entropy: Tensor
    value: Tensor
    old_value: Tensor
    returns: Tensor
    advantage: Tensor
    observation: Any
    """[B, ...] normalised, and nested like the observation space."""
    action: Tensor
    """[B, size] as sampled."""
    policy_loss: Tensor
    """The algorithm's own, like `value_loss`."""
    value_loss: Tensor
    default_loss: Tensor
    """The scalar that would be minimised without your function."""
    clip_range: float
    value_coef: float
    entropy_coef: float


class Objective:
    def __init__(self, policy: Policy, algorithm: Algorithm) -> None:
        self._policy, self._algorithm = policy, algorithm
        self._custom = references.resolve(algorithm.loss, "algorithm.loss") if algorithm.loss else None
        self.is_plain = self._custom is None
        """Whether this is the built-in loss of PPO, A2C or REINFORCE, with nothing added or left out."""

    def __call__(self, batch: Batch, coefficients: Coefficients, precision: str = "float32") -> tuple[Tensor, Tensor]:
        """The loss, and the means that STATISTICS names."""
        inputs, action, valid = batch.inputs(), batch["action"], batch["valid"]
        half = precision != "float32"
        with torch.autocast(valid.device.type, getattr(torch, precision) if half else None, half, cache_enabled=False):
            distribution, value, _, baseline = self._policy(inputs, action)
        log_prob, old_log_prob, entropy = distribution.log_prob(action), batch["log_prob"], distribution.entropy()
        policy_loss = self._policy_loss(log_prob, batch, coefficients.clip_range)
        value_clip = coefficients.clip_range if self._algorithm.clip_value else None
        value_loss = losses.value_error(value, batch["value"], batch["returns"], value_clip)
        if baseline is not None:
            error = losses.value_error(baseline, batch["baseline"], batch["returns"], value_clip)
            value_loss = value_loss + poca.BASELINE_WEIGHT * error

        weight = valid / valid.sum().clamp(min=1)  # A minibatch may hold no valid row at all.
        loss = (policy_loss + coefficients.value_coef * value_loss - coefficients.entropy_coef * entropy) @ weight
        if self._custom:
            tensors = {"log_prob": log_prob, "old_log_prob": old_log_prob, "entropy": entropy, "action": action}
            tensors |= {"value": value, "old_value": batch["value"], "returns": batch["returns"]}
            tensors |= {"advantage": batch["advantage"], "policy_loss": policy_loss, "value_loss": value_loss}
            loss = self._custom_loss(batch, tensors, loss, coefficients)
        with torch.no_grad():
            log_ratio = losses.bounded_log_ratio(log_prob, old_log_prob)
            clipped, bounded = log_ratio.expm1().abs() > coefficients.clip_range, log_ratio >= losses.MAX_LOG_RATIO
            terms = [policy_loss, value_loss, entropy, losses.approximate_kl(log_ratio), clipped, bounded]
            return loss, torch.stack(terms) @ weight

    def _policy_loss(self, log_prob: Tensor, batch: Batch, clip_range: Tensor) -> Tensor:
        if self._algorithm.name in ("a2c", "reinforce"):  # They differ in how `make_batch` estimates the advantage.
            return losses.policy_gradient(log_prob, batch["advantage"])
        return losses.clipped_surrogate(log_prob, batch["log_prob"], batch["advantage"], clip_range)

    def _custom_loss(
        self, batch: Batch, tensors: dict[str, Tensor], loss: Tensor, coefficients: Coefficients
    ) -> Tensor:
        assert self._custom is not None
        valid = batch["valid"]
        if not valid.any():
            return loss
        seen = {key: array[valid] for key, array in batch.inputs().observations.items()}
        inputs = LossInputs(
            **{name: tensor[valid] for name, tensor in tensors.items()},
            observation=self._policy.observation_layout.unflatten(seen),
            default_loss=loss,
            clip_range=float(coefficients.clip_range),
            value_coef=float(coefficients.value_coef),
            entropy_coef=float(coefficients.entropy_coef),
        )
        own = self._custom(inputs)
        if not isinstance(own, Tensor) or own.ndim or not own.requires_grad:
            got = f"a tensor of shape {list(own.shape)}" if isinstance(own, Tensor) else f"a {type(own).__name__}"
            raise UsageError(f"algorithm.loss returned {got}. It should return a scalar tensor with a gradient.")
        return own
