"""Which policies a run has, and how they are built and loaded."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from surefoot import tasks
from surefoot.config import layers
from surefoot.config.fields import validate
from surefoot.config.options import as_json, for_env
from surefoot.config.schema import Algorithm, Config, Network, PolicySettings
from surefoot.config.text import read_yaml
from surefoot.envs.batch import BatchEnv, Group
from surefoot.envs.checks.intake import AdaptedGroup
from surefoot.envs.perception import Perception
from surefoot.errors import UsageError, did_you_mean
from surefoot.policy import fit
from surefoot.policy.agent import Agent, Scaling
from surefoot.policy.encoding.parts import settled
from surefoot.policy.lost_statistics import estimate_statistics
from surefoot.policy.network import SIZE_SETTINGS, TEAM_CRITICS, Design, Policy, PolicySpec
from surefoot.policy.size import COPIES_TO_TRAIN, require_room
from surefoot.rollouts.buffers import Actor, PolicyMap
from surefoot.runs.checkpoints import Checkpoint, find_checkpoint
from surefoot.runs.folder import CONFIG
from surefoot.runs.opening import run_of
from surefoot.runtime.ranks import ALONE, Ranks


def settings_of(config: Config, policy: str) -> PolicySettings:
    return config.policies.get(policy) or PolicySettings()


def _spec(env: BatchEnv, group: Group, config: Config, design: Design, stored: Network | None = None) -> PolicySpec:
    network = settled(config.of_policy(group.policy).network, group.observation_space, stored)
    state_size = env.state.shape[1] if design.critic == "central" and env.state is not None else 0
    standardised = _is_standardised(group)
    return PolicySpec(
        group.observation_space,
        group.action_space,
        network.model_copy(update={"normalize_observations": True}) if standardised else network,
        masked=group.masked,
        critic=design.critic,
        head=design.head,
        agents=group.agents if design.critic in TEAM_CRITICS else 1,
        state_size=state_size,
        forces_bits=group.forces_bits,
        standardised=standardised,
    )


def _is_standardised(group: Group) -> bool:
    return isinstance(group, AdaptedGroup) and group.standardised


@contextlib.contextmanager
def _origin(config: Config, policy: str, resumed: Checkpoint | None) -> Iterator[tuple[Checkpoint, str] | None]:
    """The checkpoint that a policy's first weights come from, if any, and its name there."""
    own = settings_of(config, policy).init_from
    if resumed or not (path := own or config.init_from):
        yield (resumed, policy) if resumed else None
        return
    try:
        checkpoint = find_checkpoint(path)
        yield checkpoint, stored_name(checkpoint, policy)
    except UsageError as error:
        raise UsageError(f"{f'policies.{policy}.' if own else ''}init_from={path}: {error}") from None


def _stored_spec(checkpoint: Checkpoint, name: str) -> PolicySpec:
    if name not in checkpoint.record["policies"]:
        raise UsageError(f"{checkpoint.path} has no network for {name}.")
    return PolicySpec.from_json(checkpoint.record["policies"][name])


def _plays_other_env(checkpoint: Checkpoint, config: Config) -> bool:
    """Whether the user has asked for other env options than the run had, which may well come with other bounds."""
    return checkpoint.record["state"]["env"]["env"] != as_json(config.env)


def _require_spaces(stored: PolicySpec, group: Group, checkpoint: Checkpoint, any_bounds: bool) -> None:
    """Also arranges the group's keys as the policy has them."""
    spaces = {"observation_space": group.observation_space, "action_space": group.action_space}
    wanted = replace(stored, **spaces, standardised=_is_standardised(group))  # type: ignore[arg-type]
    fit.require_raw_observations(stored, wanted, checkpoint.path)
    if found := list(fit.space_differences(stored, wanted, any_bounds)):
        only_bounds = not any(fit.space_differences(stored, wanted, any_bounds=True))
        advice = f" A new run with init_from={checkpoint.path} takes other bounds." if only_bounds else ""
        raise UsageError(
            f"The policy in {checkpoint.path} does not fit. It has other spaces than {group.name}: "
            f"{'; '.join(found)}.{advice}"
        )
    group.order_keys(stored.observation_space, stored.action_space)


def _first_spec(env: BatchEnv, group: Group, config: Config, design: Design, resumed: Checkpoint | None) -> PolicySpec:
    if settings_of(config, group.policy).player != "network":
        return _spec(env, group, config, design)
    with _origin(config, group.policy, resumed) as origin:
        if origin is None:
            return _spec(env, group, config, design)
        stored = _stored_spec(*origin)
        _require_spaces(stored, group, origin[0], any_bounds=not resumed or _plays_other_env(resumed, config))
        wanted = _spec(env, group, config, design, stored.network)
        if found := list(fit.network_differences(stored, wanted)):
            raise UsageError(f"The stored network does not fit: {'; '.join(found)}. Give the stored settings.")
        return _with_masks(wanted, [stored])


def _with_masks(spec: PolicySpec, others: Sequence[PolicySpec | Group]) -> PolicySpec:
    masked, forces_bits = (any(getattr(x, key) for x in (spec, *others)) for key in ("masked", "forces_bits"))
    return replace(spec, masked=masked, forces_bits=forces_bits)


def describe_policies(policies: dict[str, Policy], env: BatchEnv) -> dict[str, Any]:
    """For a checkpoint. A Python env may have shown its first mask since the networks were built."""
    described = {}
    for name, policy in policies.items():
        groups = [group for group in env.groups if group.policy == name]
        described[name] = _with_masks(policy.spec, groups).to_json()
    return described


def build_policies(
    env: BatchEnv, config: Config, design: Design, resumed: Checkpoint | None = None, ranks: Ranks = ALONE
) -> dict[str, Policy]:
    """A new network for each policy that has one. It fits the weights that `initialise` will give it."""
    specs: dict[str, PolicySpec] = {}
    for group in env.groups:
        if ranks.rank == 0 and group.policy not in specs:
            specs[group.policy] = _first_spec(env, group, config, design, resumed)
    specs = ranks.from_first(specs)
    for group in env.groups:
        shared, own = specs[group.policy], _spec(env, group, config, design)
        if any(fit.space_differences(shared, own, any_bounds=True)) or shared.agents != own.agents:
            raise UsageError(f"The groups that share the policy {group.policy} differ in their spaces or their size.")
        group.order_keys(shared.observation_space, shared.action_space)
        if isinstance(group, AdaptedGroup) and group.rewards_scaled:
            config.algorithm = config.algorithm.model_copy(update={"normalize_rewards": True})
    if unknown := config.policies.keys() - specs.keys():
        name = min(unknown)
        raise UsageError(
            f"policies.{name}: there is no such policy.{did_you_mean(name, specs)} This env has: {', '.join(specs)}."
        )
    networks = [name for name in specs if settings_of(config, name).player == "network"]
    require_room(sum(specs[name].weights for name in networks), COPIES_TO_TRAIN, SIZE_SETTINGS, config.device)
    return {name: Policy(specs[name], config.device) for name in networks}


def initialise(policies: dict[str, Policy], env: BatchEnv, config: Config, resumed: Checkpoint | None) -> None:
    """Take the weights and normalisers from the checkpoint that is resumed, or else from `init_from`."""
    for name, policy in policies.items():
        with _origin(config, name, resumed) as origin:
            if origin is not None:
                copy_weights(policy, *origin)
                group = next(group for group in env.groups if group.policy == name)
                _complete(policy, _stored_spec(*origin), env, group)


def _complete(policy: Policy, stored: PolicySpec, env: BatchEnv, group: Group) -> None:
    if stored.standardised is None and _is_standardised(group):
        estimate_statistics(policy, env, group)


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
    if not stored:
        raise UsageError(f"{checkpoint.path} was trained on a Game, and cannot play an env.")
    if policy not in stored and set(checkpoint.record["groups"].values()) != set(stored[:1]):
        raise UsageError(f"{checkpoint.path} has no network for {policy}, only for {', '.join(stored)}.")
    return policy if policy in stored else stored[0]


def main_group(checkpoint: Checkpoint, wanted: str | None) -> str:
    """The group that `--as` names, by default the one whose return the run reported."""
    return pick(wanted, list(checkpoint.record["groups"]), "--as") if wanted else checkpoint.record["main_group"]


def load_policy(
    checkpoint: Checkpoint, name: str, device: str = "cpu", plays: Group | None = None, any_bounds: bool = False
) -> Policy:
    """A stored policy, checked against the group that it is to play, whose keys then take the policy's order."""
    name = stored_name(checkpoint, name)
    spec = _stored_spec(checkpoint, name)
    if plays is not None:
        _require_spaces(spec, plays, checkpoint, any_bounds)
    policy = Policy(spec, device)
    copy_weights(policy, checkpoint, name)
    return policy


def stored_perception(checkpoint: Checkpoint) -> tuple[Any, ...]:
    """The description and the weights of the env's own network; nothing if it has none."""
    stored = checkpoint.record.get("perception")
    return (stored["description"], checkpoint.weights(stored["name"])) if stored else ()


def initialise_perception(perception: Perception, config: Config, resumed: Checkpoint | None) -> None:
    """As `initialise` does for the policies."""
    origin = resumed or (find_checkpoint(config.init_from) if config.init_from else None)
    if origin and (stored := stored_perception(origin)):
        perception.restore(*stored)
    else:
        perception.begin()
    perception.network.to(config.device)


def load_policy_map(checkpoint: Checkpoint, env: BatchEnv, config: Config) -> PolicyMap:
    """This also gives the env its own stored network, if it has one."""
    if env.perception:
        initialise_perception(env.perception, config, checkpoint)
    policy_map, any_bounds = {}, _plays_other_env(checkpoint, config)
    for group in env.groups:
        player = settings_of(config, group.policy).player
        if player != "network":
            policy_map[group.name] = Actor(player)
            continue
        policy = load_policy(checkpoint, group.policy, config.device, group, any_bounds)
        _complete(policy, policy.spec, env, group)
        policy_map[group.name] = Actor(policy)
    return policy_map


def scaling_of(config: Config) -> Scaling:
    strength = config.rewards.env.strength
    if not strength:  # The critic knows only of bonuses.
        return Scaling()
    return Scaling(config.algorithm.normalize_rewards, config.algorithm.reward_scale * strength)


def _stored_scaling(checkpoint: Checkpoint, policy: str) -> Scaling:
    if "reward_scaling" in checkpoint.record:
        return Scaling(**checkpoint.record["reward_scaling"][policy])
    file = run_of(checkpoint.path) / CONFIG  # The first release has it only in the run's settings.
    if not file.is_file():
        raise UsageError(f"{checkpoint.path} does not say how its rewards were scaled. Load it from its run's folder.")
    algorithm = validate(Algorithm, read_yaml(file).get("algorithm") or {}, "algorithm.")
    return Scaling(algorithm.normalize_rewards, algorithm.reward_scale)


def loss_of(policy: str) -> str:
    """The name under which a checkpoint has the weights of that policy's `algorithm.loss`."""
    return f"{policy} loss"


def load_agent(checkpoint: Checkpoint, group: str | None, device: str) -> Agent:
    name = checkpoint.record["groups"][main_group(checkpoint, group)]
    scaling = functools.cache(functools.partial(_stored_scaling, checkpoint, name))
    conversations = functools.partial(_conversations, checkpoint.record["state"]["env"], stored_perception(checkpoint))
    agent = Agent(load_policy(checkpoint, name, device), scaling, conversations)
    agent.loss_weights = checkpoint.weights(loss_of(name))
    return agent


def _conversations(stored: dict[str, Any], perception: tuple[Any, ...], /, **options: Any) -> Any:
    """`stored` holds the `source` and `env` of the run."""
    kind = tasks.env_class(stored["source"]) if stored["source"] in tasks.presets() else None
    if kind is None or not hasattr(kind, "conversations"):
        raise UsageError(f"{stored['source']} has no conversations. Give act() an observation.")
    given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
    merged = for_env(stored["env"] | layers.nest({"env": given})["env"])
    return kind.conversations(validate(kind.Options, merged, "env."), *perception)
