"""`surefoot replay`."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import Settings, Trust
from surefoot.errors import NumericalFault, UsageError


def replay(
    incident: Annotated[Path, typer.Argument(metavar="INCIDENT", help="A folder such as DIR/incidents/0001.")],
    settings: Settings = None,
    trust: Trust = False,
) -> None:
    """Run an incident's failing operator, or update, again. Exits 3 if it still fails."""
    from surefoot.guard.incidents import read_incident, render
    from surefoot.runs.display import printable

    saved, folder = read_incident(incident), incident if incident.is_dir() else incident.parent
    print(printable(render(saved, folder)), end="\n\n")
    if saved.evidence.get("replay") == "update":
        from surefoot.api.replay import replay_update
        from surefoot.config.text import parse_overrides
        from surefoot.runs.trust import granted

        with granted(trust):
            again = replay_update(folder, parse_overrides(settings or []))
        reproduced, lines = again is not None, [render(again)] if again else []
    elif settings:
        raise UsageError(f"{settings[0]}: only the replay of an update takes settings.")
    elif saved.evidence.get("replay") == "operator":
        from surefoot.guard.watching.replay import replay_call

        reproduced, lines = replay_call(saved)
    else:
        raise UsageError("This incident has nothing to run again: no operator with saved inputs is to blame for it.")
    print("Run again:", *map(printable, lines), "It fails again." if reproduced else "It does not fail now.", sep="\n")
    if reproduced:
        raise typer.Exit(NumericalFault.exit_status)
