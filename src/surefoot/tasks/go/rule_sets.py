"""How the rule sets that people play under differ in the count. Play itself is always by area."""

import re
from typing import NamedTuple


class RuleSet(NamedTuple):
    name: str
    """As SGF's `RU`."""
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


TROMP_TAYLOR = RuleSet("Tromp-Taylor", None, removes_dead_stones=False)
CHINESE, JAPANESE = RuleSet("Chinese", 0), RuleSet("Japanese", 1, by_territory=True)
AGA, NEW_ZEALAND = RuleSet("AGA", 1), RuleSet("NZ", None)
_BY_PREFIX = {
    TROMP_TAYLOR: ("tromp", "tt"),
    CHINESE: ("chin", "cn", "ing", "goe"),
    JAPANESE: ("jap", "jp", "kor"),
    AGA: ("aga", "bga", "french"),
    NEW_ZEALAND: ("new", "nz"),
}
FREE_STONES = {"0": None, "N": 0, "N-1": 1}
"""By KataGo's `whiteHandicapBonus`."""


def rule_set(text: str) -> RuleSet | None:
    """By the names of SGF's `RU`, of KGS and of KataGo, or from KataGo's list of single rules."""
    text = re.sub(r"[^a-z0-9]", "", text.lower())
    if re.search("scor(e|ing)territory", text):
        return JAPANESE
    if re.search("scor(e|ing)area", text):
        bonus = re.search("(?:whb|handicapbonus)n(1?)", text)
        alike = (AGA if bonus[1] else CHINESE) if bonus else NEW_ZEALAND
        strict = TROMP_TAYLOR._replace(free_stones=alike.free_stones)
        return strict if "passokfalse" in text else alike
    return next((rules for rules, prefixes in _BY_PREFIX.items() if text.startswith(prefixes)), None)
