"""The ways in which MultiWOZ is distributed. Two are read, and the others are refused by name."""

import json
from pathlib import Path
from typing import NamedTuple

from surefoot.errors import UsageError
from surefoot.tasks.dialogue.corpora import files, multiwoz
from surefoot.tasks.dialogue.corpora.multiwoz import USE_INSTEAD, Recording

_OTHERS = {
    "MultiWOZ 2.2": ("*/dialogues_[0-9]*.json", "dialogues_[0-9]*.json", "dialog_acts.json"),
    "ConvLab-3's unified format": ("data.zip", "dialogues.json", "data/dialogues.json"),
}
_LISTED = ("val", "test")
MAX_LIST_BYTES = 5_000_000


class Split(NamedTuple):
    name: str
    path: Path
    lists: dict[str, Path]
    """In MultiWOZ's own folder, all splits are in data.json, and these files list the ids of `val` and `test`."""

    def __str__(self) -> str:
        return f"the {self.name} split of {self.path}" if self.lists else str(self.path)

    def read(self) -> dict[str, Recording]:
        recordings = multiwoz.read_split(self.path)
        if not self.lists:
            return recordings
        split_of: dict[str, str] = {}
        for split, path in self.lists.items():
            names = _listed_in(path)
            if absent := [name for name in names if name not in recordings]:
                raise UsageError(f"{path} lists {absent[0]}, which is not in {self.path}. Are they of one release?")
            split_of |= dict.fromkeys(names, split)
        return {name: each for name, each in recordings.items() if split_of.get(name, "train") == self.name}


def find_split(folder: Path, name: str) -> Split | None:
    if path := files.find_split(folder, name):
        return Split(name, path, {})
    whole = files.find_split(folder, "data")
    if whole is None or any(files.find_split(folder, other) for other in ("train", *_LISTED)):
        return None
    lists = {}
    for split in _LISTED:
        found = [path for suffix in ("txt", "json") if (path := folder / f"{split}ListFile.{suffix}").exists()]
        if not found:
            raise UsageError(
                f"{whole} holds all the splits, and {split}ListFile.txt is not beside it to tell them apart."
            )
        lists[split] = found[0]
    return Split(name, whole, lists)


def _listed_in(path: Path) -> list[str]:
    """One id on each line, even in valListFile.json."""
    text = files.read_text(path, MAX_LIST_BYTES).strip()
    try:
        names = [str(name) for name in json.loads(text)] if text.startswith("[") else text.split()
    except ValueError as error:
        raise UsageError(f"{path} cannot be read as JSON: {error}.") from None
    if not names:
        raise UsageError(f"{path} lists no dialogue.")
    return names


def refuse_others(folder: Path) -> None:
    """Unless the folder also has a file of dialogues that can be read."""
    if any(files.find_split(folder, name) for name in ("train", *_LISTED, "data")):
        return
    for layout, patterns in _OTHERS.items():
        if found := next((path for pattern in patterns for path in folder.glob(pattern)), None):
            raise UsageError(f"{found} belongs to {layout}, which surefoot does not read. {USE_INSTEAD}")
    for inner in (folder / "MultiWOZ_2.1", folder / "data" / "MultiWOZ_2.1", folder / "data" / "multiwoz"):
        if inner.is_dir():
            raise UsageError(f"{folder} holds no dialogues itself. Give env.data={inner}.")
    if (archive := folder / "data" / "MultiWOZ_2.1.zip").exists():
        raise UsageError(f"{folder} holds no dialogues itself. Unpack {archive}, and give its folder as env.data.")
