"""Which policies a run has, and how they are built and loaded."""

import functools
from typing import Any, Literal

import torch

from surefoot import tasks
from surefoot.config import layers
from surefoot.config.fields import validate
from surefoot.config.schema import Config, PolicySettings
from surefoot.envs.batch import BatchEnv, Group
from surefoot.envs.spaces import ActionLayout, ObservationLayout
from surefoot.errors import UsageError, did_you_mean
from surefoot.policy.agent import Agent
from surefoot.policy.network import Blueprint, Policy
from surefoot.runs.checkpoints import Checkpoint, find_checkpoint
from surefoot.training.seats import Lineup, Player

_CRITICS: dict[str, Literal["central", "attention"]] = {"mappo": "central", "poca": "attention"}


def settings_of(config: Config, policy: str) -> PolicySettings:
    return config.policies.get(policy) or PolicySettings()


def _blueprint(env: BatchEnv, group: Group, config: Config) -> Blueprint:
    critic = _CRITICS.get(config.algorithm.name)
    state_size = env.state.shape[1] if critic == "central" and env.state is not None else 0
    together = (critic, group.agents, state_size) if critic else ()
    return Blueprint(group.observation_space, group.action_space, config.network, group.masked, *together)


def build_policies(env: BatchEnv, config: Config) -> dict[str, Policy]:
    """A new network for each policy that has one."""
    blueprints: dict[str, Blueprint] = {}
    for group in env.groups:
        blueprint = _blueprint(env, group, config)
        if blueprints.setdefault(group.policy, blueprint) != blueprint:
            raise UsageError(f"The groups that share the policy {group.policy} differ in their spaces or their size.")
    for name in config.policies.keys() - blueprints.keys():
        raise UsageError(
            f"policies.{name}: there is no such policy.{did_you_mean(name, blueprints)} "
            f"This env has: {', '.join(blueprints)}."
        )
    networks = (name for name in blueprints if settings_of(config, name).player == "network")
    return {name: Policy(blueprints[name], config.device) for name in networks}


def initialise(policies: dict[str, Policy], config: Config, resumed: Checkpoint | None) -> None:
    """Take the weights and normalisers from the checkpoint that is resumed, or else from `init_from`."""
    for name, policy in policies.items():
        own = settings_of(config, name).init_from
        if resumed:
            copy_weights(policy, resumed, name)
        elif path := own or config.init_from:
            key = f"policies.{name}.init_from" if own else "init_from"
            try:
                checkpoint = find_checkpoint(path)
                copy_weights(policy, checkpoint, stored_name(checkpoint, name))
            except UsageError as error:
                raise UsageError(f"{key}={path}: {error}") from None


def copy_weights(policy: torch.nn.Module, checkpoint: Checkpoint, name: str) -> None:
    weights, ours = checkpoint.weights(name), policy.state_dict()
    for key in [*ours, *weights]:
        there, here = (list(found[key].shape) if key in found else "absent" for found in (weights, ours))
        if there != here:
            raise UsageError(
                f"The stored network does not fit: {key} is {there} there and {here} here. "
                "The `network` settings, the critic and the env's spaces must be the same."
            )
    policy.load_state_dict(weights)


def pick(wanted: str, names: list[str], flag: str) -> str:
    """The name that `wanted` spells or begins, so that `runner` finds `runners`."""
    matches = [wanted] if wanted in names else [name for name in names if name.startswith(wanted)]
    if len(matches) != 1:
        raise UsageError(f"{flag} {wanted}: should be one of {', '.join(names)}.")
    return matches[0]


def stored_name(checkpoint: Checkpoint, policy: str) -> str:
    """The checkpoint's policy of that name; or its only one, if it comes from an env that has no other."""
    stored = list(checkpoint.record["policies"])
    if policy not in stored and set(checkpoint.record["groups"].values()) != set(stored[:1]):
        raise UsageError(f"{checkpoint.path} has no network for {policy}, only for {', '.join(stored)}.")
    return policy if policy in stored else stored[0]


def main_group(checkpoint: Checkpoint, wanted: str | None) -> str:
    """The group that `--as` names, by default the one whose return the run reported."""
    return pick(wanted, list(checkpoint.record["groups"]), "--as") if wanted else checkpoint.record["main_group"]


def load_policy(checkpoint: Checkpoint, name: str, device: str = "cpu", plays: Group | None = None) -> Policy:
    """A stored policy, checked against the group that it is to play."""
    name = stored_name(checkpoint, name)
    blueprint = Blueprint.from_json(checkpoint.record["policies"][name])
    if plays is not None:
        observations, actions = ObservationLayout(blueprint.observation_space), ActionLayout(blueprint.action_space)
        shapes = [(layout.choices, layout.bits, layout.reals) for layout in (actions, plays.action_layout)]
        if observations.arrays != plays.observation_layout.arrays or shapes[0] != shapes[1]:
            raise UsageError(
                f"The policy in {checkpoint.path} has other spaces than {plays.name}: it maps "
                f"{blueprint.observation_space} to {blueprint.action_space}, but this env needs "
                f"{plays.observation_space} to {plays.action_space}."
            )
    policy = Policy(blueprint, device)
    copy_weights(policy, checkpoint, name)
    return policy


def load_lineup(checkpoint: Checkpoint, env: BatchEnv, config: Config) -> Lineup:
    lineup = {}
    for group in env.groups:
        player = settings_of(config, group.policy).player
        lineup[group.name] = Player(
            load_policy(checkpoint, group.policy, config.device, group) if player == "network" else player
        )
    return lineup


def load_agent(checkpoint: Checkpoint, group: str | None, device: str) -> Agent:
    policy = load_policy(checkpoint, checkpoint.record["groups"][main_group(checkpoint, group)], device)
    return Agent(policy, functools.partial(_conversations, checkpoint.record["state"]["env"]))


def _conversations(stored: dict[str, Any], /, **options: Any) -> Any:
    """`stored` holds the `source` and `env` of the run."""
    kind = tasks.env_class(stored["source"]) if stored["source"] in tasks.presets() else None
    if kind is None or not hasattr(kind, "conversations"):
        raise UsageError(f"{stored['source']} has no conversations. Give act() an observation.")
    return kind.conversations(validate(kind.Options, stored["env"] | layers.layer(options), "env."))
