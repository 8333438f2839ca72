"""Finds and reads the files of a MultiWOZ folder."""

import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surefoot.errors import UsageError
from surefoot.guard import archives

MAX_DATABASE_BYTES, MAX_SPLIT_BYTES = 20_000_000, 600_000_000


def find_split(folder: Path, split: str) -> Path | None:
    return next((path for suffix in (".json", ".json.zip") if (path := folder / f"{split}{suffix}").exists()), None)


def read_json(path: Path, limit: int, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """A JSON file of up to `limit` bytes, or the only one in a zip file. `hook` replaces each object as it is read."""
    try:
        return json.loads(_read(path, limit), object_hook=hook)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UsageError(f"{path} is not a sound zip file: {error}.") from None
    except (ValueError, RuntimeError) as error:
        raise UsageError(f"{path} cannot be read as JSON: {error}.") from None


def read_text(path: Path, limit: int) -> str:
    try:
        data = _read(path, limit)
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not text in UTF-8.") from None


def _read(path: Path, limit: int) -> bytes:
    too_large = UsageError(f"{path} holds over {limit:,} bytes, the limit.")
    if path.suffix != ".zip":
        if path.stat().st_size > limit:
            raise too_large
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden twin of each file that it zips.
        members = [each for each in archive.infolist() if Path(each.filename).match("[!.]*.json")]
        if len(members) != 1:
            raise UsageError(f"{path} should hold one .json file, but holds {len(members)}.")
        if members[0].file_size > limit:
            raise too_large
        archives.TEXT.require(path, members[0].file_size, path.stat().st_size)
        return archives.read_member(archive, members[0])
