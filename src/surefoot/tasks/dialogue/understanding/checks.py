"""Understanding, tried on sentences that it has not learned from."""

from collections.abc import Iterator, Sequence
from random import Random

from surefoot.tasks.dialogue.acts import Act
from surefoot.tasks.dialogue.corpora.multiwoz import Recording
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.dialogue import Dialogue, Heard
from surefoot.tasks.dialogue.goals import GoalModel
from surefoot.tasks.dialogue.references import refers_back
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.understanding.reader import Reader
from surefoot.tasks.dialogue.words import cues
from surefoot.tasks.dialogue.words.mistakes import Mistakes
from surefoot.tasks.dialogue.words.speaker import Speaker
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import Context, Utterance, annotated


def readings(
    reader: Reader, recordings: Sequence[Recording], database: Database
) -> Iterator[tuple[set[Act], set[Act]]]:
    """The annotated and the understood acts of each user turn. Only the system's acts are given as context."""
    going = [(recording.turns, Tracker(database), Context()) for recording in recordings]
    while going := [each for each in going if each[0]]:
        found = reader.read([Utterance(tuple(split(turns[0].text)), context=context) for turns, _, context in going])
        for index, ((turns, tracker, context), reading) in enumerate(zip(going, found, strict=True)):
            tracker.hear(reading.acts)
            yield set(annotated(turns[0])), set(tracker.heard)
            going[index] = turns[1:], tracker, context.after(reading.acts).after(turns[0].system)


def f1_scores(reader: Reader, recordings: Sequence[Recording], database: Database) -> dict[str, float]:
    """Over exact (intent, domain, slot, value), whatever their case. There are none without annotated turns."""
    pairs = list(readings(reader, recordings, database))
    right = sum(len(given & found) for given, found in pairs)
    given, found = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    if not given:
        return {}
    return {"f1": 2 * right / (given + found), "precision": right / max(found, 1), "recall": right / given}


def through_words(speaker: Speaker, reader: Reader, said: Sequence[Act], tracker: Tracker, random: Random) -> Heard:
    """A `Channel`, once it has its speaker and its reader."""
    utterance = speaker.speak(said, Context(tracker.domain, tracker.asked), random)
    (reading,) = reader.read([utterance])
    return Heard([*reading.acts, *cues.meaning(reading, utterance.words, tracker)], " ".join(utterance.words))


def count_mistakes(speaker: Speaker, reader: Reader, goals: GoalModel, database: Database, turns: int) -> Mistakes:
    """On so many turns that the simulated user says to the rule policy."""
    random, spoken, guessed = Random(0), [], Mistakes()

    def noting(said: Sequence[Act], tracker: Tracker, random: Random) -> Heard:
        spoken.append(speaker.speak(said, Context(tracker.domain, tracker.asked), random))
        return guessed(said, tracker, random)

    while len(spoken) < turns:
        dialogue = Dialogue(goals.draw(random), database, random, 0, noting)
        while not dialogue.verdicts:
            dialogue.step(rule_policy(dialogue.tracker))
    found = zip(spoken, reader.read(spoken), strict=True)
    return Mistakes.counted(
        (utterance.context.domain, said, [_as_said(act, said) for act in reading.acts])
        for utterance, reading in found
        if (said := [act for act in utterance.acts if act.domain in database])
    )


def _as_said(heard: Act, said: Sequence[Act]) -> Act:
    """One way to say "the same" is as good as another."""
    alike = (act for act in said if act[:3] == heard[:3] and refers_back(act.slot, act.value))
    return next(alike, heard) if refers_back(heard.slot, heard.value) else heard
