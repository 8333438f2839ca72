"""How the rule sets that people play under differ in the count. Play itself is always by area."""

import re
from typing import NamedTuple


class RuleSet(NamedTuple):
    name: str
    free_stones: int | None
    """White gets a point for each handicap stone but so many, or none at all."""
    by_territory: bool = False
    removes_dead_stones: bool = True
    """By agreement at the end, so that they need not be captured."""

    def compensation(self, handicap: int) -> float:
        """What White is given beside the komi, for a count by area to come out as this one does.

        By territory, Black's last stone earns no point, and Black plays the last one in half of all games.
        """
        paid = 0 if self.free_stones is None else max(0, handicap - self.free_stones)
        return paid + self.by_territory / 2


TROMP_TAYLOR = RuleSet("tromp-taylor", None, removes_dead_stones=False)
CHINESE, JAPANESE = RuleSet("chinese", 0), RuleSet("japanese", 1, by_territory=True)
AGA, NEW_ZEALAND = RuleSet("aga", 1), RuleSet("new-zealand", None)
_BY_PREFIX = {
    TROMP_TAYLOR: ("tromp", "tt"),
    CHINESE: ("chin", "cn", "ing", "goe"),
    JAPANESE: ("jap", "jp", "kor"),
    AGA: ("aga", "bga", "french"),
    NEW_ZEALAND: ("new", "nz"),
}


def rule_set(text: str) -> RuleSet | None:
    """By the names of SGF's `RU`, of KGS and of KataGo, or from KataGo's list of single rules."""
    text = re.sub(r"[^a-z0-9]", "", text.lower())
    if re.search("scor(e|ing)territory", text):
        return JAPANESE
    if re.search("scor(e|ing)area", text):
        bonus = re.search("(?:whb|handicapbonus)n(1?)", text)
        return RuleSet("area", len(bonus[1]) if bonus else None, removes_dead_stones="passokfalse" not in text)
    return next((rules for rules, prefixes in _BY_PREFIX.items() if text.startswith(prefixes)), None)
