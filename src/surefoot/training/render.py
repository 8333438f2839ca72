"""`render`: a trained policy at play, as a GIF or as a transcript. It only ever reads the run's folder."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surefoot import tasks
from surefoot.config import layers
from surefoot.config.paths import ENGINE
from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv
from surefoot.envs.game import Game, plane_shape
from surefoot.errors import SurefootError, UsageError
from surefoot.output import output_path, write_output
from surefoot.policy.board import BoardNetwork
from surefoot.runs.checkpoints import Checkpoint, find_checkpoint
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.training import roster, sources, trained
from surefoot.training.curriculum import Curriculum
from surefoot.training.devices import borrowed_torch
from surefoot.training.evaluation import against_opponent, evaluation_env
from surefoot.training.faults import LogOnce
from surefoot.training.filming import Film, Length, film_env, film_game
from surefoot.training.generators import borrowed_generators
from surefoot.training.selfplay.evaluation import GameEvaluator
from surefoot.training.selfplay.networks import load_network, plays_a_game

LENGTH = Length(seconds=30, bytes=8e6, work_seconds=8)
TRANSCRIPTS, MAX_EPISODES = 5, 1000
SIMULATION_SECONDS, PRODUCTS_PER_SECOND = 6e-4, 2e10
"""Roughly what search costs on one core: a fixed part, and a product for each weight at each point of the board."""
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def render(
    run: Folder,
    path: Folder,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "last",
    opponent: Folder | None = None,
    trust: bool = False,
    **settings: Any,
) -> Path:
    """Write a .gif of the policy at play, or a .txt for a task that is told in words."""
    with granted(trust):
        return write(run, path, episodes, checkpoint, settings | trained.evaluation_settings(None, None, opponent))


def write(run: Folder, path: Folder, episodes: int | None, which: str | int, settings: dict[str, Any]) -> Path:
    file = output_path(path, ".gif", ".txt")
    if episodes is not None and not (isinstance(episodes, int) and 1 <= episodes <= MAX_EPISODES):
        raise UsageError(f"--episodes {episodes}: should be a whole number from 1 to {MAX_EPISODES:,}.")
    if (ending := ending_for(run, settings)) != file.suffix.lower():
        kind = "a transcript" if ending == ".txt" else "a picture"
        raise UsageError(f"-o {file}: this run gives {kind}. Use -o {file.with_suffix(ending)}")
    if ending == ".txt":
        return write_output(file, transcript(run, episodes or TRANSCRIPTS, which, settings).encode())
    return write_output(file, gif(run, Length(episodes=episodes) if episodes else LENGTH, which, settings))


def ending_for(run: Folder, settings: Mapping[str, Any]) -> str:
    source = trained.stored_settings(run, settings, unused=["eval"])[1].source
    return ".gif" if source not in tasks.presets() or hasattr(tasks.env_class(source), "render") else ".txt"


def transcript(run: Folder, episodes: int, which: str | int, settings: dict[str, Any]) -> str:
    told = trained.score(run, settings | {"eval.episodes": episodes, "eval.transcripts": episodes}, which, None)
    return "\n\n".join(told["transcripts"]) + "\n"


def gif(run: Folder, length: Length, which: str | int, settings: dict[str, Any]) -> bytes:
    game = plays_a_game(find_checkpoint(run, which))
    # One copy, in this process. Compiled policies and threads would cost more to start than they could save.
    alone = {"num_envs": 1, "env_workers": 0, "fused": False, "threads": 1, "device": "cpu"}
    default = {"eval.opponent": "self"} if game else {}  # Beating random play is dull to watch.
    given = layers.merge(layers.layer(default), layers.layer(settings | alone))
    with (
        trained.opened(run, given, which) as (_, checkpoint, config),
        _headless(),
        borrowed_torch(torch.device("cpu"), config.seed, config.threads),
    ):
        if not game:
            return _of_env(checkpoint, config, length).gif.to_bytes()
        full_search = "play_simulations" in layers.layer(settings).get("search", {})
        return _of_game(checkpoint, config, length, full_search).gif.to_bytes()


@contextlib.contextmanager
def _headless() -> Iterator[None]:
    """pygame, which most envs draw with, then opens no window and no sound device, and MuJoCo needs no screen."""
    screenless = sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    wanted = _HEADLESS | ({"MUJOCO_GL": "egl"} if screenless else {})
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    except SurefootError as error:
        if not (screenless and "OpenGL" in str(error)):
            raise
        fix = "Without a display, OpenGL needs EGL. On Debian or Ubuntu, install libegl1 and libgl1-mesa-dri."
        raise UsageError(f"{error}\n{fix}") from error
    finally:
        for name in added:
            os.environ.pop(name, None)


def _drawing_env(config: Config) -> BatchEnv:
    if config.source.startswith("unity:"):
        raise UsageError("Unity draws its own scenes. To watch the policy there, use `surefoot export --unity`.")
    if config.source not in tasks.presets():
        # Some envs must hear of it when they are made. Those that take no such keyword are switched by their adapter.
        with contextlib.suppress(UsageError):
            return evaluation_env(config.model_copy(update={"env": config.env | {"render_mode": "rgb_array"}}))
    return evaluation_env(config)


def _of_env(checkpoint: Checkpoint, config: Config, length: Length) -> Film:
    seed = sources.derive_seed(config.seed, "evaluation actions")
    with contextlib.closing(_drawing_env(config)) as env, borrowed_generators(seed):
        film, lineup = Film(env, length), roster.load_lineup(checkpoint, env, config)
        name = roster.main_group(checkpoint, None)
        team = next(group.team for group in env.groups if group.name == name)
        Curriculum(config, env, name).repeat(trained.trainer_state(checkpoint).get("curriculum"), draws=0)
        film_env(film, env, against_opponent(env, lineup, team, config), config, LogOnce())
    return film


def _simulations_within(seconds: float, game: Game, network: BoardNetwork) -> int:
    """For each move of the longest game. It is reckoned, not timed, so that a run always gives the same game."""
    products = sum(weight.numel() for weight in network.parameters()) * math.prod(plane_shape(game)[1:])
    return int(seconds / game.max_moves / (SIMULATION_SECONDS + products / PRODUCTS_PER_SECOND))


def _of_game(checkpoint: Checkpoint, config: Config, length: Length, full_search: bool) -> Film:
    game, opponent = sources.make_game(config), config.eval.opponent
    film, random = Film(game, length), np.random.default_rng(sources.derive_seed(config.seed, "evaluation"))
    if opponent == "scripted" or opponent.startswith(ENGINE):
        raise UsageError(f"--opponent {opponent}: a Game is drawn against random, self or a run folder.")
    network = load_network(checkpoint, game)
    if not full_search:
        affordable = _simulations_within(min(length.work_seconds, LENGTH.work_seconds), game, network)
        config.search.play_simulations = min(config.search.play_simulations, affordable)
    players = GameEvaluator(config, game).players(network, random)
    film_game(film, game, players, config.selfplay.match_opening_moves, random)
    return film
