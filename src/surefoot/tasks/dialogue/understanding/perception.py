"""Understanding as the perception of `dialogue-text`: what it learns from, how it is checked, and how it is stored."""

import functools
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor

from surefoot.envs.perception import Course, Perception
from surefoot.errors import UsageError, refuse_newer
from surefoot.tasks.dialogue.corpora.corpus import Corpus
from surefoot.tasks.dialogue.corpora.multiwoz import Recording
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.dialogue import Channel
from surefoot.tasks.dialogue.goals import GoalModel
from surefoot.tasks.dialogue.understanding import checks, encoder
from surefoot.tasks.dialogue.understanding.examples import Examples
from surefoot.tasks.dialogue.understanding.network import Tagger
from surefoot.tasks.dialogue.understanding.reader import Reader
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.mistakes import Mistakes
from surefoot.tasks.dialogue.words.speaker import Speaker
from surefoot.tasks.dialogue.words.utterances import real_utterances

FORMAT = 1
BATCH_SIZE = 32
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 200
"""Of the training split's dialogues. They serve only to measure understanding and to count its mistakes."""
CHECKED_TURNS = 2000
_TOKENIZER = "tokenizer"


def untrained_network(description: Mapping[str, Any]) -> Tagger:
    refuse_newer("That run's understanding", description["format"], FORMAT)
    try:
        return Tagger(encoder.untrained(description["encoder"]))
    except (ValueError, TypeError) as error:
        raise UsageError(f"That run's text encoder cannot be built: {error}.") from None


def stored_reader(description: Mapping[str, Any], weights: Mapping[str, Tensor], database: Database) -> Reader:
    with torch.random.fork_rng([]):
        network = untrained_network(description)
    network.load_state_dict({name: tensor for name, tensor in weights.items() if name != _TOKENIZER})
    return Reader(network.eval(), weights[_TOKENIZER].numpy().tobytes().decode(), Lexicon(database))


class Understanding(Perception):
    name = "understanding"

    def __init__(self, corpus: Corpus, encoder_name: str, course: Course) -> None:
        self.course, self._corpus, self._encoder_name = course, corpus, encoder_name
        self.reader: Reader | None = None
        self.mistakes = Mistakes()
        self._shape: dict[str, Any] = {}
        shuffled = Random(0).sample(corpus.recordings, len(corpus.recordings))
        apart = min(round(HELD_OUT_SHARE * len(shuffled)), MOST_HELD_OUT) if corpus.is_for_training else len(shuffled)
        self._held_out: Sequence[Recording] = shuffled[:apart]
        self._learned: Sequence[Recording] = shuffled[apart:]

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._corpus.database)

    @functools.cached_property
    def _examples(self) -> Examples:
        return Examples(list(real_utterances(self._learned, self._lexicon)), self._lexicon)

    @functools.cached_property
    def _speaker(self) -> Speaker:
        return Speaker(list(real_utterances(self._held_out, self._lexicon)), self._lexicon, for_checks=True)

    @property
    def _loaded(self) -> Reader:
        assert self.reader is not None
        return self.reader

    @property
    def network(self) -> Tagger:
        return self._loaded.network

    @property
    def notes(self) -> list[str]:
        if not self._corpus.recordings:
            return ["Understanding learns from made-up turns alone, and will miss much of what people say."]
        learned, apart = (sum(len(each.turns) for each in part) for part in (self._learned, self._held_out))
        return [f"Understanding learns from {learned:,} real turns and from made-up ones. {apart:,} more are held out."]

    def channel(self, is_real: bool) -> Channel:
        """The real one puts each turn into held-out sentences for the network. The other only draws mistakes."""
        if is_real and self.reader:
            return functools.partial(checks.through_words, self._speaker, self.reader)
        return self.mistakes

    def begin(self) -> None:
        if self._learned and not any(turn.text.strip() for each in self._learned for turn in each.turns):
            raise UsageError("The training split has no `text` in its turns, so understanding cannot learn from it.")
        found = encoder.pretrained(self._encoder_name)
        self.reader, self._shape = Reader(Tagger(found.model), found.tokenizer, self._lexicon), found.shape

    def restore(self, description: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.reader, self._shape = stored_reader(description, weights, self._corpus.database), description["encoder"]
        self.mistakes = Mistakes(**description["mistakes"])

    def follow(self, other: Perception) -> None:
        assert isinstance(other, Understanding)
        self.reader = other.reader

    def description(self) -> dict[str, Any]:
        return {"format": FORMAT, "encoder": self._shape, "mistakes": vars(self.mistakes)}

    def weights(self) -> dict[str, Tensor]:
        tokenizer = torch.frombuffer(bytearray(self._loaded.tokenizer_json.encode()), dtype=torch.uint8)
        return self.network.state_dict() | {_TOKENIZER: tokenizer}

    def minibatches(self, count: int, seed: int) -> list[dict[str, Tensor]]:
        """Turns of about the same length go together, so that little is padding."""
        random = Random(seed)
        turns = sorted((self._examples.draw(random) for _ in range(count * BATCH_SIZE)), key=lambda x: len(x.words))
        firsts = random.sample(range(0, len(turns), BATCH_SIZE), count)
        return [self._loaded.minibatch(turns[first : first + BATCH_SIZE]) for first in firsts]

    def finish(self, steps: int) -> None:
        database = self._corpus.database
        goals, turns = GoalModel([*self._corpus.goals.values()], database), min(CHECKED_TURNS, 4 * steps)
        self.mistakes = checks.count_mistakes(self._speaker, self._loaded, goals, database, turns)

    def scores(self) -> dict[str, float]:
        return checks.f1_scores(self._loaded, self._held_out, self._corpus.database)
