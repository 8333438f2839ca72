"""The `surefoot` command. Each subcommand is one thin file that imports its heavy parts only when it runs."""

import os
import sys

import typer

from surefoot import __version__
from surefoot.cli import (
    chat,
    check,
    episodes,
    evaluate,
    explain,
    export,
    gtp,
    import_network,
    render,
    replay,
    report,
    resume,
    review,
    sweep,
    train,
    watch,
)
from surefoot.errors import SurefootError

SPINS = 3000
"""How long torch's idle threads spin before they sleep. At GNU OpenMP's own 300,000, one other busy process on their
cores makes training about eight times slower."""

# Rich would double the time that --help takes.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(train.train)
app.command()(resume.resume)
app.command("eval")(evaluate.evaluate)
app.command()(sweep.sweep)
app.command()(render.render)
app.command(short_help="Write one HTML file about runs.")(report.report)
app.command()(export.export)
app.command("import")(import_network.import_network)
app.command()(gtp.gtp)
app.command(short_help="Be a Go analysis engine for KaTrain.")(gtp.analysis)
app.command()(review.review)
app.command()(chat.chat)
app.command()(episodes.episodes)
app.command(
    context_settings=watch.SETTINGS, add_help_option=False, short_help="Find the first bad number in any script."
)(watch.watch)
app.command(short_help="Look for bad numbers in checkpoints or an env.")(check.check)
app.command()(replay.replay)
app.command(short_help="Explain a setting, a cause or a preset.")(explain.explain)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version and exit.")
) -> None:
    """Fast reinforcement learning that does not lose a run to a bad number."""
    if version:
        print(__version__)
        raise typer.Exit
    # The variable is read once, when torch is imported. After that, runtime/spinning.py has another way.
    if context.invoked_subcommand != "watch" and "OMP_WAIT_POLICY" not in os.environ and "torch" not in sys.modules:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


def main() -> None:
    try:
        app()
    except SurefootError as error:
        from surefoot.runs.display import printable

        print(f"surefoot: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
