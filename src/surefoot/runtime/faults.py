"""How the trainer notices a bad number, and where it reports one."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

import torch
from torch import Tensor

from surefoot.config.guard import Guard
from surefoot.errors import EnvError, NumericalFault
from surefoot.guard.causes import WARNINGS
from surefoot.guard.incidents import Incident, IncidentLog, render
from surefoot.policy.actions import LARGEST

RECENT_STEPS = 2000
ENV_ERROR = "env-error"


class FiniteCheck:
    """A range check that answers at once or, while `deferred`, only sets a flag on the device.

    Work that ran deferred and `tripped` is undone and repeated with answers at once, to find the place.
    """

    def __init__(self, device: torch.device, enabled: bool = True) -> None:
        self.enabled = enabled
        self.deferred = False
        self._sound = torch.ones((), dtype=torch.bool, device=device)

    def outside(self, tensor: Tensor | float, low: float = -LARGEST, high: float = LARGEST) -> bool:
        """Whether any entry lies outside low..high. NaN does, because it fails every comparison."""
        if not isinstance(tensor, Tensor):
            return self.enabled and not low <= tensor <= high
        if not self.enabled or not tensor.numel():
            return False
        least, most = (tensor, tensor) if tensor.ndim == 0 else torch.aminmax(tensor)
        if self.deferred:
            self._sound &= (least >= low) & (most <= high)
            return False
        return not (least.item() >= low and most.item() <= high)

    def tripped(self) -> bool:
        """Read and clear the flag. This waits for the device."""
        sound = bool(self._sound)
        self._sound.fill_(True)
        return not sound


@dataclass
class FaultRate:
    """Faults of the env or game, judged over at least `RECENT_STEPS` steps."""

    steps: int = 0
    faults: int = 0

    def exceeds(self, limit: float, steps: int, faults: int) -> str | None:
        """Count these in, and give the reason to stop if there is one. A limit of 1 is none."""
        steps += self.steps
        recent = self.faults + faults
        self.steps, self.faults = (steps, recent) if steps < RECENT_STEPS else (0, 0)
        if faults and limit < 1 and recent > limit * max(steps, RECENT_STEPS):
            return f"{recent:,} of the last {steps:,} steps had a fault, above guard.max_fault_rate={limit:g}"
        return None


class Listener(Protocol):
    def __call__(self, incident: Incident, key: str, steps_on: int = 0) -> None:
        """Hear of a fault that was handled, `steps_on` steps into the rollout. Equal keys mean repeats."""


class LogOnce:
    """The listener outside training, where no incident is stored."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def __call__(self, incident: Incident, key: str, steps_on: int = 0) -> None:
        if key not in self._shown:
            self._shown.add(key)
            logging.getLogger("surefoot").warning("%s", render(incident))


class Reporter:
    """Records each response of the guard, shows it the first time, and stops the run when that is the response."""

    def __init__(self, settings: Guard, done: Callable[[], tuple[int, int]], show: Callable[[str], None]) -> None:
        """`done` gives the steps and the updates that the run has made."""
        self._settings = settings
        self._done = done
        self._show = show
        self.log: IncidentLog
        """Set once the run's folder may be written."""
        self.warnings: list[str] = []
        """Those raised since the last row of metrics."""

    def __call__(self, incident: Incident, key: str, steps_on: int = 0) -> None:
        if self._settings.on_fault == "stop" and not incident.evidence.get("harmless"):
            self.stop(incident, "guard.on_fault is stop", steps_on)
        if folder := self._record(incident, key, steps_on):
            self._show(render(incident, folder))

    def stop(self, incident: Incident, reason: str, steps_on: int = 0) -> NoReturn:
        incident.action = f"Stopped, because {reason}."
        folder = self._record(incident, f"{incident.cause} stop {self._done()[1]}", steps_on)
        if incident.cause == ENV_ERROR:
            raise EnvError(incident.evidence.get("traceback", "") + render(incident, folder))
        raise NumericalFault(render(incident, folder), incident.cause)

    def warn(self, warning: str, message: str) -> None:
        self.warnings.append(warning)
        notice = Incident(warning, message, WARNINGS[warning].advice, when=self._when(0))
        self._show(f"warning: {render(notice)}")

    def note(self, message: str) -> None:
        """Tell of something that is no numerical fault."""
        self._show(message)

    def counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for incident in self.log.incidents:
            counts[incident.cause] += incident.count
        return dict(counts)

    def _when(self, steps_on: int) -> str:
        steps, updates = self._done()
        return f"at step {steps + steps_on:,} (update {updates + 1:,})"

    def _record(self, incident: Incident, key: str, steps_on: int) -> Path | None:
        incident.when = self._when(steps_on)
        steps, updates = self._done()
        incident.evidence |= {"step": steps + steps_on, "update": updates + 1}
        if incident.cause == "transient-corruption" and "rank" in incident.evidence:
            key += f" {incident.evidence['rank']}"  # It points to a machine, so each gets a count of its own.
        return self.log.record(incident, key)
