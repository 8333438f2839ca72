"""Signatures that only this user can make, by a secret key that never leaves their account."""

import contextlib
import hmac
import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

KEY_BYTES = 32
_OWN_PROCESS = secrets.token_bytes(KEY_BYTES)
"""The key where no file can be written."""


def _key_files() -> list[Path]:
    """The second is for an account whose home cannot be written, as on many clusters and in containers."""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111  # It never raises.
    spare = Path(tempfile.gettempdir(), f"surefoot-{_user()}", "key")
    return [Path(settings, "surefoot", "key"), spare] if Path(settings).is_absolute() else [spare]


def _user() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def _is_ours(file: Path, status: os.stat_result) -> bool:
    return status.st_uid == file.parent.lstat().st_uid == _user()


def _read(file: Path) -> bytes | None:
    try:
        with file.open("rb") as opened:
            # Anybody can put a key of their own in the temporary folder.
            planted = file.parent.name != "surefoot" and not _is_ours(file, os.fstat(opened.fileno()))
            key = opened.read(KEY_BYTES + 1)
    except OSError:
        return None
    return key if len(key) == KEY_BYTES and not planted else None


def _create(file: Path) -> None:
    """A link cannot replace a file, so runs that start together end up with the same key."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as scratch:  # Only its owner can read it.
            scratch.write(secrets.token_bytes(KEY_BYTES))
            scratch.flush()
            os.fsync(scratch.fileno())
            os.link(scratch.name, file)


def _signature(key: bytes, message: Any) -> str:
    return hmac.new(key, json.dumps(message).encode(), "sha256").hexdigest()


def sign(message: Any) -> str:
    for file in _key_files():
        if _read(file) is None:
            _create(file)
        if key := _read(file):
            return _signature(key, message)
    return _signature(_OWN_PROCESS, message)


def is_signed(message: Any, signatures: list[str]) -> bool:
    keys = [_OWN_PROCESS, *(_read(file) for file in _key_files())]
    return any(_signature(key, message) in signatures for key in keys if key)
