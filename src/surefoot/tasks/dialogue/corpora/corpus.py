"""The data behind an env: a MultiWOZ folder or the made-up town, with the lines that tell the user which it is."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from surefoot.errors import UsageError
from surefoot.tasks.dialogue.corpora import multiwoz, town
from surefoot.tasks.dialogue.corpora.layouts import Split, find_split, refuse_others
from surefoot.tasks.dialogue.corpora.multiwoz import Recording
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.goals import Goal, Wish


@dataclass(frozen=True)
class Corpus:
    database: Database
    goals: dict[str, Goal]
    """By the id of their dialogue."""
    notes: list[str]
    recordings: list[Recording] = field(default_factory=list)
    is_for_training: bool = True


def open_database(data: str | None) -> Database:
    if data is None:
        return {domain: multiwoz.make_table(domain, stored) for domain, stored in town.tables().items()}
    if not Path(data).is_dir():
        raise UsageError(f"env.data={data} is not a folder. It should hold db/ and files such as train.json.zip.")
    refuse_others(Path(data))
    return multiwoz.read_database(Path(data))


def open_corpus(data: str | None, split: str | None, evaluation: bool) -> Corpus:
    """With the goals of `split` for an evaluation that names one, and otherwise those that training is fitted to."""
    database = open_database(data)
    if data is None:
        if split:
            raise UsageError(
                f"env.split={split} needs env.data, the folder that holds {split}.json or {split}.json.zip."
            )
        note = "No env.data, so this is Wrenmouth, a small made-up town, with demonstrations from the rule policy."
        return Corpus(database, {str(n): goal for n, goal in enumerate(town.example_goals(database))}, [note])
    folder = Path(data)
    training = find_split(folder, "train") or find_split(folder, "val")
    named = find_split(folder, split) if split else None
    if split and not named:
        raise UsageError(f"env.split={split}: there is no {folder / split}.json or {split}.json.zip.")
    if evaluation and named:
        also = " Training uses this split too." * (named == training)
        corpus = _read(named, database, f"The goals are those of the real dialogues in {named}.{also}")
        return replace(corpus, is_for_training=named == training)
    if not training:
        raise UsageError(f"There is no {folder / 'train'}.json, train.json.zip, val.json or val.json.zip to train on.")
    if evaluation:
        return _read(
            training, database, f"Without env.split, the goals are not real, but drawn like those in {training}."
        )
    why = "" if training.name == "train" else ", as there is no train split"
    return _read(training, database, f"Training on {training}{why}.")


def _read(split: Split, database: Database, note: str) -> Corpus:
    recordings = split.read()
    goals = {name: tuple(_playable(w, database) for w in each.goal) for name, each in recordings.items() if each.goal}
    if not goals:
        raise UsageError(f"{split} has no goal with a request or a booking.")
    notes = [f"{note} It has {len(recordings):,} dialogues."]
    skipped = sum((recording.skipped for recording in recordings.values()), Counter[str]())
    if skipped:
        listed = ", ".join(f"{what} x{count:,}" for what, count in skipped.most_common(5))
        notes.append(f"Skipped parts of goals, {skipped.total():,} in all: {listed}.")
    if hopeless := [
        name for name, goal in goals.items() if not all(database[w.domain].find(w.constraints) for w in goal)
    ]:
        notes.append(
            f"No row meets the goal of {len(hopeless):,} of them, which cannot succeed: {', '.join(hopeless[:5])}."
        )
    return Corpus(database, goals, notes, list(recordings.values()))


def _playable(wish: Wish, database: Database) -> Wish:
    """Many a `fail_info` has matches, which were hidden from the person who played the system. It cannot fail here."""
    return replace(wish, failing_constraints={}) if database[wish.domain].find(wish.failing_constraints) else wish
