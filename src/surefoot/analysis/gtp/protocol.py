"""GTP's lines: numbers, comments, `=` and `?`, and the replies that go on until the next command."""

import inspect
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

from surefoot.analysis.inbox import Inbox
from surefoot.errors import SurefootError
from surefoot.tasks.go.table import IllegalMove

MAX_LINE = 65_536
Reply = str | Iterator[str] | None
"""A text, or lines to send as they come."""
Commands = Mapping[str, Callable[..., Reply]]
_PLAYERS = {"b": 0, "black": 0, "w": 1, "white": 1}


class Refused(Exception):
    """The text of a `?` reply. GTP fixes most of them."""


def is_colour(word: str) -> bool:
    return word.lower() in _PLAYERS


def player_of(colour: str) -> int:
    if not is_colour(colour):
        raise ValueError
    return _PLAYERS[colour.lower()]


def _answer(commands: Commands, words: list[str]) -> tuple[str, Reply]:
    if not words or words[0] not in commands:
        return "?", "unknown command"
    command, arguments = commands[words[0]], words[1:]
    try:
        inspect.signature(command).bind(*arguments)
    except TypeError:
        return "?", "syntax error"
    try:
        return "=", command(*arguments)
    except IllegalMove:
        return "?", "illegal move"
    except ValueError:
        return "?", "syntax error"
    except (Refused, SurefootError) as error:
        return "?", " ".join(str(error).split())  # An empty line would end the reply.


def serve(commands: Commands, inbox: Inbox, replies: BinaryIO) -> None:
    """Until `quit`, or the end of the input."""

    def send(text: str) -> None:
        replies.write(f"{text}\n".encode(errors="replace"))
        replies.flush()

    while line := inbox.take():
        text = re.sub(r"[\x00-\x08\x0a-\x1f\x7f]", "", line.text)
        if not (words := text.partition("#")[0].split()):
            continue
        number = words.pop(0) if re.fullmatch("[0-9]+", words[0]) else ""
        sign, reply = ("?", "line too long") if line.is_cut else _answer(commands, words)
        if not isinstance(reply, Iterator):
            send(f"{sign}{number} {reply or ''}\n")
        else:
            send(f"{sign}{number}")
            try:
                for part in reply:
                    send(part)
            except SurefootError as error:  # It is too late for a `?`.
                logging.getLogger("surefoot").error("%s", error)
            send("")
        if (sign, words) == ("=", ["quit"]):
            return
