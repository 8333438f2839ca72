"""Turns the steps of each rollout into finished episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from surefoot.envs.batch import DRAW, BatchEnv
from surefoot.policy.normalisers import wide_float
from surefoot.rollouts.buffers import GroupBuffers, Tape
from surefoot.rollouts.levels import Course

_COLUMNS = ("env", "length", "winner", "cut", "outlying", "number")
SUCCESS_METRICS = ("success", "is_success", "spl")
"""Left out for cut episodes, these would rise with every failure that ends in a fault."""


@dataclass
class Episodes:
    """One entry for each episode, in the order in which they ended."""

    env: np.ndarray
    length: np.ndarray
    returns: dict[str, np.ndarray]
    """By group: the rewards of all its agents, and its team reward once. NaN means that the episode has no score."""
    metrics: dict[str, np.ndarray]
    winner: np.ndarray
    cut: np.ndarray
    """Ended by the guard. Such an episode has no winner and no metrics, except that it is no success."""
    outlying: np.ndarray
    """Whole, but with a reward or a return far beyond all others. It is scored as if it had been cut."""
    number: np.ndarray
    """As in `Course.episode`."""
    team_returns: dict[str, np.ndarray] = field(default_factory=dict)
    """Of the groups that have a team reward: its part of their `returns`."""

    @property
    def faulty(self) -> np.ndarray:
        return self.cut | self.outlying

    def __len__(self) -> int:
        return len(self.env)

    def take(self, kept: np.ndarray) -> "Episodes":
        return Episodes(
            returns={group: values[kept] for group, values in self.returns.items()},
            metrics={name: values[kept] for name, values in self.metrics.items()},
            team_returns={group: values[kept] for group, values in self.team_returns.items()},
            **{key: getattr(self, key)[kept] for key in _COLUMNS},
        )

    @classmethod
    def join(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """Those of several rollouts or ranks. `env` counts within a rank. A metric that a part lacks is NaN."""
        names = dict.fromkeys(name for part in parts for name in part.metrics)
        return cls(
            returns={group: np.concatenate([part.returns[group] for part in parts]) for group in parts[0].returns},
            metrics={n: np.concatenate([p.metrics.get(n, np.full(len(p), np.nan)) for p in parts]) for n in names},
            team_returns={g: np.concatenate([p.team_returns[g] for p in parts]) for g in parts[0].team_returns},
            **{key: np.concatenate([getattr(p, key) for p in parts]) for key in _COLUMNS},
        )


class EpisodeLog:
    """Records how each step left each env, [T, N], on the device, and adds it all up once for each rollout."""

    def __init__(self, env: BatchEnv, all_buffers: list[GroupBuffers], steps: int, device: torch.device) -> None:
        self._env, self._all_buffers = env, all_buffers
        self.terminated = torch.zeros(steps, env.num_envs, dtype=torch.bool, device=device)
        self.truncated = torch.zeros_like(self.terminated)
        self.failed = torch.zeros_like(self.terminated)
        self._winner = torch.zeros_like(self.terminated, dtype=torch.int64)
        self._metrics: dict[str, Tensor] = {}
        self._tape = Tape(
            (self.terminated, env.terminated), (self.truncated, env.truncated), (self._winner, env.winner)
        )
        self._score = np.full(self.terminated.shape, np.nan)
        self.earlier_lives = np.zeros(env.num_envs)
        """[N] steps of the episodes under way that lie before an ending without a score."""
        self.running = torch.zeros(env.num_envs, 1 + len(all_buffers), dtype=wide_float(device), device=device)
        """[N, 1 + groups] the length and the returns of the episodes under way."""
        self._teams = [buffers for buffers in all_buffers if buffers.group.team_rewarded]
        self.team_running = self.running.new_zeros(env.num_envs, len(self._teams))
        """[N, groups that have a team reward] its part of those returns."""
        self.finished = torch.zeros(env.num_envs, dtype=torch.int64, device=device)
        self.clock = 0
        """Steps of each env so far, with those of the latest rollout."""
        self._earlier = self.finished.clone()

    def open_rollout(self) -> None:
        self._earlier.copy_(self.finished)
        self.team_running.masked_fill_(self.running[:, :1] == 0, 0)  # Such an episode may have been started anew.
        self.clock += len(self.failed)

    def record(self, t: int) -> None:
        for name, array in self._env.metrics.items():
            if name not in self._metrics:
                self._metrics[name] = torch.full_like(self.terminated, torch.nan, dtype=torch.float32)
            if isinstance(array, np.ndarray) and self.terminated.is_cpu:  # In a third of torch's time.
                self._metrics[name].numpy()[t] = array
            else:
                self._metrics[name][t] = torch.as_tensor(array)
        self._tape.record(t)
        if self._env.score is not None:
            self._score[t] = self._env.score

    def ended(self, t: int | slice) -> Tensor:
        return self.terminated[t] | self.truncated[t] | self.failed[t]

    def stepped(self, t: slice = slice(None)) -> Tensor:
        """[T, N] false where no agent acted, as when an env spends a step on its reset."""
        return torch.stack([buffers.outcomes.acting[:-1][t].any(-1) for buffers in self._all_buffers]).any(0)

    def position(self, t: int, env: int) -> tuple[int, int]:
        """Which of the env's episodes step `t` belongs to, and which step of it that is, both from 1."""
        ends = self.ended(slice(t))[:, env].nonzero().flatten().tolist()
        before = 0 if ends else int(self.running[env, 0])
        steps = int(self.stepped(slice(ends[-1] + 1 if ends else 0, t + 1))[:, env].sum())
        return int(self.finished[env]) + len(ends) + 1, before + steps

    def course(self) -> Course:
        """Of the latest rollout."""
        ended, failed = self.ended(slice(None)).cpu().numpy(), self.failed.cpu().numpy()
        number = self._earlier.cpu().numpy() + ended.cumsum(0) - ended
        episode = number * self._env.num_envs + np.arange(self._env.num_envs)
        return Course(episode, ended, np.isin(episode, episode[failed]), self.clock - len(ended))

    def _totals(self, ended: Tensor, t: Tensor, env: Tensor, unscored: Tensor | None) -> np.ndarray:
        """[episodes, columns of `running` and of `team_running`] of those that end at these places."""
        wide = self.running.dtype
        earned = [
            buffers.outcomes.reward.sum(-1, dtype=wide) + buffers.outcomes.team_reward for buffers in self._all_buffers
        ]
        earned += [buffers.outcomes.team_reward.to(wide) for buffers in self._teams]
        gains = torch.stack([self.stepped().to(wide), *earned], -1)
        if unscored is not None:
            gains[unscored, 1:] = 0
        # Each episode is summed apart. In a difference of running sums, one huge reward would drown all later ones.
        so_far = ended.cumsum(0)
        number = so_far - ended.long()
        sums = torch.cat([torch.cat([self.running, self.team_running], 1)[None], torch.zeros_like(gains)])
        sums.scatter_add_(0, number[..., None].expand_as(gains), gains)
        under_way = sums[so_far[-1], torch.arange(len(self.running), device=ended.device)]
        self.running.copy_(under_way[:, : self.running.shape[1]])
        self.team_running.copy_(under_way[:, self.running.shape[1] :])
        self.finished += so_far[-1]
        return sums[number[t, env], env].cpu().numpy()

    def close_rollout(self, unscored: Tensor | None = None) -> Episodes:
        """The rewards of the steps that are `unscored` [T, N] count toward no return."""
        ended = self.ended(slice(None))
        t, env = ended.nonzero().unbind(1)
        number = (self.finished + ended.cumsum(0) - 1)[t, env] * self._env.num_envs + env
        totals = self._totals(ended, t, env, unscored)
        cut = self.failed[t, env].cpu().numpy()
        returns = self._returns(totals)
        for buffers in self._all_buffers if self._env.one_group_at_a_time else ():
            played = (buffers.outcomes.terminated | buffers.outcomes.truncated)[t, env].any(-1)
            returns[buffers.group.name][~played.cpu().numpy()] = np.nan
        metrics = {
            name: np.where(cut, 0.0 if name in SUCCESS_METRICS else np.nan, log[t, env].cpu().numpy())
            for name, log in self._metrics.items()
        }
        winner = self._higher_return(returns) if self._env.winner is None else self._winner[t, env].cpu().numpy()
        episodes = Episodes(
            env=env.cpu().numpy(),
            length=totals[:, 0],
            returns=returns,
            metrics=metrics,
            winner=np.where(cut, DRAW, winner),
            cut=cut,
            outlying=np.zeros_like(cut),
            number=number.cpu().numpy(),
            team_returns=self._team_returns(totals[:, self.running.shape[1] :]),
        )
        if self._env.score is None:
            return episodes
        return self._in_own_reward(episodes, self._score[t.cpu().numpy(), episodes.env])

    def _in_own_reward(self, episodes: Episodes, scores: np.ndarray) -> Episodes:
        """With the env's `score` as the first group's return. An ending that has none is part of a longer episode."""
        whole = episodes.cut | ~np.isnan(scores)
        for index, env in enumerate(episodes.env):
            episodes.length[index] += self.earlier_lives[env]
            self.earlier_lives[env] = 0 if whole[index] else episodes.length[index]
        episodes.returns[self._all_buffers[0].group.name] = np.where(episodes.cut, np.nan, scores)
        return episodes.take(whole)

    def lengths(self) -> np.ndarray:
        """[N] of the episodes under way."""
        return self.running[:, 0].cpu().numpy() + self.earlier_lives

    def under_way(self, mask: np.ndarray) -> Episodes:
        """The episodes in the envs of `mask` [N] as they stand, as draws without metrics."""
        env = np.flatnonzero(mask)
        returns = self._returns(self.running.cpu().numpy()[env])
        return Episodes(
            env=env,
            length=self.lengths()[env],
            returns=returns,
            metrics={},
            winner=np.full(len(env), DRAW),
            cut=np.zeros(len(env), bool),
            outlying=np.zeros(len(env), bool),
            number=self.finished.cpu().numpy()[env] * len(mask) + env,
            team_returns=self._team_returns(self.team_running.cpu().numpy()[env]),
        )

    def _returns(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {buffers.group.name: totals[:, 1 + index] for index, buffers in enumerate(self._all_buffers)}

    def _team_returns(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {buffers.group.name: totals[:, index] for index, buffers in enumerate(self._teams)}

    def _higher_return(self, returns: dict[str, np.ndarray]) -> np.ndarray:
        """The team with the highest return for each agent, or DRAW."""
        teams = [[group for group in self._env.groups if group.team == team] for team in self._env.teams]
        scores = np.stack([sum(returns[g.name] for g in team) / sum(g.agents for g in team) for team in teams])
        alone = (scores == scores.max(0)).sum(0) == 1
        return np.where(alone, np.array(self._env.teams)[scores.argmax(0)], DRAW)
