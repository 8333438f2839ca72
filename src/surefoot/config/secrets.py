"""Keeps the settings that look like secrets out of what is shared: reports, incidents and Weights & Biases."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from surefoot.guard.credentials import MASK, credential_spans, is_reference, is_secret, masked_text

SHORTEST_SOUGHT = 4
"""A shorter secret is masked in the settings, but is not looked for in other texts, where it would match by chance."""
_VARIABLE = re.compile(r"\$\{env:(\w+)")


def masked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested or dotted settings, with *** for each secret. `${env:NAME}` stays as it is."""
    found: set[str] = set()
    copy = _masked(settings, False, found)
    return scrubbed(copy, _sought(text for text in found if not is_reference(text)), names=False)


def secrets_in(settings: Mapping[str, Any]) -> set[str]:
    """What `masked` hides, and what a secret's `${env:NAME}` stands for here: for `scrubbed` to find in other texts."""
    found: set[str] = set()
    _masked(settings, False, found)
    variables = {name for text in found for name in _VARIABLE.findall(text)}
    return _sought([*(text for text in found if not is_reference(text)), *(os.getenv(name, "") for name in variables)])


def _sought(secrets: Iterable[str]) -> set[str]:
    return {secret for secret in secrets if len(secret) >= SHORTEST_SOUGHT and secret != MASK}


def scrubbed(value: Any, secrets: Collection[str], *, names: bool = True) -> Any:
    """A copy of a text, or of lists and dicts of texts, without the `secrets` and without other evident credentials.

    With `names`, the keys of dicts are scrubbed too.
    """
    spellings = {
        spelt for secret in secrets for spelt in (secret, repr(secret)[1:-1], quote(secret.encode(errors="replace")))
    }
    pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))

    def scrub(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {scrub(key) if names else key: scrub(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [scrub(each) for each in item]
        if not isinstance(item, str) or is_reference(item):
            return item
        return masked_text(pattern.sub(MASK, item) if spellings else item, code=True)

    return scrub(value)


def _masked(value: Any, hidden: bool, found: set[str]) -> Any:
    """All that lies under a secret's name is `hidden`."""
    if isinstance(value, Mapping):
        return {key: _masked(item, hidden or is_secret(_name(key, value), item), found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, hidden or _is_named_secret(value, index), found) for index, item in enumerate(value)]
    if value is None or isinstance(value, bool):
        return value
    if hidden:
        found.add(str(value))
        return value if is_reference(str(value)) else MASK
    if isinstance(value, str):
        found.update(f"${{env:{name}}}" for name in _VARIABLE.findall(value) if is_secret(name, os.getenv(name)))
        found.update(value[start:end] for start, end in credential_spans(value))
        return masked_text(value)
    return value


def _name(key: Any, mapping: Mapping[Any, Any]) -> str:
    """In `{name: API_KEY, value: ...}`, the name stands beside the value."""
    return str(mapping.get("name", key) if key == "value" else key)


def _is_named_secret(words: list[Any] | tuple[Any, ...], index: int) -> bool:
    """The second of `[--token, VALUE]` in a command's words, or of the pair `[Authorization, VALUE]`."""
    name = words[index - 1] if index else None
    if not isinstance(name, str) or "=" in name or str(words[index]).startswith("--"):
        return False
    return (name.startswith("-") or len(words) == 2) and is_secret(name, words[index])
