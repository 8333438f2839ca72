"""The dialogue task with a user who speaks in words."""

import functools
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from pydantic import Field, field_validator

from surefoot.config.fields import Count, NonNegative, Positive, Share
from surefoot.envs.batch import Demonstrations, Group, Setup
from surefoot.envs.perception import Course
from surefoot.tasks.dialogue.conversation import Conversation
from surefoot.tasks.dialogue.corpora import recordings
from surefoot.tasks.dialogue.corpora.corpus import open_database
from surefoot.tasks.dialogue.dialogue import Channel, Dialogue
from surefoot.tasks.dialogue.env import DialogueEnv, DialogueOptions
from surefoot.tasks.dialogue.observation import TEXT_FEATURES
from surefoot.tasks.dialogue.understanding.perception import Understanding, stored_reader, untrained_network
from surefoot.tasks.dialogue.words.mistakes import wayward

ACTS_SHARE = 0.2
"""Of the dialogues in training are in acts, so that the same policy serves `respond`."""


class TextOptions(DialogueOptions):
    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="The pretrained text encoder: its name on Hugging Face, or a folder.",
    )
    understanding_share: Share = Field(0.7, lt=1, description="Share of the run's minutes or steps for understanding.")
    understanding_steps: Count = Field(6000, description="The most gradient steps of understanding, of 32 turns each.")
    understanding_rate: Positive = Field(3e-4, description="Adam's highest step size for understanding.")
    rule_dialogues: Count = Field(8000, le=100_000, description="Dialogues of the rule policy to imitate.")
    words: bool = Field(True, description="In an evaluation, the user speaks in words. With false, it speaks in acts.")
    extra_cost: NonNegative = Field(0.3, le=1e6, description="The cost of telling a slot unasked, or without a value.")

    @field_validator("encoder")
    @classmethod
    def _absolute_if_a_folder(cls, encoder: str) -> str:
        path = Path(encoder).expanduser()
        return str(path.absolute()) if path.is_dir() or encoder.startswith((".", "~")) else encoder


class TextDialogueEnv(DialogueEnv):
    """In training, a turn in words is its acts with mistakes. In an evaluation, the network reads real sentences."""

    Options = TextOptions
    features = TEXT_FEATURES
    perception: Understanding
    perception_network = staticmethod(untrained_network)

    def __init__(self, options: TextOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        course = Course(options.understanding_share, options.understanding_steps, options.understanding_rate)
        self.perception = Understanding(self._corpus, options.encoder, course)
        self._text_options, self._is_evaluation = options, setup.evaluation

    @staticmethod
    def conversations(options: DialogueOptions, *stored: Any) -> Callable[[Callable[..., Any]], Conversation]:
        """`stored` are the description and the weights of the run's understanding."""
        database, (description, weights) = open_database(options.data), stored
        return functools.partial(Conversation, database=database, reader=stored_reader(description, weights, database))

    def _channel(self, random: Random) -> Channel | None:
        in_words = self._text_options.words if self._is_evaluation else random.random() >= ACTS_SHARE
        return self.perception.channel(is_real=self._is_evaluation) if in_words else None

    def demonstrations(self, group: Group) -> Demonstrations | None:
        """Those of the rule policy. The people in MultiWOZ never had to allow for a machine's mistakes."""
        assert self._model is not None
        random, count = Random(0), self._text_options.rule_dialogues
        channels = (wayward if random.random() >= ACTS_SHARE else None for _ in range(count))
        dialogues = (Dialogue(self._model.draw(random), self._corpus.database, random, 0, each) for each in channels)
        return recordings.as_demonstrations(map(recordings.by_rule, dialogues), len(self.features))
