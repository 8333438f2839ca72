"""`surefoot chat`."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint
from surefoot.errors import UsageError


def chat(
    run: RunFolder,
    settings: Settings = None,
    checkpoint: WhichCheckpoint = "last",
    acts: Annotated[bool, typer.Option("--acts", help="Show the acts of both sides at each turn.")] = False,
    trust: Trust = False,
) -> None:
    """Talk to a run of dialogue-text."""
    import torch

    from surefoot.api.load import load
    from surefoot.config import layers
    from surefoot.config.text import parse_overrides
    from surefoot.policy.agent import Agent
    from surefoot.runs.checkpoints import find_checkpoint
    from surefoot.runs.display import printable
    from surefoot.tasks.dialogue.chat import HELP, Chat

    given = layers.layer(parse_overrides(settings or []))
    options = given.pop("env", {})
    if given:
        raise UsageError(f"{', '.join(given)}: chat takes only the env's keys, such as env.data=FOLDER.")
    agent = load(run, checkpoint, trust=trust)
    if not isinstance(agent, Agent) or not agent.converse(**options).knows_words:
        raise UsageError(f"{run} was not trained on words. Train the preset dialogue-text.")
    if not find_checkpoint(run, checkpoint).record["state"]["trainer"]["perceiving"]["is_finished"]:
        raise UsageError(f"That checkpoint of {run} is from before the policy began to learn. Resume the run first.")
    torch.set_num_threads(1)
    session = Chat(lambda: agent.converse(**options), shows_acts=acts)
    if sys.stdin.isatty():
        print(HELP)
    for line in _typed_lines():
        answer = session.answer(line)
        if answer is None:
            break
        print(printable(answer), flush=True)


def _typed_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if not sys.stdin.isatty():
        yield from sys.stdin
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  With it, input() has line editing and a history.
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> ")
    print()
