"""From the bytes of an SGF file to its games' trees, in UTF-8.

The text is decoded before it is parsed. In Shift JIS, GBK and Big5, the second byte of a character may be a `]` or a
backslash, which would end a comment early or swallow the move after it.
"""

import codecs
import contextlib
import re
from typing import Any

from surefoot.errors import import_extra

_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "iso8859-1": "cp1252"}
"""Files that declare the first often hold characters of the second."""
_USUAL = ["cp1252", "gb18030", "cp932", "cp949", "big5", "euc_jp", "cp1251"]


def parse(data: bytes) -> list[Any]:
    """The `Coarse_game_tree` of each game. Raises ValueError."""
    grammar = import_extra("sgfmill.sgf_grammar", "go")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return grammar.parse_sgf_collection(data.decode("utf-16", "replace").encode())
    for encoding in ("utf-8", *_declared(data)):
        with contextlib.suppress(UnicodeError, LookupError):
            return grammar.parse_sgf_collection(data.decode(encoding).encode())
    readings = []
    for encoding in _likeliest_first(data):
        with contextlib.suppress(ValueError):
            readings.append(grammar.parse_sgf_collection(data.decode(encoding, "replace").encode()))
    # A wrong guess can only join properties.
    return max(readings, key=_properties) if readings else grammar.parse_sgf_collection(data)


def _declared(data: bytes) -> list[str]:
    if not (found := re.search(rb"CA\s*\[([\w -]{1,40})\]", data)):
        return []
    try:
        name = codecs.lookup(found[1].decode().strip()).name
    except LookupError:
        return []
    return [_SUPERSETS.get(name, name)]


def _likeliest_first(data: bytes) -> list[str]:
    words = b" ".join(value for value in re.split(rb"\]\s*;?\s*[A-Z]*\[", data) if not value.isascii())
    guesses = import_extra("charset_normalizer", "go").from_bytes(words, cp_isolation=_USUAL)
    # In Chinese, Japanese and Korean, bytes above 127 come in runs. In Western names they stand alone.
    western = [] if re.search(rb"[\x80-\xff].?[\x80-\xff].?[\x80-\xff]", words) else ["cp1252"]
    return list(dict.fromkeys([*western, *(guess.encoding for guess in guesses), *_USUAL]))


def _properties(trees: list[Any]) -> int:
    count, left = 0, list(trees)
    while left:
        tree = left.pop()
        count += sum(map(len, tree.sequence))
        left += tree.children
    return count
