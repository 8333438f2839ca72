"""How to watch. Imports nothing heavy, so that the command line can use it."""

from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import UsageError

DEFAULT_OUT = "surefoot-watch"
MAX_RECOVERIES = 100


@dataclass(frozen=True)
class Options:
    out: Path
    recover: bool = False
    trace: bool = False
    max_recoveries: int = MAX_RECOVERIES

    def __post_init__(self) -> None:
        object.__setattr__(self, "out", Path(self.out).absolute())  # the program may change its directory
        existing = next(folder for folder in (self.out, *self.out.parents) if folder.exists())
        if not existing.is_dir():
            raise UsageError(f"Incidents cannot be saved in {self.out}: {existing} is not a folder.")
        if self.max_recoveries < 0:
            raise UsageError(f"The limit on recoveries must be 0 or more, not {self.max_recoveries}.")
