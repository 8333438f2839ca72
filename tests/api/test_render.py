import io
import os

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

import surefoot
from surefoot import tasks
from surefoot.api import render
from surefoot.envs.canvas import BLUE, CORAL, GOLD, PURPLE, TEAL, typeset
from surefoot.errors import EnvError, UsageError
from surefoot.rollouts.video import Length
from surefoot.tasks.go.drawing import STONES
from surefoot.tasks.pointnav import agent, rules
from surefoot.tasks.pointnav.drawing import shortest_path
from tests import games
from tests.presets import GAMES, small_env
from tests.toys import Counter

SHORT = {
    "cartpole": ({"episode_length": 8}, [TEAL, GOLD]),
    "tag": ({"episode_length": 3}, [TEAL, CORAL]),
    "tag-warpdrive": ({"episode_length": 3}, [TEAL, CORAL]),
    "tag-grid": ({"episode_length": 8}, [TEAL, CORAL]),
    "soccer": ({"max_ticks": 15}, [BLUE, PURPLE]),
    "pointnav": ({"num_maps": 1, "eval_maps": 1, "episode_length": 8}, [TEAL, GOLD]),
    "pointnav3d": ({"num_buildings": 1, "eval_buildings": 1, "episode_length": 8}, [TEAL, GOLD]),
}
"""For each preset, the options that make an episode short, and colours that must be seen below the header."""


class Lamp(Counter):
    """Gets brighter with each step. It takes no render_mode, as with a factory that passes none on."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 5}

    def render(self):
        return np.full((4, 4, 3), 20 * self.time, np.uint8) if self.render_mode == "rgb_array" else None


class Prepared(Lamp):
    """Can draw only if it was told so when it was made."""

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.ready = render_mode, render_mode == "rgb_array"

    def render(self):
        return super().render() if self.ready else None


class Typed(Counter):
    metadata = {"render_modes": ["ansi"]}

    def render(self):
        return f"\x1b[41m{'#' * self.time}\x1b[0m{'.' * (3 - self.time)}\n"


def start(source, folder, **settings):
    return surefoot.train(
        source, folder / "run", **{"steps": 0, "num_envs": 2, "fused": False, "quiet": True} | settings
    )


def frames(file):
    with Image.open(file) as gif:
        return [
            (np.asarray(each.convert("RGB")).astype(int), each.info["duration"]) for each in ImageSequence.Iterator(gif)
        ]


def brightness(file):
    return [round(picture.mean() / 20) for picture, _ in frames(file)]


def area(picture, colour):
    return (np.abs(picture - colour).max(-1) <= 8).sum()


def test_every_preset_is_covered():
    assert {*SHORT, *GAMES, "dialogue", "dialogue-text"} == set(tasks.presets())


@pytest.mark.parametrize("preset", SHORT)
def test_a_preset_gives_a_moving_picture_of_its_players(preset, tmp_path):
    options, colours = SHORT[preset]
    run = start(preset, tmp_path, env=options, algorithm={"minibatches": 1})
    video = frames(surefoot.render(run, tmp_path / "new" / "video.gif", episodes=2, eval={"greedy": False}))
    assert [duration for _, duration in video].count(1000) == 2
    assert all(area(video[-1][0][40:], colour) > 10 for colour in colours)
    assert not np.array_equal(video[0][0][40:], video[-1][0][40:])


def test_go_is_shown_from_the_empty_board_to_the_end(tmp_path):
    run = start("go5", tmp_path, **games.SMALL)
    video = frames(surefoot.render(run, tmp_path / "go.gif", episodes=1, opponent="random"))
    black = [area(picture[40:, 16:-16][:-16], STONES[1]) for picture, _ in video]
    assert black[0] == 0 < black[1] == pytest.approx(black[2], rel=0.1)
    assert area(video[-1][0][:40], GOLD) > 0 == area(video[-3][0][:40], GOLD)  # The result.
    with pytest.raises(UsageError, match="random, self or a run"):
        surefoot.render(run, tmp_path / "go.gif", opponent="scripted")


def test_the_drawn_shortest_path_is_as_long_as_the_geodesic_and_crosses_no_wall():
    env = small_env("pointnav", env={"num_maps": 2})
    for episode in range(10):
        path, plan = shortest_path(env.s, env.o, episode), env.plans[env.setting[episode, agent.MAP]]
        length = np.hypot(*np.diff(path, axis=0).T).sum()
        assert length == pytest.approx(rules.geodesic(env.s, env.o, episode, *path[0]), rel=0.05)
        columns, rows = (np.linspace(path[:-1], path[1:], 200).reshape(-1, 2) / plan.cell_size).astype(int).T
        assert plan.free[rows, columns].all()


def test_dialogue_gives_a_transcript_and_no_picture(tmp_path):
    run = start("dialogue", tmp_path, imitation=None)
    text = surefoot.render(run, tmp_path / "talk.txt", episodes=3).read_text("utf-8")
    assert [line.split(":")[0] for line in text.splitlines() if line.startswith("Dialogue")] == [
        f"Dialogue {number}" for number in (1, 2, 3)
    ]
    with pytest.raises(UsageError, match=r"gives a transcript. Use -o .*talk\.txt"):
        surefoot.render(run, tmp_path / "talk.gif")
    assert "<pre>Dialogue 1: " in surefoot.report(run, path=tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("source", "settings"), [(Lamp, {}), (Prepared, {}), (Prepared, {"env": {"render_mode": "human"}})]
)
def test_a_gymnasium_env_is_seen_from_its_first_step_to_its_last_at_its_own_pace(source, settings, tmp_path):
    file = surefoot.render(start(source, tmp_path, **settings), tmp_path / "lamp.gif", episodes=2)
    assert brightness(file) == [0, 1, 2, 3, 3] * 2
    assert [duration for _, duration in frames(file)] == [200, 200, 200, 200, 1000] * 2


def test_a_pettingzoo_env_is_seen_to_its_last_step(tmp_path):
    from tests.envs.test_pettingzoo import Relay

    run = start(type("Lit", (Relay,), {"render": Lamp.render}), tmp_path)
    assert brightness(surefoot.render(run, tmp_path / "lamp.gif", episodes=2)) == [0, 1, 2, 3, 3] * 2


def test_a_vector_env_shows_its_first_copy(tmp_path):
    run = start(lambda: gym.vector.SyncVectorEnv([Lamp, lambda: Lamp(length=1)], autoreset_mode="Disabled"), tmp_path)
    assert brightness(surefoot.render(run, tmp_path / "lamp.gif", episodes=1)) == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("source", ["gym:CartPole-v1", "mpe2:simple_spread_v4.parallel_env"])
def test_envs_that_draw_with_pygame_need_no_display(source, tmp_path, monkeypatch):
    pytest.importorskip("mpe2")
    monkeypatch.delenv("DISPLAY", raising=False)
    run, before = start(source, tmp_path), dict(os.environ)
    video = frames(surefoot.render(run, tmp_path / "video.gif", episodes=1, eval={"max_steps": 6}))
    assert not np.array_equal(video[0][0], video[-1][0])
    assert not {"SDL_VIDEODRIVER", "MUJOCO_GL"} & (os.environ.keys() - before)


def test_an_env_that_renders_only_text_is_typeset(tmp_path):
    video = frames(surefoot.render(start(Typed, tmp_path), tmp_path / "text.gif", episodes=1))
    marked = [area(picture, GOLD) for picture, _ in video[:4]]
    assert marked == pytest.approx(np.arange(4) * marked[1], rel=0.01)
    assert marked[1] > 0
    assert typeset("x" * 10_000).shape == typeset("x" * 160).shape


@pytest.mark.parametrize(
    ("options", "length", "shown"),
    [
        ({"length": 3}, Length(seconds=5), [0, 1, 2, 3, 3] * 2),  # It passes 2.5 s in the second episode.
        ({"length": 99}, Length(seconds=0.9), [0, 1, 2, 3, 4]),
        ({"length": 99}, Length(bytes=1), [0]),
    ],
)
def test_a_film_ends_with_an_episode_unless_that_is_too_long(options, length, shown, tmp_path):
    assert brightness(io.BytesIO(render.gif(start(Lamp, tmp_path, env=options), length, "last", {}))) == shown


def test_an_endless_episode_stops_at_max_steps(tmp_path):
    run = start(Lamp, tmp_path, env={"length": -1}, eval={"max_steps": 2})
    assert brightness(surefoot.render(run, tmp_path / "lamp.gif", episodes=2)) == [0, 1, 1] * 2


def raises(error):
    def render(self):
        raise error

    return render


@pytest.mark.parametrize(
    ("draw", "kind", "message"),
    [
        (gym.Env.render, UsageError, "does not render.*Give it a method"),
        (lambda self: np.zeros((4, 4, 3)), UsageError, r"uint8.*returned float64 \[4, 4, 3\]"),
        (raises(gym.error.DependencyNotInstalled("pip install pygame")), UsageError, "pip install pygame"),
        (raises(KeyError("sprite")), EnvError, r"(?s)KeyError: 'sprite'.*test_render\.py"),
    ],
)
def test_an_env_that_cannot_draw_is_named_and_the_old_file_is_kept(draw, kind, message, tmp_path):
    run, file = start(type("Broken", (Counter,), {"render": draw}), tmp_path), tmp_path / "old.gif"
    file.write_text("old")
    with pytest.raises(kind, match=message):
        surefoot.render(run, file)
    assert file.read_text() == "old"


def test_a_game_of_ones_own_needs_a_render_method(tmp_path):
    with pytest.raises(UsageError, match=r"ConnectFour cannot draw itself.*render\(state\)"):
        surefoot.render(start(games.CONNECT_FOUR, tmp_path, **games.SMALL), tmp_path / "game.gif")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("run -o a.GIF env.length=1 --episodes 1", 0, "Wrote a.GIF"),
        ("run -o a.mp4", 2, "should end in .gif or .txt"),
        ("run -o a.txt", 2, "Use -o a.gif"),
        ("run -o run/config.yaml/a.gif", 2, "is a file, not a folder"),
        ("run -o a.gif --episodes 0", 2, "from 1 to 1,000"),
        ("run -o a.gif --opponent random", 2, "no opposing team"),
        ("run -o a.gif --checkpoint 7", 2, "no checkpoint at step 7"),
        (". -o a.gif", 2, "is not a run folder"),
    ],
)
def test_the_command(words, status, said, tmp_path, command):
    start(Lamp, tmp_path)
    code, output, errors = command("render", *words.split())
    assert code == status
    assert said in (errors if status else output)
    assert len(list(tmp_path.iterdir())) == (1 if status else 2)


class Canvas(Counter):
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        super().__init__()
        self.picture = np.zeros((8, 8, 3), np.uint8) if render_mode else None

    def render(self):
        return self.picture


class Plain(Canvas):
    def __init__(self):
        super().__init__("rgb_array")


@pytest.mark.parametrize("kind", [Canvas, Plain])
def test_a_function_that_hands_its_keywords_on_gets_render_mode_if_its_env_takes_it(kind, tmp_path):
    run = surefoot.train(lambda **options: kind(**options), tmp_path / "run", steps=1, num_envs=1, quiet=True)
    assert surefoot.render(run, tmp_path / "a.gif", episodes=1).read_bytes().startswith(b"GIF")
