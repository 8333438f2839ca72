"""Critics that see a whole team. Rows are B = N * A, with a team's A agents side by side.

`present` [B] says who is in the team at that moment. The others are masked out, never padded with NaN.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.config.schema import Network
from surefoot.envs.spaces import ObservationLayout
from surefoot.policy.actions import MASKED
from surefoot.policy.encoders import Observations, make_encoder
from surefoot.policy.layers import linear, mlp

HEADS = 4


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
        self.project = linear(width, 3 * width, gain=1.0)
        self.mix = linear(width, width, gain=0.35)
        self.layers = mlp(width, network.hidden, network.activation)
        self.value = linear([width, *network.hidden][-1] + 1, 1, gain=0.35)
        # Each set as indices into A "seeing" tokens followed by A "doing" ones: first the team's, then each baseline's.
        agent = torch.arange(agents)
        baselines = agent + agents * (agent != agent[:, None])
        self.register_buffer("members", torch.cat([agent[None], baselines]), persistent=False)

    def forward(self, observations: Observations, present: Tensor, actions: Tensor | None) -> Tensor:
        """[N, 1] the team's value; with one-hot `actions` [B, n], [N, 1 + A], followed by each agent's baseline."""
        here = present.view(-1, 1, self.agents)
        features = self.encoder(observations)
        embedded = [self.seeing(features)]
        if actions is not None:
            embedded.append(self.doing(torch.cat([features, actions], 1)))
        tokens = torch.cat([x.unflatten(0, (-1, self.agents)) for x in embedded], 1)
        tokens = functional.layer_norm(tokens, tokens.shape[-1:])
        members = self.members[:1] if actions is None else self.members

        query, key, value = self.project(tokens)[:, members].unflatten(-1, (3, HEADS, -1)).unbind(3)
        scores = torch.einsum("nsahd,nsbhd->nshab", query, key).float() / math.sqrt(tokens.shape[-1])
        weights = torch.where(here[:, :, None, None], scores, MASKED).softmax(-1)
        attended = torch.einsum("nshab,nsbhd->nsahd", weights.to(value.dtype), value).flatten(-2)
        mixed = functional.layer_norm(self.mix(attended) + tokens[:, members], tokens.shape[-1:])

        count = here.sum(-1, keepdim=True)
        pooled = torch.where(here[..., None], mixed, 0.0).sum(2) / count.clamp(min=1)  # An empty team would be 0/0.
        size = (2 * count / self.agents - 1).expand(-1, len(members), 1)
        return self.value(torch.cat([self.layers(pooled), size], -1)).squeeze(-1).float()
