"""`policy.critics.AttentionCritic` and its loss, forward and backward, on a tile of teams that stays in the cache.

Each team has A agents, 2 A tokens (what each agent sees, then what each does), and 1 + A sets of A members.
"""

import math
from typing import NamedTuple

import numpy as np

from surefoot.algorithms.poca import BASELINE_WEIGHT
from surefoot.fused import attention
from surefoot.fused.attention import Sets, add_row, blend, clear, compare, normalise, normalise_back
from surefoot.fused.compiling import entry, inlined, kernel, lesser, share_out
from surefoot.fused.lanes import store
from surefoot.fused.learning import Loss
from surefoot.fused.matrices import NARROW, aligned_zeros, finish, load, padded
from surefoot.fused.mlp import Mlp, Tile, Wiring, backward, forward, gate_of, make_tile, multiply_adds, pack, unpack
from surefoot.policy.actions import MASKED
from surefoot.policy.critics import HEADS, AttentionCritic
from surefoot.policy.network import Policy

MEMBER_ROWS = 144
OBSERVED, SEEING, DOING, QUERY, KEY, VALUE, MIXED = range(7)
"""Indices in a tile. The outputs of the hidden layers and the score follow."""
WITH_ACTION, TOKENS, ATTENDED, POOLED = range(-4, 0)
"""The tile's last, which are no layer's outputs."""


class Teams(NamedTuple):
    """Contiguous, and [B, ...], with a team's agents side by side."""

    observation: np.ndarray  # Normalised.
    taken: np.ndarray  # The action, one-hot.
    present: np.ndarray
    value: np.ndarray  # The old estimates while learning; otherwise the results.
    baseline: np.ndarray
    returns: np.ndarray = np.zeros(0, np.float32)  # Only while learning.
    valid: np.ndarray = np.zeros(0, bool)


class Work(NamedTuple):
    """One thread's working memory."""

    tile: Tile
    sets: Sets
    share: np.ndarray  # [teams, A] of each agent in its set's mean
    token_factors: np.ndarray  # Of the layer norms.
    member_factors: np.ndarray
    gradient: np.ndarray  # Like `Mlp.forward`.


@inlined
def _token_source(token: int, agents: int) -> tuple[int, int]:
    """The index in the tile and the row of what is normalised into that token."""
    team, own = divmod(token, 2 * agents)
    return (SEEING, team * agents + own) if own < agents else (DOING, team * agents + own - agents)


@inlined
def _gather(work: Work, s: Teams, picked: np.ndarray) -> None:
    values, agents, seen = work.tile.values, work.share.shape[1], s.observation.shape[1]
    for team in range(len(picked)):
        first, count = picked[team] * agents, 0
        for a in range(agents):
            count += s.present[first + a]
        for a in range(agents):
            work.share[team, a] = 1 / count if s.present[first + a] else 0
            observation, taken = s.observation[first + a], s.taken[first + a]
            alone, joined = values[OBSERVED, team * agents + a], values[WITH_ACTION, team * agents + a]
            for j in range(seen):
                alone[j] = joined[j] = observation[j]
            for j in range(len(taken)):
                joined[seen + j] = taken[j]


@kernel
def _forward(mlp: Mlp, work: Work, teams: int) -> None:
    values, sets, share, last = work.tile.values, work.sets, work.share, len(mlp.layers)
    agents, width = share.shape[1], sets.width
    tokens, pools, members = teams * 2 * agents, teams * (1 + agents), teams * (1 + agents) * agents
    forward(mlp, work.tile, teams * agents, OBSERVED, DOING)
    for token in range(tokens):
        source, row = _token_source(token, agents)
        work.token_factors[token] = normalise(values[TOKENS], token, values[source], row, width)

    forward(mlp, work.tile, tokens, DOING, VALUE)
    compare(sets.weights, values[QUERY], sets.token, values[KEY], sets, members)
    per_team = (1 + agents) * agents * HEADS
    for team in range(teams):
        for b in range(agents):
            for column in range(team * per_team, (team + 1) * per_team if share[team, b] == 0 else 0):
                sets.weights[b, column] = MASKED
    attention.softmax(sets, members)
    clear(values[ATTENDED], members, width)
    blend(values[ATTENDED], sets.member, sets.weights, values[VALUE], sets, members, False)

    forward(mlp, work.tile, members, VALUE, MIXED)
    clear(values[POOLED], pools, width)
    for pool in range(pools):
        for a in range(agents):
            row = pool * agents + a
            add_row(values[MIXED], row, 1, values[TOKENS], sets.token[row], width)
            work.member_factors[row] = normalise(values[MIXED], row, values[MIXED], row, width)
            add_row(values[POOLED], pool, share[pool // (1 + agents), a], values[MIXED], row, width)

    forward(mlp, work.tile, pools, MIXED, last - 1)
    scorer = mlp.layers[last - 1]
    for pool in range(pools):  # The last input tells how full the team is.
        count = 0
        for a in range(agents):
            count += share[pool // (1 + agents), a] > 0
        values[scorer.source, pool, scorer.inputs - 1] = 2 * count / agents - 1
    forward(mlp, work.tile, pools, last - 1, last)


@kernel
def _backward(mlp: Mlp, work: Work, teams: int) -> None:
    tile, sets, gradient = work.tile, work.sets, work.gradient
    values, deltas, agents, width = tile.values, tile.deltas, work.share.shape[1], sets.width
    tokens, pools, members = teams * 2 * agents, teams * (1 + agents), teams * (1 + agents) * agents
    backward(mlp, tile, pools, MIXED, len(mlp.layers), gradient)
    for pool in range(pools):
        for a in range(agents):
            row = pool * agents + a
            mean, overlap = normalise_back(deltas[POOLED], pool, values[MIXED], row, width)
            factor = work.share[pool // (1 + agents), a] * work.member_factors[row]
            for j in range(0, width, NARROW):
                by_row = load(deltas[POOLED], pool, j) - mean - overlap * load(values[MIXED], row, j)
                store(deltas[MIXED], row, j, by_row * factor)

    backward(mlp, tile, members, VALUE, MIXED, gradient)
    for index in range(QUERY, MIXED):
        clear(deltas[index], tokens, width)
    compare(sets.by_weights, deltas[ATTENDED], sets.member, values[VALUE], sets, members)
    attention.softmax_back(sets, members)
    blend(deltas[ATTENDED], sets.member, sets.weights, deltas[VALUE], sets, members, True)
    blend(deltas[QUERY], sets.token, sets.by_weights, values[KEY], sets, members, False)
    blend(values[QUERY], sets.token, sets.by_weights, deltas[KEY], sets, members, True)

    backward(mlp, tile, tokens, DOING, VALUE, gradient)
    for row in range(members):  # The residual connection.
        add_row(deltas[TOKENS], sets.token[row], 1, deltas[MIXED], row, width)
    for token in range(tokens):
        source, row = _token_source(token, agents)
        then, gate = gate_of(mlp, tile, source)
        mean, overlap = normalise_back(deltas[TOKENS], token, values[TOKENS], token, width)
        for j in range(0, width, NARROW):
            by_token = load(deltas[TOKENS], token, j) - mean - overlap * load(values[TOKENS], token, j)
            finish(deltas[source], row, j, by_token * work.token_factors[token], then, gate, False)
    backward(mlp, tile, teams * agents, OBSERVED, DOING, gradient)


@inlined
def _value_error(score: float, old: float, returns: float, loss: Loss) -> tuple[float, float]:
    """The error whose square `algorithms.losses.value_error` is, and half the derivative of that square."""
    error, moved = score - returns, score - old
    held = old + math.copysign(loss.clip_range, moved) - returns
    is_held = loss.clip_value and abs(moved) > loss.clip_range and abs(held) > abs(error)
    return (held, 0.0) if is_held else (error, error)


@inlined
def _loss(scores: np.ndarray, by_scores: np.ndarray, s: Teams, i: int, own: int, weight: float, loss: Loss) -> float:
    """Of row `i`, whose team's value is the first of `scores`, and its baseline number `own`. Adds to `by_scores`."""
    error, slope = _value_error(scores[0], s.value[i], s.returns[i], loss)
    other_error, other_slope = _value_error(scores[own], s.baseline[i], s.returns[i], loss)
    by_scores[0] += 2 * loss.value_coef * weight * slope
    by_scores[own] = 2 * loss.value_coef * weight * BASELINE_WEIGHT * other_slope
    return weight * (error * error + BASELINE_WEIGHT * other_error * other_error)


@entry
def _run(mlp: Mlp, work: Work, s: Teams, picked: np.ndarray, weight: float, loss: Loss) -> float:
    """With `s.returns`, add to the gradient and give the loss. Otherwise write the estimates and give their sum."""
    (most, agents), last, summed = work.share.shape, len(mlp.layers), 0.0
    for first in range(0, len(picked), most):
        teams = lesser(most, len(picked) - first)
        _gather(work, s, picked[first : first + teams])
        _forward(mlp, work, teams)
        for team in range(teams):
            start = team * (1 + agents)
            scores, by_scores = work.tile.values[last, start:, 0], work.tile.deltas[last, start:, 0]
            by_scores[0] = 0
            for a in range(agents):
                i = picked[first + team] * agents + a
                if len(s.returns):
                    summed += _loss(scores, by_scores, s, i, 1 + a, weight * s.valid[i], loss)
                else:
                    s.value[i], s.baseline[i] = scores[0], scores[1 + a]
                    summed += scores[0] + scores[1 + a]
        if len(s.returns):
            _backward(mlp, work, teams)
    return summed


def _wire(policy: Policy, critic: AttentionCritic) -> Mlp:
    wiring, end = Wiring(policy), MIXED + len(policy.spec.network.hidden) + 2 - WITH_ACTION
    wiring.add_hidden(OBSERVED, critic.seeing)
    wiring.add_hidden(end + WITH_ACTION, critic.doing)
    for project in critic.project.children():
        wiring.add(end + TOKENS, project)
    wiring.add(end + ATTENDED, critic.mix)
    wiring.add(wiring.add_hidden(end + POOLED, critic.layers), critic.value)
    return wiring.mlp(data=(OBSERVED, end + WITH_ACTION))


def _make_work(mlp: Mlp, critic: AttentionCritic) -> Work:
    agents, members = critic.agents, critic.members.numpy()
    teams = max(1, MEMBER_ROWS // members.size)
    sets = (2 * agents * np.arange(teams)[:, None, None] + members).reshape(-1, agents)
    weights = padded(2, agents, sets.size * HEADS)
    tables = np.arange(sets.size), sets.ravel(), sets.repeat(agents, 0)
    return Work(
        tile=make_tile(mlp, sets.size),
        sets=Sets(critic.mix.in_features, *tables, weights[0], weights[1]),
        share=np.zeros((teams, agents), np.float32),
        token_factors=np.zeros(2 * agents * teams, np.float32),
        member_factors=np.zeros(sets.size, np.float32),
        gradient=aligned_zeros(mlp.forward.shape),
    )


class FusedPoca:
    """The critic of a policy that `fuses_attention`. Weights and gradients are flat, and those of the whole policy."""

    def __init__(self, policy: Policy, threads: int) -> None:
        assert isinstance(policy.critic, AttentionCritic)
        self._mlp, self._agents = _wire(policy, policy.critic), policy.spec.agents
        self._work = [_make_work(self._mlp, policy.critic) for _ in range(threads)]
        self._cost = 2 * self._agents * multiply_adds(self._mlp)
        rows, numbers = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
        self.estimate(Teams(rows, rows, np.zeros(0, bool), numbers, numbers))  # Compiles.

    def load(self, weights: np.ndarray) -> None:
        pack(self._mlp, weights)

    def estimate(self, teams: Teams) -> bool:
        """Fill in the values and the baselines. False if one was invalid."""
        everyone, no_loss = np.arange(len(teams.present) // self._agents), Loss(False, False, 0.0, 0.0, 0.0)

        def work(thread: int, start: int, stop: int) -> float:
            return _run(self._mlp, self._work[thread], teams, everyone[start:stop], 0.0, no_loss)

        return math.isfinite(sum(share_out(work, len(everyone), self._cost, len(self._work))))

    @np.errstate(all="ignore")  # A bad number is for the guard to report.
    def differentiate(self, teams: Teams, picked: np.ndarray, loss: Loss, gradient: np.ndarray) -> float:
        """Write the critic's part of the gradient for the valid rows of the `picked` teams, and give the value loss."""
        weight = 1 / max(1, int(np.count_nonzero(teams.valid.reshape(-1, self._agents)[picked])))

        def work(thread: int, start: int, stop: int) -> float:
            self._work[thread].gradient.fill(0)
            return _run(self._mlp, self._work[thread], teams, picked[start:stop], weight, loss)

        parts, total = share_out(work, len(picked), 3 * self._cost, len(self._work)), self._work[0].gradient
        for other in self._work[1 : len(parts)]:
            total += other.gradient
        unpack(self._mlp, total, gradient)
        return sum(parts)
