"""Keeps arrays that are slow to work out in the user's cache folder, under a hash of all that they follow from."""

import contextlib
import hashlib
import json
import logging
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import UsageError
from surefoot.guard.files import read_tensors, write_tensors

FORMAT = 2
"""Raise it whenever the same mesh and settings would give other arrays."""
MAX_BYTES = 4_000_000_000
SUFFIX = ".safetensors"

Arrays = dict[str, np.ndarray]


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  # It never raises.
    return Path(home, "surefoot", "scenes")


def key_of(content: bytes, settings: object) -> str:
    """`settings` must have a `repr` that tells all of them."""
    return hashlib.sha256(hashlib.sha256(content).digest() + repr((FORMAT, settings)).encode()).hexdigest()


def _checksum(arrays: Arrays, details: str) -> str:
    """The rules check no index, so a damaged array must never reach them."""
    total = zlib.crc32(details.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), zlib.crc32(array.ravel().data, total))
    return str(total)


def load(key: str) -> tuple[Arrays, Any] | None:
    """The arrays and the details that were stored, or None if they are absent, damaged or of another format."""
    file = folder() / (key + SUFFIX)
    try:
        tensors, metadata = read_tensors(file)
    except UsageError:
        return None
    arrays, details = {name: tensor.numpy() for name, tensor in tensors.items()}, metadata.get("details", "")
    if metadata.get("format") != str(FORMAT) or metadata.get("checksum") != _checksum(arrays, details):
        return None
    with contextlib.suppress(OSError):
        os.utime(file)
    return arrays, json.loads(details)


def store(key: str, arrays: Arrays, details: Any = None) -> None:
    text = json.dumps(details)
    metadata = {"format": str(FORMAT), "details": text, "checksum": _checksum(arrays, text)}
    try:
        folder().mkdir(parents=True, exist_ok=True)
        write_tensors(folder() / (key + SUFFIX), arrays, metadata)
    except OSError as error:
        message = "Cannot write to %s (%s), so scenes are prepared again each time. XDG_CACHE_HOME can move it."
        logging.getLogger("surefoot").warning(message, folder(), error.strerror)
        return
    _trim()


def _trim() -> None:
    """Delete the files that were used longest ago, down to MAX_BYTES."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        files, kept = {file: file.stat() for file in folder().glob(f"*{SUFFIX}")}, 0
        for file in sorted(files, key=lambda file: -files[file].st_mtime_ns):
            kept += files[file].st_size
            if kept > MAX_BYTES:
                file.unlink()
