"""Critics of a whole team, and of actions. A team's rows are B = N * A, with its A agents side by side.

`present` [B] says who is in the team at that moment. The others are masked out, never padded with NaN.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.config.schema import Network
from surefoot.envs.spaces import ActionLayout, ObservationLayout
from surefoot.errors import UsageError
from surefoot.policy.actions import MASKED
from surefoot.policy.encoding.conditioning import hidden_layers
from surefoot.policy.encoding.encoders import Observations, make_encoder
from surefoot.policy.layers import linear, mlp
from surefoot.policy.memory import Memory, Recurrence

HEADS = 4
NORM_EPSILON = 1e-5
LARGEST_SMALL_TEAM = 3
"""Up to this size, attention is several times faster as plain products than as thousands of tiny matrix products."""


class CentralCritic(nn.Module):
    """MAPPO's critic (Yu et al. 2022): each agent's value, from its own view and the state or else the team's views."""

    def __init__(self, layout: ObservationLayout, network: Network, agents: int, state_size: int) -> None:
        super().__init__()
        self.agents = agents
        self.encoder = make_encoder(layout, network)
        inputs = self.encoder.size + (state_size or agents * self.encoder.size) + agents
        self.layers = mlp(inputs, network.hidden, network.activation)
        self.value = linear([inputs, *network.hidden][-1], 1, gain=1.0)

    def forward(self, observations: Observations, present: Tensor, state: Tensor | None) -> Tensor:
        """[B]. `state` is [N, S]."""
        here = present.view(-1, self.agents)
        own = self.encoder(observations).unflatten(0, here.shape)
        team = torch.where(here[..., None], own, 0.0).flatten(1) if state is None else state
        shared = torch.cat([team, here], 1)[:, None].expand(-1, self.agents, -1)
        return self.value(self.layers(torch.cat([own, shared], 2))).flatten().float()


class AttentionCritic(nn.Module):
    """MA-POCA's critic (Cohen et al. 2021): one attention network scores a set of agents, of any size.

    The team's value scores what all of them see. Agent i's baseline scores what it sees, with what each of the others
    sees and does.
    """

    members: Tensor

    def __init__(self, layout: ObservationLayout, network: Network, agents: int, action_size: int) -> None:
        super().__init__()
        width = HEADS * math.ceil([64, *network.hidden][-1] / HEADS)
        self.agents = agents
        self.encoder = make_encoder(layout, network)
        self.seeing = mlp(self.encoder.size, [width], network.activation)
        self.doing = mlp(self.encoder.size + action_size, [width], network.activation)
        self.project = nn.ModuleList(linear(width, width, gain=0.6) for _ in ("query", "key", "value"))
        self.mix = linear(width, width, gain=0.35)
        self.layers = mlp(width, network.hidden, network.activation)
        self.value = linear([width, *network.hidden][-1] + 1, 1, gain=0.35)
        # Each set as indices into A "seeing" tokens followed by A "doing" ones: first the team's, then each baseline's.
        agent = torch.arange(agents)
        baselines = agent + agents * (agent != agent[:, None])
        self.register_buffer("members", torch.cat([agent[None], baselines]), persistent=False)

    def forward(self, observations: Observations, present: Tensor, actions: Tensor | None) -> Tensor:
        """[N, 1] the team's value; with one-hot `actions` [B, n], [N, 1 + A], followed by each agent's baseline."""
        here = present.view(-1, self.agents).T
        features = self.encoder(observations).unflatten(0, (-1, self.agents)).transpose(0, 1).contiguous()
        tokens, members = self.seeing(features), self.members[:1]
        if actions is not None:
            taken = actions.unflatten(0, (-1, self.agents)).transpose(0, 1)
            tokens, members = torch.cat([tokens, self.doing(torch.cat([features, taken], 2))]), self.members
        tokens = _layer_norm(tokens)
        count = here.sum(0)[:, None]
        share = here / count.T.clamp(min=1)  # An empty team would be 0/0.
        pooled = _pool(self.mix(self._attend(tokens, members, here)), tokens, members, share)
        size = (2 * count / self.agents - 1).expand(len(members), -1, 1)
        return self.value(torch.cat([self.layers(pooled), size], -1)).squeeze(-1).T.float()

    def _attend(self, tokens: Tensor, members: Tensor, here: Tensor) -> Tensor:
        """[S, A, N, H]: self-attention within each of S sets of the `tokens` [K, N, H], to those `here` [A, N]."""
        query, key, value = (_gather(project(tokens), members).unflatten(-1, (HEADS, -1)) for project in self.project)
        scale = 1 / math.sqrt(tokens.shape[-1])  # As in ML-Agents: by the whole width, not by a head's.
        if self.agents <= LARGEST_SMALL_TEAM:
            scores = (query[:, :, None] * key[:, None]).sum(-1).float() * scale
            weights = torch.where(here[..., None], scores, MASKED).softmax(2).to(value.dtype)
            return (weights[..., None] * value[:, None]).sum(2).flatten(-2)
        scores = torch.einsum("sanhd,sbnhd->sabnh", query, key).float() * scale
        weights = torch.where(here[..., None], scores, MASKED).softmax(2).to(value.dtype)
        return torch.einsum("sabnh,sbnhd->sanhd", weights, value).flatten(-2)


def _layer_norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)


def _pool(mixed: Tensor, tokens: Tensor, members: Tensor, share: Tensor) -> Tensor:
    """[S, N, H] the mean of each set's members, after the residual connection and its norm."""
    return (_layer_norm(mixed + _gather(tokens, members)) * share[..., None]).sum(1)


def _gather(tokens: Tensor, members: Tensor) -> Tensor:
    return tokens.index_select(0, members.flatten()).unflatten(0, members.shape)


class TwinCritic(nn.Module):
    """Two estimates of an action's value, on one encoder (Fujimoto et al. 2018).

    The real numbers of an action are inputs. Each option and each bit has an output, which is added to the first
    output where it is taken. So the expected value over all choices and bits takes one pass.
    """

    def __init__(self, layout: ObservationLayout, network: Network, actions: ActionLayout) -> None:
        super().__init__()
        self.encoder = make_encoder(layout, network)
        self._parts = [actions.mask_size, actions.reals]
        self.memory = None
        if network.memory:
            self.embed = mlp(self.encoder.size, [network.memory_size], network.activation)
            self.memory = Memory(network.memory, network.memory_size, network.memory_size)
        inputs = self.encoder.size + (self.memory.size if self.memory else 0) + actions.reals
        width = [inputs, *network.hidden][-1]
        self.twins = nn.ModuleList(
            hidden_layers(inputs, self.encoder.goal_size, network).append(linear(width, 1 + actions.mask_size, 0.1))
            for _ in range(2)
        )

    def features(self, observations: Observations, recurrence: Recurrence | None = None) -> Tensor:
        """The encoder's, followed by those of its memory if it has one."""
        features = self.encoder(observations)
        if self.memory is None:
            return features
        if recurrence is None or recurrence.acting is None:
            raise UsageError("SAC's critics have a memory only while they learn, so this policy gives no values.")
        return torch.cat([features, self.memory(self.embed(features), recurrence)[0]], 1)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """[2, B] from its `features`. `action` is one-hot, or has probabilities in the place of its ones."""
        taken, reals = action.split(self._parts, 1)
        inputs = torch.cat([features, reals], 1)
        outputs = torch.stack([twin(inputs) for twin in self.twins]).float()
        return outputs[..., 0] + (outputs[..., 1:] * taken).sum(-1)
