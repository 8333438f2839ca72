"""`${env:NAME}` in a setting. It is stored as written, and stands for that environment variable where it is used."""

import os
import re
from typing import Any

from surefoot.errors import UsageError

VARIABLE = re.compile(r"\$(\$?)\{env:([^{}]+)\}")
"""With a second dollar sign in front, it is plain text."""
SHORTEST_SOUGHT = 4
"""A shorter value would turn up in a text by chance."""


def has_variable(text: str) -> bool:
    return any(not match[1] for match in VARIABLE.finditer(text))


def expand(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            raise UsageError(f"A setting holds {match[0]}, but there is no environment variable {name}. Set it.")
        return os.environ[name]

    return VARIABLE.sub(value, text)


def put_back(texts: Any, settings: object) -> Any:
    """A text or a list of texts, with `${env:NAME}` again wherever it quotes a variable of the `settings`."""
    if isinstance(texts, list):
        return [put_back(text, settings) for text in texts]
    values = {os.environ.get(name, ""): name for escaped, name in VARIABLE.findall(repr(settings)) if not escaped}
    sought = sorted((value for value in values if len(value) >= SHORTEST_SOUGHT), key=len, reverse=True)
    if not sought or not isinstance(texts, str):
        return texts
    return re.sub("|".join(map(re.escape, sought)), lambda match: f"${{env:{values[match[0]]}}}", texts)
