"""The dialogue task's options, spaces and arrays."""

import functools
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator

from surefoot.config.fields import NonNegative, Settings
from surefoot.envs.batch import Array, BatchEnv, Demonstrations, Group, Setup
from surefoot.envs.kernels.streams import below, new_streams
from surefoot.errors import UsageError
from surefoot.tasks.dialogue.acts import DOMAINS, MAX_TURNS, SYSTEM_LABELS
from surefoot.tasks.dialogue.conversation import Conversation
from surefoot.tasks.dialogue.corpora import recordings
from surefoot.tasks.dialogue.corpora.corpus import open_corpus, open_database
from surefoot.tasks.dialogue.dialogue import Channel, Dialogue
from surefoot.tasks.dialogue.goals import GoalModel
from surefoot.tasks.dialogue.judge import METRICS
from surefoot.tasks.dialogue.observation import FEATURES, columns
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.transcripts import transcript

MAX_ENVS = 4096
STATE = ("streams", "seeds", "begun", "turns", "history")


class DialogueOptions(Settings):
    data: str | None = Field(
        None,
        min_length=1,
        description="A folder of MultiWOZ 2.1, its own or ConvLab-2's. Default: a small made-up town.",
    )
    split: Literal["train", "val", "test"] | None = Field(
        None, description="Evaluate on the real goals of this split. Default: goals drawn as in training."
    )
    extra_cost: NonNegative = Field(2.0, le=1e6, description="The cost of telling a slot unasked, or without a value.")

    @field_validator("data")
    @classmethod
    def _absolute(cls, data: str | None) -> str | None:
        return data and str(Path(data).expanduser().absolute())


class DialogueEnv(BatchEnv):
    """A dialogue follows from its seed and its actions. Only those are saved, and it is played again when loaded."""

    Options = DialogueOptions
    features = FEATURES

    def __init__(self, options: DialogueOptions, setup: Setup) -> None:
        if setup.num_envs > MAX_ENVS:
            raise UsageError(f"num_envs={setup.num_envs}: dialogues are stepped one by one, up to {MAX_ENVS:,}.")
        seen, said = spaces.MultiBinary(len(self.features)), spaces.MultiBinary(len(SYSTEM_LABELS))
        self._system = Group("system", 1, seen, said)
        parts = ["", *(f"{domain.lower()}/" for domain in DOMAINS if setup.evaluation)]
        super().__init__(setup.num_envs, [self._system])
        self._scores = self.zeros(len(parts), len(METRICS))
        self.metrics = {a + b: self._scores[:, i, j] for i, a in enumerate(parts) for j, b in enumerate(METRICS)}
        self._options, self._corpus = options, open_corpus(options.data, options.split, setup.evaluation)
        self.left_out = self._corpus.notes
        goals = self._corpus.goals
        self._model = (
            None if setup.evaluation and options.split else GoalModel([*goals.values()], self._corpus.database)
        )
        # Shuffled, so that the first few episodes of an evaluation are a fair sample of all.
        self._real_ids = Random(0).sample(sorted(goals), len(goals))
        self._transcripts: list[list[str]] = []
        self._dialogues: dict[int, Dialogue] = {}
        self.streams = new_streams(setup.seed, self.num_envs)
        self.seeds, self.begun, self.turns = (self.zeros(dtype=np.int64) for _ in range(3))
        self.history = np.packbits(self.zeros(MAX_TURNS, len(SYSTEM_LABELS), dtype=bool), -1)

    @staticmethod
    def conversations(options: DialogueOptions, *stored: Any) -> Callable[[Callable[..., Any]], Conversation]:
        """What starts a conversation with a policy."""
        return functools.partial(Conversation, database=open_database(options.data))

    def reset(self, mask: Array = None) -> None:
        envs = list(range(self.num_envs)) if mask is None else np.flatnonzero(mask).tolist()
        for env in envs:
            self._begin(env)
        self._observe(self._system.observation, envs)

    def step(self) -> None:
        system, chosen = self._system, self._system.action[:, 0] > 0
        self.history[np.arange(self.num_envs), self.turns] = np.packbits(chosen, -1)
        self.turns += 1
        system.reward[:, 0] = [self._dialogues[env].step(bits) for env, bits in enumerate(_set_bits(chosen))]
        self.terminated[:] = system.terminated[:, 0] = [bool(self._dialogues[e].verdicts) for e in range(self.num_envs)]
        ended = np.flatnonzero(self.terminated).tolist()
        self._observe(system.final_observation, ended)
        for env in ended:
            self._finish(env)
            self._begin(env)
        self._observe(system.observation, list(range(self.num_envs)))

    def play_scripted(self, group: Group) -> None:
        _write_bits(group.action, {env: rule_policy(each.tracker) for env, each in self._dialogues.items()})

    def demonstrations(self, group: Group) -> Demonstrations | None:
        corpus = self._corpus
        if not (corpus.recordings and self._model):
            return None
        return recordings.demonstrate(corpus.recordings, corpus.database, self._model)

    def keep_transcripts(self) -> list[list[str]]:
        self._transcripts = [[] for _ in range(self.num_envs)]
        return self._transcripts

    def describe(self, index: int) -> dict[str, Any]:
        return {"dialogue": self._name(index)}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in STATE:
            getattr(self, name)[...] = np.asarray(state[name])
        for env in np.flatnonzero(self.begun).tolist():
            dialogue = self._open(env)
            for bits in _set_bits(np.unpackbits(self.history[env, : self.turns[env]], -1)):
                dialogue.step(bits)
                if dialogue.verdicts:  # The files have changed since, and so has the dialogue.
                    self._begin(env)
                    break

    def _number(self, env: int) -> int:
        """Of the env's dialogue under way, among those of all envs."""
        return env + self.num_envs * (int(self.begun[env]) - 1)

    def _name(self, env: int) -> str:
        number = self._number(env)
        return f"Dialogue {number + 1}" if self._model else self._real_ids[number % len(self._real_ids)]

    def _begin(self, env: int) -> None:
        self.seeds[env], self.turns[env] = below(self.streams, env, 2**32), 0
        self.begun[env] += 1
        self._open(env)

    def _open(self, env: int) -> Dialogue:
        random = Random(int(self.seeds[env]))
        goal = self._model.draw(random) if self._model else self._corpus.goals[self._name(env)]
        channel = self._channel(random)
        self._dialogues[env] = Dialogue(goal, self._corpus.database, random, self._options.extra_cost, channel)
        return self._dialogues[env]

    def _channel(self, random: Random) -> Channel | None:
        """None for a dialogue in acts."""
        return None

    def _finish(self, env: int) -> None:
        dialogue, (whole, *by_domain) = self._dialogues[env], self._scores[env]
        whole[:] = dialogue.scores()
        for domain, row in zip(DOMAINS, by_domain, strict=False):
            row[:] = dialogue.scores(domain) if any(wish.domain == domain for wish in dialogue.goal) else np.nan
        if self._transcripts:
            self._transcripts[env].append(transcript(dialogue, self._name(env)))

    def _observe(self, array: np.ndarray, envs: list[int]) -> None:
        _write_bits(array, {env: columns(self._dialogues[env].tracker) for env in envs})


def _set_bits(rows: np.ndarray) -> list[list[int]]:
    found: list[list[int]] = [[] for _ in rows]
    for row, bit in np.argwhere(rows).tolist():
        found[row].append(bit)
    return found


def _write_bits(array: np.ndarray, bits: dict[int, list[int]]) -> None:
    """Set just these bits in the rows of these envs, of an array [N, 1, D]."""
    array[list(bits)] = 0
    array.put([env * array.shape[-1] + bit for env, some in bits.items() for bit in some], 1)
