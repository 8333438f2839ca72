"""`surefoot check SOURCE`: a short spell of random play, and what it shows to be wrong with an env or a game."""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium import spaces

from surefoot.config.schema import Config
from surefoot.config.text import parse_overrides
from surefoot.envs.batch import Group
from surefoot.envs.checks.bounds import float32_limits
from surefoot.envs.game import Game
from surefoot.envs.game_contract import try_game
from surefoot.envs.spaces import VECTOR, leaf_name
from surefoot.guard.incidents import Incident
from surefoot.methods.choice import configure
from surefoot.policy.actions import LARGEST_BOUND
from surefoot.rollouts.buffers import Actor
from surefoot.rollouts.collector import Collector
from surefoot.rollouts.env_guard import BrokenEnv
from surefoot.runtime.devices import borrowed_torch
from surefoot.runtime.seeds import borrowed_generators, derive_seed
from surefoot.sources.making import look_at, make_env, make_game

ENVS, STEPS = 8, 1000
_log = logging.getLogger("surefoot")


def _unbounded_actions(group: Group) -> Iterator[Incident]:
    layout = group.action_layout
    for index in np.flatnonzero(np.maximum(-layout.low, layout.high) > LARGEST_BOUND)[:1]:
        bounds = f"{layout.low[index]:g} to {layout.high[index]:g}"
        yield Incident("unbounded-action", f"Real action {index} of {group.name} may range from {bounds}.")


def _outside_space(group: Group) -> Iterator[Incident]:
    layout = group.observation_layout
    for route, leaf in layout.leaves.items():
        key = layout.images.get(route, VECTOR)
        array = torch.as_tensor(group.observations[key])[torch.as_tensor(group.acting)].cpu().numpy()
        values = array[:, layout.columns[route]] if key == VECTOR else array.reshape(len(array), leaf.low.size)
        name = leaf_name(("observation", *route))
        if isinstance(leaf, spaces.Box):
            low, high = float32_limits(leaf)
            for row, index in np.argwhere((values < low) | (values > high))[:1]:
                seen = f"{name}[{index}] was {values[row, index]:g}, outside {low[index]:g} to {high[index]:g}"
                yield _out_of_space(f"{seen}, the bounds of its space.", name)
        elif not isinstance(leaf, spaces.MultiBinary) and (values.sum(1) != np.prod(leaf.shape)).any():
            yield _out_of_space(f"{name} held a value that is not in {leaf}.", name)


def _out_of_space(message: str, field: str) -> Incident:
    advice = "Widen the observation space, or clip the value to it."
    return Incident("bad-observation", message, advice, evidence={"field": field})


def _faults_of_game(game: Game) -> list[Incident]:
    found: dict[str, Incident] = {}
    for (cause, text), moves in try_game(game, STEPS):
        incident = Incident(cause, f"{type(game).__name__}.{text}, after the moves {moves}.", count=0)
        found.setdefault(cause, incident).count += 1
    return list(found.values())


def find_faults(source: str, overrides: list[str]) -> list[Incident]:
    """Values that are not finite or lie outside their space, unbounded actions and empty masks. Repeats are counted."""
    config = configure(source, {"num_envs": ENVS, "guard.enabled": True, **parse_overrides(overrides)})
    with borrowed_generators(derive_seed(config.seed, "generators")):
        return _faults_of_env(config)


def _faults_of_env(config: Config) -> list[Incident]:
    found: dict[str, Incident] = {}

    def note(incident: Incident, key: str) -> None:
        incident.action = ""
        if found.setdefault(key, incident) is not incident:
            found[key].count += 1

    def hear(incident: Incident, key: str, steps_on: int = 0) -> None:
        if not incident.evidence.get("harmless"):  # `_outside_space` finds and counts those in every kind of env.
            note(incident, key)

    world = look_at(config)
    if world.kind is Game:
        return _faults_of_game(make_game(config, world))
    env = make_env(config, derive_seed(config.seed, "training", 0), world=world)
    with contextlib.closing(env), borrowed_torch(torch.device(config.device), config.seed, 1):
        for line in env.left_out:
            _log.warning("%s", line)
        policy_map = {group.name: Actor("random") for group in env.groups}
        collector = Collector(env, policy_map, config, 1, hear)
        for group in env.groups:
            for incident in _unbounded_actions(group):
                note(incident, f"unbounded {group.name}")
        with contextlib.suppress(BrokenEnv):  # Its fault has been noted.
            collector.restart()
            for _ in range(STEPS):
                for group in env.groups:
                    for incident in _outside_space(group):
                        note(incident, f"outside {group.name} {incident.evidence['field']}")
                collector.collect(policy_map)
    return list(found.values())
