"""The guard: finds the first bad number in a training run and names its cause. Needs only torch and NumPy.

hooks/      where a foreign program is looked at      tracker, trails   the evidence: births and their trails
syntax      data flow where no hook can see            rules             from evidence to cause
watcher     what happens at a harm                     incidents         how that is stored and shown
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from surefoot.errors import NumericalFault
from surefoot.guard.watching.options import DEFAULT_OUT, MAX_RECOVERIES, Options


@contextmanager
def watch(
    out: str | Path = DEFAULT_OUT, *, recover: bool = False, trace: bool = False, max_recoveries: int = MAX_RECOVERIES
) -> Iterator[None]:
    """Watch the code in a `with` block, as `surefoot watch` does a script.

    At the first harm the report is printed, an incident is saved under `out`, and NumericalFault is raised.
    With `recover`, up to `max_recoveries` bad updates are skipped or undone first. `trace` examines every operator.
    """
    from surefoot.guard.watching.watcher import Watcher

    watcher = Watcher(Options(Path(out), recover, trace, max_recoveries))
    watcher.install()
    try:
        try:
            yield
        except BaseException as error:
            if (incident := watcher.conclude(error)) is None:
                raise
            fault = NumericalFault(f"{incident.cause} at {incident.origin}: {incident.message}", incident.cause)
            raise fault from (error if isinstance(error, Exception) else None)
        if incident := watcher.conclude(None):
            raise NumericalFault(f"{incident.cause} at {incident.origin}: {incident.message}", incident.cause)
    finally:
        watcher.uninstall()
