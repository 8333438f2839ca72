"""The games of a folder, an archive or one file, as examples to learn from."""

import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from surefoot.envs.game import Recorded, Recordings
from surefoot.errors import UsageError
from surefoot.tasks.go import rules
from surefoot.tasks.go.records.sgf import MAX_FILE_BYTES, GameRecord, Unusable, record_of, trees_in
from surefoot.tasks.go.table import Table

_GAMES = (".sgf", ".sgfs", ".sgf.gz")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def _is_listed(name: str, endings: tuple[str, ...]) -> bool:
    """macOS leaves a `._` file beside each one that it packs."""
    return name.lower().endswith(endings) and not PurePosixPath(name).name.startswith("._")


def _read(name: str, file: IO[bytes]) -> bytes:
    with file:
        return (gzip.GzipFile(fileobj=file, mode="rb") if name.lower().endswith(".gz") else file).read(
            MAX_FILE_BYTES + 1
        )


def sgf_files_in(path: Path) -> Iterator[tuple[str, bytes]]:
    """The SGF in one file, with its name in the archive, or "" if the file is no archive."""
    if _is_listed(path.name, _TARS):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and _is_listed(member.name, _GAMES) and (file := tar.extractfile(member)):
                    yield member.name, _read(member.name, file)
    elif _is_listed(path.name, (".zip",)):
        with zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if _is_listed(name, _GAMES)):
                yield name, _read(name, archive.open(name))
    else:
        yield "", _read(path.name, path.open("rb"))


def _example(name: str, record: GameRecord, board: rules.Board) -> Recorded:
    """Raises Unusable."""
    if record.size != board.size:
        raise Unusable(f"is on {record.size}x{record.size}, and env.size is {board.size}")
    table = Table(board, record.komi)
    start, actions, shown = None, list[int](), list[bool]()
    for number, move in enumerate(record.replay(table)):
        if number != len(table.moves):
            raise Unusable("adds or removes stones in the middle of the game")
        if start is None or (move.player == 0 and not any(player for player, _ in table.moves)):
            start, actions, shown = table.position(move.player), [], []  # Some write a handicap as moves.
        elif move.player != table.turn:
            actions, shown = [*actions, table.pass_action], [*shown, False]
        actions.append(move.action)
        shown.append(True)
    if start is None:
        raise Unusable("has no moves")
    lead = record.lead
    if lead is not None and np.isfinite(lead):  # Records leave out the last passes, which a player must learn too.
        missing = max(0, 2 - table.passes)
        actions, shown = actions + [table.pass_action] * missing, shown + [True] * missing
    result = None if lead is None else rules.result(board, lead if np.isfinite(lead) else np.sign(lead) * board.size)
    return Recorded(name, start, np.array(actions, np.int16), np.array(shown), result)


class _Reader:
    def __init__(self, board: rules.Board, state_size: int) -> None:
        self._board, self._state_size = board, state_size
        self._starts: dict[bytes, np.ndarray] = {}
        self._names: dict[tuple[int, bytes], str] = {}
        self.found = Recordings([], [])

    def read_file(self, path: Path, label: str) -> None:
        try:
            for inner, data in sgf_files_in(path):
                self._read_games("/".join(filter(None, (label, inner))), data)
        except _DAMAGE as error:
            reason = getattr(error, "strerror", None) or error
            self.found.unusable.append((label, f"cannot be read to its end ({reason})"))

    def _read_games(self, name: str, data: bytes) -> None:
        try:
            trees = trees_in(data)
        except Unusable as reason:
            return self.found.unusable.append((name, str(reason)))
        for number, tree in enumerate(trees, 1):
            label = f"{name}#{number}" if len(trees) > 1 else name
            try:
                self._keep(_example(label, record_of(tree), self._board))
            except Unusable as reason:
                self.found.unusable.append((label, str(reason)))

    def _keep(self, game: Recorded) -> None:
        """Games share their first states. A game that came twice could be both learned and held out."""
        start = game.start[: self._state_size]
        start = self._starts.setdefault(start.tobytes(), start)
        first = self._names.setdefault((id(start), game.actions.tobytes()), game.name)
        if first != game.name:
            raise Unusable(f"repeats {first}")
        self.found.games.append(game._replace(start=start))


def read_collection(path: Path, board: rules.Board, state_size: int) -> Recordings:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give an SGF file, a folder, or a .zip or .tar.gz of them.")
    reader = _Reader(board, state_size)
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if _is_listed(file.name, (*_GAMES, *_TARS, ".zip")) and file.is_file():
                reader.read_file(file, file.relative_to(path).as_posix())
    else:
        reader.read_file(path, path.name)
    reader.found.games.sort(key=lambda game: game.name)  # So that a folder and its archive give the same run.
    return reader.found
