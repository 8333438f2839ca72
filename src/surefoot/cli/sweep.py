"""`surefoot sweep`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import AsJson, Trust
from surefoot.cli.output import reserved_stdout
from surefoot.errors import NumericalFault, SurefootError

_WORDS = "Fixed settings, lists to try, seed=0,1,2, and ranges for Optuna: KEY=LOW..HIGH or KEY=log:LOW..HIGH."


def sweep(
    source: Annotated[str, typer.Argument(help="As for `train`.")],
    words: Annotated[list[str], typer.Argument(metavar="KEY=A,B...", help=_WORDS)],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder; by default under runs/.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="By default the whole grid, or 20.")] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", min=1, help="Runs at once; by default one a core.")] = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The score of `eval` to compare.")] = "return",
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower scores are better.")] = False,
    ray: Annotated[bool, typer.Option("--ray", help="Run the jobs on a local Ray; ray.address joins one.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on if the folder holds this sweep, else start.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the sweep in the folder.")] = False,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Train with many settings and seeds, and find the best."""
    with reserved_stdout():
        from surefoot.runs.trust import granted
        from surefoot.sweeps import plan, standings

        goal = plan.Goal(metric, minimize)
        options = plan.Options(out=out, trials=trials, jobs=jobs, goal=goal, ray=ray, resume=resume, force=force)
        with granted(trust):
            result = plan.sweep(source, words, options)
    print(json.dumps(result) if as_json else standings.table(result["trials"], metric))
    if not result["best"]:
        diverged = all(trial["status"] == "diverged" for trial in result["trials"])
        raise (NumericalFault if diverged else SurefootError)(
            f"No trial reached its end. The runs are in {result['path']}"
        )
    if not as_json:
        print(f"\nTo train with the best settings: surefoot train {result['best']}")
