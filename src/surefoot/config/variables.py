"""`${env:NAME}` in a setting. It is stored as written, and stands for that environment variable where it is used."""

import os
import re

from surefoot.errors import UsageError

VARIABLE = re.compile(r"\$(\$?)\{env:([^{}]+)\}")
"""With a second dollar sign in front, it is plain text."""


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
