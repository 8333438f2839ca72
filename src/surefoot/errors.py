"""The errors that surefoot raises on purpose. Each carries the exit status that the command line gives for it."""

import difflib
import signal
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class SurefootError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class UsageError(SurefootError):
    """A bad command, setting or input file. Nothing was changed."""

    exit_status = 2


class NewerFormat(UsageError):
    """A file that a later release has written."""


class Untrusted(UsageError):
    """Stored settings name code, a host or a variable, and this user has not vouched for it."""

    def __init__(self, holder: object, settings: Iterable[str] = ()) -> None:
        listed = "".join(f"\n    {setting}" for setting in settings)
        advice = (
            " names code, a host or a variable, and is not signed as yours. Nothing of this was used:"
            f"{listed}\nIf you trust it, add --trust (trust=True in Python), or give each of these settings yourself."
        )
        super().__init__(f"{holder}{advice}" if listed else holder)  # A pickle gives the whole message as `holder`.


class EnvError(SurefootError):
    """An environment raised, died or broke its contract."""


class StorageError(SurefootError):
    """A run's files could not be written."""


class NumericalFault(SurefootError):
    """A bad number stopped the run. `cause` is one of the ids that `surefoot explain` lists."""

    exit_status = 3

    def __init__(self, message: str, cause: str = "unknown") -> None:
        super().__init__(message)
        self.cause = cause


class Interrupted(SurefootError):
    """A signal stopped the run, after it had saved."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def refuse_newer(path: object, found: object, known: int) -> None:
    """`found` is whatever the file gives as its format."""
    if isinstance(found, int | float) and found > known:
        raise NewerFormat(f"{path} has format {found}; this surefoot reads up to {known}. Upgrade it.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, suggesting the closest known word; empty if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f'This needs {module} ({error}). In surefoot\'s folder, run: pip install ".[{extra}]"'
        ) from error
