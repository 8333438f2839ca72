import shutil
from pathlib import Path

import pytest

from surefoot import Config, UsageError
from surefoot.config.schema import describe_keys
from surefoot.config.text import parse_overrides, to_yaml
from surefoot.methods.choice import configure

CLEAN = "source: cartpole\nsteps: 1000\nalgorithm:\n  learning_rate: 0.0003\nnetwork:\n  hidden: [8, 8]\n"


def settings(source, *words):
    return configure(source, parse_overrides(words))


def written(tmp_path, content, name="run.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0003", "3e-4").replace("1000", "1E3"),
        CLEAN.replace("1000", "1_000  # steps") + "env:\neval:\n",
        "---\nsource: 'cartpole'\nsteps: '1000'\nalgorithm.learning_rate: 3.e-4\nnetwork.hidden:\n- 8\n- 8",
    ],
)
def test_a_file_as_people_save_it_means_what_a_clean_one_does(content, tmp_path):
    assert settings(written(tmp_path, content)) == settings(written(tmp_path, CLEAN, "clean.yaml"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("source: tag\nseed: 1\nseed: 2", "line 3: seed is given twice"),
        ("source: tag\nalgorithm:\n\tgamma: 1", "line 3"),
        ("steps: 5", "source: gym:"),
        ("", "key: value"),
        ("source: run.yaml", "its own source"),
        ("source: tag\nformat: 99", "Upgrade"),
        ("source: !!python/object/apply:os.getcwd []", "line 1"),
        (b"source: \xff\xfe", "UTF-8"),
        ("#" * 1_000_001, "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_fault(content, complaint, tmp_path):
    with pytest.raises(UsageError, match=complaint):
        settings(written(tmp_path, content))


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("algorithm.learning_rat=1", "Did you mean algorithm.learning_rate?"),
        ("gamma=0.9", "Did you mean algorithm.gamma?"),
        ("env.num_tagers=1", "Did you mean env.num_taggers?"),
        ("num_envs=0", "num_envs=0"),
        ("num_envs=1e10", "num_envs="),
        ("num_envs=true", "num_envs=True"),
        ("steps=1.5", "steps=1.5"),
        ("algorithm=ppo", "algorithm is a section"),
        ("algorithm.learning_rate=.nan", "algorithm.learning_rate=nan"),
        ("algorithm.learning_rate=.inf", "algorithm.learning_rate=inf"),
        ("algorithm.learning_rate=[[5,1],[2,1]]", "rising step"),
        ("network.hidden=[64", "not valid YAML"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_override_is_refused_by_name(word, complaint):
    with pytest.raises(UsageError) as error:
        settings("tag", word)
    assert complaint in str(error.value)
    assert len(str(error.value).splitlines()) == 1


def test_a_limit_drops_the_presets_others():
    timed, counted = settings("tag", "minutes=1"), settings("tag", "steps=7", "minutes=1")
    assert (timed.steps, timed.minutes, timed.schedule_steps) == (None, 1, None)
    assert (counted.steps, counted.minutes, counted.schedule_steps) == (7, 1, None)
    assert settings("tag", "steps=null").steps is None


def test_a2c_does_not_inherit_the_passes_of_ppo():
    assert settings("cartpole", "algorithm.name=a2c").algorithm.epochs == 1
    assert settings("cartpole", "algorithm.name=a2c", "algorithm.minibatches=2").algorithm.minibatches == 2
    assert settings("cartpole", "algorithm.name=mappo").algorithm.epochs == settings("cartpole").algorithm.epochs


def test_resolved_settings_read_back_the_same(tmp_path):
    config = settings(
        "gym:X-v0", "minutes=2", "algorithm.entropy_coef=[[0,1e-8],[9,0]]", "env.name='1e3'", "env.x=null"
    )
    assert settings(written(tmp_path, to_yaml(config.model_dump(mode="json")))) == config


def test_files_are_found_beside_the_file_that_names_them(tmp_path):
    written(tmp_path, "", "maze.py")
    written(tmp_path, "source: maze.py:make\nseed: 4", "base.yaml")
    config = settings(written(tmp_path, "source: base.yaml\nsteps: 9"))
    assert (config.source, config.seed, config.steps) == (f"{tmp_path / 'maze.py'}:make", 4, 9)


def test_an_envs_own_arguments_are_not_taken_for_paths():
    assert settings("gym:CartPole-v1", "env.opponent=minimax").env == {"opponent": "minimax"}


def test_a_config_object_is_laid_over_its_preset():
    assert settings(Config(source="tag", seed=3)) == settings("tag", "seed=3")


def test_every_key_has_help():
    assert [key for key, (_, text) in describe_keys().items() if not text] == []


def test_a_schedule_from_below_is_dropped_for_a_longer_run(tmp_path):
    file = written(tmp_path, "source: cartpole\nsteps: 100\nschedule_steps: 200")
    found = [
        settings(file, word).schedule_steps for word in ("seed=1", "steps=200", "steps=201", "minutes=1", "steps=null")
    ]
    assert found == [200, 200, None, None, None]


def test_a_first_release_run_keeps_no_schedule_that_it_may_outlast(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "promises/stored/format-1/cartpole", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "config.yaml"
    assert settings(file, "steps=1e6").schedule_steps is None
    file.write_text(file.read_text().replace("\nsteps: 96\nminutes: null", "\nsteps: null\nminutes: 60"))
    assert (settings(file).minutes, settings(file).schedule_steps) == (60, None)
