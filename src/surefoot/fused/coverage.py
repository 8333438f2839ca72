"""Decides where compiled kernels take the place of torch."""

from typing import NamedTuple

from surefoot.config.schema import Config
from surefoot.envs.spaces import VECTOR
from surefoot.fused.matrices import NARROW
from surefoot.fused.mlp import ACTIVATIONS, MAX_PADDED_WEIGHTS
from surefoot.policy.critics import HEADS, AttentionCritic
from surefoot.policy.network import Policy

SHORT_RUN = 10_000
"""Steps. torch is through so many before the kernels for PPO have been compiled."""


class Fusion(NamedTuple):
    sampling: bool
    updates: bool
    """Of the plain loss. The losses of imitation always use autograd."""
    leaves_torch_idle: bool


def _is_worth_compiling(config: Config) -> bool:
    """It goes by the settings and not by what is in the cache, so that a run gives the same result every time."""
    return config.fused and (config.steps is None or max(config.steps, config.schedule_steps or 0) > SHORT_RUN)


def fusion(policy: Policy, config: Config) -> Fusion:
    sampling = _is_worth_compiling(config) and policy.spec.head == "plain" and _is_plain(policy)
    updates = sampling and config.precision == "float32" and not config.algorithm.loss
    has_fused_critic = policy.spec.critic == "local" or fuses_attention(policy)
    return Fusion(sampling, updates, leaves_torch_idle=updates and has_fused_critic)


def fuses_q_learning(policy: Policy, config: Config) -> bool:
    """Whether the gradients of SAC, TD3 or DQN come from `fused/columns.py`."""
    return config.fused and config.precision == "float32" and _is_plain(policy) and not policy.actions.layout.bits


def fuses_memory(policy: Policy, config: Config) -> bool:
    is_float32_on_cpu = config.precision == "float32" and policy.head.weight.is_cpu
    return _is_worth_compiling(config) and is_float32_on_cpu and bool(policy.memory_size)


def fuses_attention(policy: Policy) -> bool:
    """Whether POCA's critic is compiled wherever its actor is. Each head must be whole vectors wide."""
    critic = policy.critic
    return isinstance(critic, AttentionCritic) and critic.mix.in_features % (HEADS * NARROW) == 0


def _is_plain(policy: Policy) -> bool:
    """Whether the actor is a plain MLP on a CPU."""
    network, layout = policy.spec.network, policy.observation_layout
    has_parts = network.scans or network.entities or network.boards or network.goals
    plain = not (network.memory or network.encoder or has_parts) and set(layout.arrays) == {VECTOR}
    widest = max([layout.size, *network.hidden]) * max([policy.actions.inputs, *network.hidden])
    small = 2 * (len(network.hidden) + 1) * widest <= MAX_PADDED_WEIGHTS
    return plain and small and network.activation in ACTIVATIONS and policy.head.weight.is_cpu
