"""Turns the steps of each rollout into finished episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surefoot.envs.batch import DRAW, BatchEnv
from surefoot.policy.normalisers import wide_float
from surefoot.training.seats import Seat, Tape


@dataclass
class Episodes:
    """One entry for each episode, in the order in which they ended."""

    env: np.ndarray
    length: np.ndarray
    returns: dict[str, np.ndarray]
    """By group: the rewards of all its agents, and its team reward once."""
    metrics: dict[str, np.ndarray]
    winner: np.ndarray
    cut: np.ndarray
    """Ended by the guard. Such an episode has the return that it had gathered, no metrics and no winner."""

    def __len__(self) -> int:
        return len(self.env)

    @classmethod
    def join(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """Those of several ranks. `env` counts within a rank, and a metric that a rank has not seen is NaN."""
        names = sorted({name for part in parts for name in part.metrics})
        return cls(
            returns={group: np.concatenate([part.returns[group] for part in parts]) for group in parts[0].returns},
            metrics={n: np.concatenate([p.metrics.get(n, np.full(len(p), np.nan)) for p in parts]) for n in names},
            **{key: np.concatenate([getattr(p, key) for p in parts]) for key in ("env", "length", "winner", "cut")},
        )


class EpisodeLog:
    """Records how each step left each env, [T, N], on the device, and adds it all up once for each rollout."""

    def __init__(self, env: BatchEnv, seats: list[Seat], steps: int, device: torch.device) -> None:
        self._env, self._seats = env, seats
        self.terminated = torch.zeros(steps, env.num_envs, dtype=torch.bool, device=device)
        self.truncated = torch.zeros_like(self.terminated)
        self.failed = torch.zeros_like(self.terminated)
        self._winner = torch.zeros_like(self.terminated, dtype=torch.int64)
        self._metrics: dict[str, Tensor] = {}
        self._tape = Tape(
            (self.terminated, env.terminated), (self.truncated, env.truncated), (self._winner, env.winner)
        )
        self.running = torch.zeros(env.num_envs, 1 + len(seats), dtype=wide_float(device), device=device)
        """[N, 1 + groups] the length and the returns of the episodes under way."""
        self.finished = torch.zeros(env.num_envs, dtype=torch.int64, device=device)

    def record(self, t: int) -> None:
        for name, array in self._env.metrics.items():
            if name not in self._metrics:
                self._metrics[name] = torch.full_like(self.terminated, torch.nan, dtype=torch.float32)
            self._metrics[name][t] = torch.as_tensor(array)
        self._tape.record(t)

    def ended(self, t: int | slice) -> Tensor:
        return self.terminated[t] | self.truncated[t] | self.failed[t]

    def stepped(self, t: slice = slice(None)) -> Tensor:
        """[T, N] false where no agent acted, as when an env spends a step on its reset."""
        return torch.stack([seat.outcomes.acting[:-1][t].any(-1) for seat in self._seats]).any(0)

    def position(self, t: int, env: int) -> tuple[int, int]:
        """Which of the env's episodes step `t` belongs to, and which step of it that is, both from 1."""
        ends = self.ended(slice(t))[:, env].nonzero().flatten().tolist()
        before = 0 if ends else int(self.running[env, 0])
        steps = int(self.stepped(slice(ends[-1] + 1 if ends else 0, t + 1))[:, env].sum())
        return int(self.finished[env]) + len(ends) + 1, before + steps

    def close_rollout(self) -> Episodes:
        earned = [seat.outcomes.reward.sum(-1) + seat.outcomes.team_reward for seat in self._seats]
        gains = torch.stack([self.stepped(), *earned], -1).to(self.running.dtype)
        sums = torch.cat([torch.zeros_like(gains[:1]), gains.cumsum(0) + self.running])
        # An episode's totals are the sums at its end, less those at the end of the one before.
        ended = self.ended(slice(None))
        numbered = torch.arange(1, len(ended) + 1, device=ended.device)[:, None] * ended
        last_end = torch.cat([torch.zeros_like(numbered[:1]), numbered.cummax(0).values])
        t, env = ended.nonzero().unbind(1)
        totals = (sums[t + 1, env] - sums[last_end[t, env], env]).cpu().numpy()
        self.running.copy_(sums[-1] - sums[last_end[-1], torch.arange(len(self.running), device=ended.device)])
        self.finished += ended.sum(0)

        cut = self.failed[t, env].cpu().numpy()
        returns = self._returns(totals)
        metrics = {name: np.where(cut, np.nan, log[t, env].cpu().numpy()) for name, log in self._metrics.items()}
        winner = self._higher_return(returns) if self._env.winner is None else self._winner[t, env].cpu().numpy()
        return Episodes(env.cpu().numpy(), totals[:, 0], returns, metrics, np.where(cut, DRAW, winner), cut)

    def under_way(self, mask: Tensor) -> Episodes:
        """The episodes in the envs of `mask` [N] as they stand, as draws without metrics."""
        env = mask.nonzero()[:, 0].cpu().numpy()
        totals = self.running.cpu().numpy()[env]
        return Episodes(env, totals[:, 0], self._returns(totals), {}, np.full(len(env), DRAW), np.zeros(len(env), bool))

    def _returns(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {seat.group.name: totals[:, 1 + index] for index, seat in enumerate(self._seats)}

    def _higher_return(self, returns: dict[str, np.ndarray]) -> np.ndarray:
        """The team with the highest return for each agent, or DRAW."""
        teams = [[group for group in self._env.groups if group.team == team] for team in self._env.teams]
        scores = np.stack([sum(returns[g.name] for g in team) / sum(g.agents for g in team) for team in teams])
        alone = (scores == scores.max(0)).sum(0) == 1
        return np.where(alone, np.array(self._env.teams)[scores.argmax(0)], DRAW)
