"""The processes that train one policy together, and the few things that they do as one.

Every rank must make the same calls in the same order. A rank that fails simply leaves: it notes why in the store, its
connections close, and the others' next call raises that error.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

from surefoot import errors
from surefoot.guard.incidents import Incident
from surefoot.runtime.links import Link

T = TypeVar("T")
_LAST_WORDS = "last words"


class RankLost(errors.SurefootError):
    """Another rank is gone without a word, or does not answer."""


@dataclass
class Ranks:
    """With a `size` of 1, every method gives back what it got."""

    rank: int = 0
    size: int = 1
    store: Any = None
    is_local: bool = False
    """Whether `workers` has started them, and so they are on one machine."""
    link: Link | None = None
    """While they are connected."""

    def share_of(self, total: int) -> range:
        """This rank's part of so many things."""
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, in place. It is the same on each, bit for bit."""
        if self.size > 1:
            with self.together() as link:
                link.total(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Each rank's value, on every rank."""
        if self.size == 1:
            return [value]
        with self.together() as link:
            return link.gather(value)

    def from_first(self, value: T) -> T:
        """Rank 0's value."""
        if self.size == 1:
            return value
        with self.together() as link:
            return link.from_first(value)

    def align(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the others' `tensors` with those of rank 0."""
        if self.size > 1:
            with self.together() as link:
                for tensor in tensors:
                    link.align(tensor)

    def first(self, incident: Incident | None) -> Incident | None:
        """The incident of the lowest rank that has one, saying where it was."""
        found = {rank: each for rank, each in enumerate(self.gather(incident)) if each}
        return self.located(found[min(found)], list(found)) if found else None

    def located(self, incident: Incident, ranks: list[int]) -> Incident:
        if self.size == 1 or not ranks:
            return incident
        where = "every rank" if len(ranks) == self.size else f"rank {ranks[0]} of ranks 0 to {self.size - 1}"
        evidence = incident.evidence | {"rank": ranks[0], "ranks": ranks}
        return replace(incident, message=f"{incident.message} That was on {where}.", evidence=evidence)

    def leave(self, error: BaseException) -> None:
        """Say why this rank is about to go, unless another has said so first."""
        if isinstance(error, RankLost):  # It is not the cause, and rank 0 can tell which rank died.
            return
        known = isinstance(error, errors.SurefootError)
        kind = type(error).__name__ if known and hasattr(errors, type(error).__name__) else "SurefootError"
        message = str(error) if known else f"{type(error).__name__}: {error}"
        words = {"kind": kind, "message": f"Rank {self.rank}: {message}", "fields": vars(error) if known else {}}
        with contextlib.suppress(RuntimeError):  # The store may have gone with the rank that held it.
            self.store.compare_set(_LAST_WORDS, "", json.dumps(words))

    def last_words(self) -> errors.SurefootError | None:
        """The error of the first rank that left."""
        with contextlib.suppress(RuntimeError):
            if self.store.check([_LAST_WORDS]):
                words = json.loads(self.store.get(_LAST_WORDS))
                error = getattr(errors, words["kind"])(words["message"])
                vars(error).update(words["fields"])
                return error
        return None

    @contextlib.contextmanager
    def together(self) -> Iterator[Any]:
        """Gives the link, and turns its errors into that of the rank that left."""
        try:
            yield self.link
        except OSError as error:
            late = isinstance(error, TimeoutError)
            how = "did not answer within ranks.timeout_seconds" if late else "was killed, or its connection broke"
            raise self.last_words() or RankLost(f"Another rank {how}.") from error


ALONE = Ranks()
