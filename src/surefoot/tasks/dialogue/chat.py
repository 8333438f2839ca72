"""A conversation in a terminal: the replies, and the commands that look behind them."""

from collections.abc import Callable

from surefoot.tasks.dialogue.conversation import Conversation
from surefoot.tasks.dialogue.transcripts import turn_as_text, values_as_text

HELP = """Ask for a hotel, a restaurant, a sight, a train, a taxi, the hospital or the police.
  /acts    show or hide the acts of both sides
  /belief  what the system believes that you want
  /new     start again
  /quit    leave"""


class Chat:
    def __init__(self, start: Callable[[], Conversation], shows_acts: bool) -> None:
        self._start, self._talk, self._shows_acts = start, start(), shows_acts
        self._last_acts = "  (nothing has been said)"

    def answer(self, line: str) -> str | None:
        """What to print. None ends the chat."""
        command = line.strip().casefold()
        if command in ("/quit", "/exit", "quit", "exit"):
            return None
        if command == "/new":
            self._talk = self._start()
            return "  (a new conversation)"
        if command == "/acts":
            self._shows_acts = not self._shows_acts
            return self._last_acts if self._shows_acts else "  (acts are hidden)"
        if command == "/belief":
            lines = [f"  {domain}: {values_as_text(values)}" for domain, values in self._talk.belief.items()]
            return "\n".join(lines) or "  (nothing yet)"
        if command.startswith("/"):
            return HELP
        reply = self._talk.say(line)
        heard = "  ".join(filter(None, (turn_as_text(reply.heard) if reply.heard else "", reply.cue)))
        self._last_acts = f"  heard   {heard or '(nothing)'}\n  system  {turn_as_text(reply.acts)}"
        return f"{self._last_acts}\n{reply.text}" if self._shows_acts else reply.text
