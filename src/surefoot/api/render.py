"""`render`: a trained policy at play, as a GIF or as a transcript. It only ever reads the run's folder."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surefoot import tasks
from surefoot.api.evaluate import evaluation_settings, score
from surefoot.config import layers
from surefoot.errors import EnvError, UsageError
from surefoot.methods.choice import stored_method
from surefoot.output import output_path, write_output
from surefoot.rollouts.video import Length
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.sources.stored import stored_settings

LENGTH = Length(seconds=30, bytes=8e6, work_seconds=8)
TRANSCRIPTS, MAX_EPISODES = 5, 1000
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
        return write(run, path, episodes, checkpoint, settings | evaluation_settings(None, None, opponent))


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
    source = stored_settings(run, settings, unused=["eval"])[1].source
    return ".gif" if source not in tasks.presets() or hasattr(tasks.env_class(source), "render") else ".txt"


def transcript(run: Folder, episodes: int, which: str | int, settings: dict[str, Any]) -> str:
    told = score(run, settings | {"eval.episodes": episodes, "eval.transcripts": episodes}, which, None)
    return "\n\n".join(told["transcripts"]) + "\n"


def gif(run: Folder, length: Length, which: str | int, settings: dict[str, Any]) -> bytes:
    method = stored_method(find_checkpoint(run, which).record)
    # One copy, in this process. Compiled policies and threads would cost more to start than they could save.
    alone = {"num_envs": 1, "env_workers": 0, "fused": False, "threads": 1, "device": "cpu"}
    with _headless():
        return method.video(run, which, length, layers.layer(settings | alone)).gif.to_bytes()


@contextlib.contextmanager
def _headless() -> Iterator[None]:
    """pygame, which most envs draw with, then opens no window and no sound device, and MuJoCo needs no screen."""
    screenless = sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    wanted = _HEADLESS | ({"MUJOCO_GL": "egl"} if screenless else {})
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    except EnvError as error:
        if not (screenless and "mujoco" in sys.modules):
            raise
        fix = "Without a display, OpenGL needs EGL. On Debian or Ubuntu, install libegl1 and libgl1-mesa-dri."
        raise UsageError(f"{error}\n{fix}") from error
    finally:
        for name in added:
            os.environ.pop(name, None)
