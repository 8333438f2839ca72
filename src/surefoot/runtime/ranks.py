"""The processes that train one policy together, and the few things that they do as one.

Every rank must make the same calls in the same order. A rank that fails simply leaves: it notes why in the store, its
connections close, and the others' next call raises that error.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from surefoot import errors
from surefoot.guard.incidents import Incident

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
    messages: Any = None
    """While connected, the process group of `from_first`. In it the others wait long for rank 0."""

    def share_of(self, total: int) -> range:
        """This rank's part of so many things."""
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, in place. It is the same on each, bit for bit."""
        if self.size > 1:
            with self._together():
                dist.all_reduce(tensor, async_op=True).wait()  # NCCL raises only from `wait`.
        return tensor

    def gather(self, value: T) -> list[T]:
        """Each rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            with self._together():
                dist.all_gather_object(values, value)
        return values

    def from_first(self, value: T) -> T:
        """Rank 0's value."""
        box = [value]
        if self.size > 1:
            with self._together():
                dist.broadcast_object_list(box, group=self.messages)
        return box[0]

    def align(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the others' `tensors` with those of rank 0."""
        if self.size > 1:
            with self._together():
                for tensor in tensors:
                    dist.broadcast(tensor, 0, async_op=True).wait()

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
    def _together(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            late = any(words in str(error).lower() for words in ("timed out", "timing out"))  # gloo's, and NCCL's
            how = "did not answer within ranks.timeout_seconds" if late else "was killed, or its connection broke"
            raise self.last_words() or RankLost(f"Another rank {how}.") from error


ALONE = Ranks()
