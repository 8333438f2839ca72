"""A job's process: train one seed of one trial up to a rung, and score it."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import filelock

from surefoot.errors import Interrupted, NumericalFault, SurefootError
from surefoot.runs.folder import SUMMARY
from surefoot.training import api, devices, trained
from surefoot.training.scale import processes


def work(source: str, settings: dict[str, Any], run: Path) -> dict[str, Any]:
    """The fields of an `Outcome`."""
    try:
        summary = api.start(source, settings, run, resume=True, force=False, audience=api.Audience()).summary
        result = trained.score(
            run, {"device": settings.get("device", "cpu"), "threads": settings["threads"]}, "last", None
        )
    except Interrupted:
        raise
    except NumericalFault as fault:
        incidents = json.loads((run / SUMMARY).read_bytes())["incidents"]
        return {"error": str(fault), "cause": fault.cause, "incidents": incidents}
    except SurefootError as error:
        return {"error": str(error)}
    scores = {"return": result["return"], "length": result["length"], **result["metrics"]}
    return {"scores": scores, "incidents": summary["incidents"]}


def _save_and_go() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def main(order: str, answer: str) -> None:
    processes.when_orphaned(_save_and_go)
    devices.keep_freed_memory()
    source, settings, run = json.loads(order)
    try:
        with filelock.FileLock(Path(run, ".job.lock")):  # The job of a sweep that was just killed may still be saving.
            Path(answer).write_text(json.dumps(work(source, settings, Path(run))))
    except Interrupted as stop:
        sys.exit(stop.exit_status)


if __name__ == "__main__":
    main(*sys.argv[1:])
