"""`surefoot eval`."""

import json
from typing import Annotated, Any

import typer

from surefoot.cli.arguments import AsJson, RunFolder, Settings, Trust, WhichCheckpoint
from surefoot.cli.output import reserved_stdout


def evaluate(
    run: RunFolder,
    settings: Settings = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", min=1, help="By default `eval.episodes`.")] = None,
    checkpoint: WhichCheckpoint = "last",
    greedy: Annotated[bool | None, typer.Option("--greedy/--stochastic", help="By default `eval.greedy`.")] = None,
    opponent: Annotated[
        str | None, typer.Option(metavar="random|scripted|self|DIR|gtp:COMMAND", help="The other team.")
    ] = None,
    group: Annotated[str | None, typer.Option("--as", metavar="GROUP", help="Whose score to give.")] = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Score a trained policy on fresh episodes."""
    with reserved_stdout():
        from surefoot.api.evaluate import evaluation_settings, score
        from surefoot.config.text import parse_overrides
        from surefoot.runs.trust import granted

        flags = evaluation_settings(episodes, greedy, opponent)
        with granted(trust):
            result = score(run, parse_overrides(settings or []) | flags, checkpoint, group)
    print(json.dumps(result) if as_json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    from surefoot.api.evaluate import named_scores
    from surefoot.runs.display import number, printable

    against = f" against {result['opponent']}" if result["opponent"] else ""
    manner = "greedy" if result["greedy"] else "sampled"
    lines = [
        f"{result['group']}{against}, at step {result['step']:,}: {result['episodes']:,} episodes, {manner} actions"
    ]
    scores = named_scores(result)
    parts = {name: mean for name, mean in result["metrics"].items() if "/" in name and not name.startswith("env/")}
    whole = {name: mean for name, mean in scores.items() if name not in parts}
    for name, mean in whole.items():
        line = f"  {name:{max(map(len, whole))}}  {'none' if mean is None else number(mean):>9}"
        if mean is not None and (interval := result["intervals"].get(name)):
            line += f"   95% interval {number(interval[0])} to {number(interval[1])}"
        lines.append(line)
    lines += _by_part({name: "-" if mean is None else number(mean) for name, mean in parts.items()})
    if "records" in result:
        lines.append(f"The games are in {result['records']}")
    if result["cut_episodes"]:
        cut = f"{result['cut_episodes']:,} episodes were cut by an env fault"
        lines.append(f"{cut}, and count as no better than the worst whole one.")
    if outlying := result.get("outlying_episodes"):
        blown_up = f"{outlying:,} episodes had rewards far beyond all others"
        lines.append(f"{blown_up}, and count as no better than the worst whole one.")
    if result["unfinished_episodes"]:
        lines.append(f"{result['unfinished_episodes']:,} episodes had not ended at eval.max_steps, and were stopped.")
    return printable("\n\n".join([*result.get("transcripts", ()), "\n".join(lines)]))


def _by_part(cells: dict[str, str]) -> list[str]:
    """Metrics named PART/METRIC, such as `hotel/success`, as a table with a column for each part."""
    names = [name.split("/", 1) for name in cells]
    parts, metrics = (list(dict.fromkeys(name[axis] for name in names)) for axis in (0, 1))
    rows = [["", *parts], *([metric, *(cells.get(f"{part}/{metric}", "-") for part in parts)] for metric in metrics)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return ["", *table] if cells else []
