"""What `surefoot.load` returns: a trained policy that acts on raw observations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from surefoot.envs.checks.masks import MaskReader, row_of
from surefoot.envs.checks.values import BadValue, Malformed, ObservationReader
from surefoot.envs.spaces import VECTOR
from surefoot.errors import NumericalFault, UsageError
from surefoot.policy.memory import Recurrence
from surefoot.policy.network import Inputs, Policy


class Agent:
    """Takes observations as the env gives them, one or a batch, and returns members of its action space."""

    def __init__(self, policy: Policy, conversations: Callable[..., Any] | None = None) -> None:
        """`conversations` is the env's method of that name, taking the options as keyword arguments."""
        self._policy = policy
        self._conversations = conversations
        self._openers: dict[str, Callable[[Agent], Any]] = {}
        """By their options, since each has read the task's files."""
        self._device = policy.head.weight.device
        self._memory: torch.Tensor | None = None
        self.observation_space = policy.spec.observation_space
        self.action_space = policy.spec.action_space
        self._observations = ObservationReader(policy.observation_layout)
        self._masks = MaskReader(policy.actions.layout, self.observation_space, self.action_space)

    def reset(self, mask: Any = None) -> None:
        """Clear the memory when an episode starts: all of it, or the rows of a batch where `mask` [B] is true."""
        if mask is None or self._memory is None:
            self._memory = None
        else:
            self._memory[torch.as_tensor(mask, dtype=torch.bool)] = 0

    @torch.no_grad()
    def act(self, observation: Any, mask: Any = None, *, greedy: bool = True) -> Any:
        """The likeliest action, or a sampled one. `mask` is as the env gives it; by default `action_mask` in a Dict."""
        policy, layout = self._policy, self._policy.observation_layout
        try:
            batch = self._observations.rows_in(observation)
            arrays, complaints = self._observations.read(observation, batch)
            allowed = self._allowed(observation, mask, batch)
        except Malformed as complaint:
            raise UsageError(f"This is not what the policy was trained on: {complaint}.") from None
        except BadValue as bad:
            raise NumericalFault(f"{bad}.", "bad-observation") from None
        if complaints:
            raise NumericalFault(f"{next(iter(complaints.values()))}.", "bad-observation")
        for key, array in arrays.items():
            if not np.isfinite(array).all():
                index = int(np.argwhere(~np.isfinite(array.reshape(len(array), -1)))[0, 1])
                raise NumericalFault(f"{layout.field(key, index)} is not finite.", "bad-observation")
        rows = len(arrays[VECTOR])
        inputs = Inputs(
            policy.normalise({key: torch.tensor(array, device=self._device) for key, array in arrays.items()}),
            allowed,
            self._recurrence(rows),
        )
        distribution, self._memory = policy.act(inputs)
        action = policy.actions.to_env(distribution.mode() if greedy else distribution.sample()).cpu().numpy()
        return policy.actions.layout.decode(action[0] if batch is None else action)

    __call__ = act

    def converse(self, **options: Any) -> Any:
        """A new conversation, with a memory of its own. `options` take the place of the run's `env.*` keys."""
        if self._conversations is None:
            raise UsageError("This policy has no conversations. Give act() an observation.")
        if (key := repr(options)) not in self._openers:
            self._openers[key] = self._conversations(**options)
        return self._openers[key](Agent(self._policy))

    def _allowed(self, observation: Any, mask: Any, batch: int | None) -> torch.Tensor | None:
        observed = mask is None
        mask = self._masks.in_observation(observation) if observed else mask
        if mask is None or not self._policy.actions.layout.mask_size:
            return None
        masks = [mask]
        if batch is not None:
            by_part = isinstance(mask, Mapping) or (observed and isinstance(mask, tuple))
            masks = [row_of(mask, row) for row in range(batch)] if by_part else list(mask)
        if len(masks) != (batch or 1):
            raise Malformed(f"there are {len(masks)} masks for {batch} observations")
        allowed = torch.tensor(np.stack([self._masks.read(each, observed) for each in masks]), device=self._device)
        if self._policy.actions.empty_choices(allowed).any():
            raise NumericalFault("The mask allows no action.", "empty-action-mask")
        return allowed

    def _recurrence(self, rows: int) -> Recurrence | None:
        if not self._policy.memory_size:
            return None
        if self._memory is None:
            self._memory = torch.zeros(rows, self._policy.actor.memory_size, device=self._device)
        if len(self._memory) != rows:
            raise UsageError(f"The memory holds {len(self._memory)} episodes, not {rows}. Call reset() first.")
        return Recurrence(self._memory)
