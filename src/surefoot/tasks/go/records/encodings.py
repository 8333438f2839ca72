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
_FAMILIAR = frozenset(
    "黑黒白棋碁围圍囲局手目子胜勝负負败敗段级級初一二三四五六七八九十中盘盤贴貼先赛賽杯战戰戦第届期名人本因坊"
    "的是不了在有这這好大上下王李张張刘劉陈陳杨楊黄周吴吳赵趙林朴金马馬常古江胡孙朱高山井田村小藤木"
    "흑백바둑기전국수집승패단급초불계반덤배회제선결의는은을를에가다고하한로"
    "김이박최정강조윤장임신서오유안송홍원창호세진훈현영민지상재성준철동우희"
)
"""Characters of common names and of talk about Go. A few words are too little for a general guess."""
_LEAST_FAMILIAR = 0.25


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
    # GB 2312 puts its punctuation and its common characters in these rows.
    chinese = ["gb18030"] if re.sub(rb"[\xa1-\xd7][\xa1-\xfe]", b"", words).isascii() else []
    ranked = dict.fromkeys([*chinese, *(guess.encoding for guess in guesses), *_USUAL])
    return [*western, *sorted(ranked, key=lambda encoding: -_familiarity(words[:10_000].decode(encoding, "replace")))]


def _familiarity(text: str) -> float:
    """The share of familiar characters, or 0 if chance could explain it."""
    hits = [character in _FAMILIAR for character in text if not character.isascii()]
    share = sum(hits) / max(1, len(hits))
    return share if share >= _LEAST_FAMILIAR else 0.0


def _properties(trees: list[Any]) -> int:
    count, left = 0, list(trees)
    while left:
        tree = left.pop()
        count += sum(map(len, tree.sequence))
        left += tree.children
    return count
