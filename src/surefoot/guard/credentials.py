"""Tells which names and which parts of a text look like secrets. This needs only the standard library."""

import functools
import re
from collections.abc import Iterator

MASK = "***"
LONG_ENOUGH = 8
"""A text this long with a digit in it, under a name such as `key`, is more likely a credential than a word."""

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = re.compile(
    r".*(?:passwords?|passwd|passphrase|passcode|secrets?|credentials?|authorization|apikeys?|accesskey|secretkey"
    r"|privatekey|licen[cs]ekey|(?:api|auth|access)token)|pwd|pw|creds|bearer|cookies?|jwt|webhook"
)
_AT_THE_END = {"token", "auth", "oauth", "pass", "pat", "signature", "sig"}
_KINDS_OF_KEY = {
    *("access", "account", "admin", "api", "app", "auth", "client", "consumer", "deploy", "encryption", "licence"),
    *("license", "master", "private", "refresh", "service", "session", "signing", "ssh", "subscription", "wandb"),
}
_INNOCENT_BEFORE = {
    *("bos", "cls", "end", "eos", "mask", "pad", "sep", "start", "stop", "unk"),  # a tokeniser's tokens
    *("backward", "first", "forward", "render", "second"),  # passes
    *("max", "min", "n", "num", "per"),
}
_AFTERTHOUGHTS = {"b", "base", "header", "hex", "str", "string", "value"}
_REFERENCE = re.compile(r"\$\{env:[^}]*\}")

_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@'\"]{0,256}:(?!\d+[/?#])([^\s'\"]{1,512})@",  # scheme://user:PASSWORD@host
        r"https?://([^\s/:@'\"]{1,512})@",  # https://TOKEN@host
        r"https://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
        r"(?<!\S)(?:-u|--user)[ =][^\s:]{1,256}:([^\s'\"]+)",
        r"\b(?:Bearer|Basic) ((?=[\w.~+/-]{0,64}[\d=-])[\w.~+/=-]{8,})",
        r"\b((?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-)[\w-]{16,}|hf_[A-Za-z\d]{30,}|A[KS]IA[A-Z\d]{16})",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",  # a JSON web token
        r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY-----([^-]+)",
    )
]
_NAMED = re.compile(r"(?<![\w.-])(?P<name>[\w.-]{1,128})(?P<sign>['\"]?\]? ?[=:] ?| +)")
_VALUE = re.compile(r"""(["'])(.{1,4096}?)\1|(?:Bearer |Basic |Token )?([^\s&;,'"()]{1,4096})""")


def is_secret(name: str, value: object) -> bool:
    """Whether `value` looks like a secret when it is called `name`, as `api_key` or `DB_PASSWORD`."""
    words = [word.lower() for word in _WORDS.findall(name)]
    while words and words[-1] in _AFTERTHOUGHTS:
        words.pop()
    if not words or value is None or value == "" or isinstance(value, bool):
        return False
    before, last = ["", *words][-2:]
    if isinstance(value, str) and any(map(_ALWAYS.fullmatch, words)):
        return True
    if before in _INNOCENT_BEFORE:
        return False
    if _ALWAYS.fullmatch(last) or (last in ("key", "keys", "token", "tokens") and before in _KINDS_OF_KEY):
        return True
    if isinstance(value, int | float):
        return last in _AT_THE_END and isinstance(value, int) and abs(value) >= 10 ** (LONG_ENOUGH - 1)
    if last in _AT_THE_END:
        return True
    unlike_a_word = isinstance(value, str) and len(value) >= LONG_ENOUGH and any(map(str.isdigit, value))
    return unlike_a_word and (last == "key" or "token" in words)


def is_reference(text: str) -> bool:
    """`${env:NAME}` says where a secret is, not what it is."""
    return bool(_REFERENCE.fullmatch(text.removeprefix("Bearer ").removeprefix("Basic ").removeprefix("Token ")))


@functools.lru_cache(maxsize=1024)
def _may_be_secret(name: str) -> bool:
    return is_secret(name, "1" * LONG_ENOUGH)


def _spans(text: str, code: bool) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        yield from (found.span(1) for found in shape.finditer(text))
    read_up_to = 0  # No value is read twice, or a long `key=key=key=...` would take minutes.
    for named in _NAMED.finditer(text):
        name, flag = named["name"], named["name"].startswith("-")
        if named.end() < read_up_to or (named["sign"].isspace() and not flag) or not _may_be_secret(name):
            continue
        if not (value := _VALUE.match(text, named.end())):
            continue
        read_up_to = value.end()
        quoted, in_url = bool(value[1]), text[named.start() - 1 : named.start()] in ("?", "&")
        group = 2 if quoted else 3
        is_variable = code and not (quoted or flag or in_url)  # as in `token = logits.argmax()`
        if not is_variable and not value[group].startswith("--") and is_secret(name, value[group]):
            yield value.span(group)


def credential_spans(text: str, *, code: bool = False) -> list[tuple[int, int]]:
    """Where `text` holds credentials: in URLs, after flags such as `--token`, and in NAME=VALUE. They do not overlap.

    In a line of `code`, a value is a credential only if it is quoted.
    """
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_spans(text, code)):
        if is_reference(text[start:end]) or text.endswith("${", 0, start - len("env:")):
            continue
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def masked_text(text: str, *, code: bool = False) -> str:
    kept, position = [], 0
    for start, end in credential_spans(text, code=code):
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])
