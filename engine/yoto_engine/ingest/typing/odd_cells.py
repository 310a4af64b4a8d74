"""Patterns for the cells that stand among numbers without being one. Python and RE2 both accept them."""

import re

from yoto_engine.formats.cells import CURRENCIES, is_infinite

_NUMBER = rf"[-+−]?[{CURRENCIES}]?\.?[0-9][0-9.,]*%?"
_BEFORE = "[<>≤≥]=?|(?i:over|under|above|below|more than|less than|at least|at most|up to) "
_AFTER = r" ?\+| (?i:or|and) (?i:more|less|fewer|over|under|above|below|older|younger)"

#: `10-20`, `5 to 9`.
RANGE = rf"^{_NUMBER} ?(?:-|–|to) ?{_NUMBER}$"
#: `>100`, `under 5`, `65+`, or a range.
BOUND = rf"^(?:{_BEFORE}) ?{_NUMBER}[^0-9]{{0,12}}$|^{_NUMBER}(?:{_AFTER})$|{RANGE}"
#: `12 kg`, `1.2M`, `USD 12`, or a number with a footnote.
WITH_UNIT = rf"^{_NUMBER}\s*[^0-9\s.,%][^0-9]{{0,11}}[0-9]?$|^(?:[A-Z]{{3}} |[A-Z]{{1,2}}\$ ?){_NUMBER}$"
#: `11a`: a whole number and a letter that is no common unit.
CODE = "^[0-9]+[a-fijnopqruwyzAC-JNOP-Z]$"

#: Words that say that a value is not known. However many cells have them, their column stays a number.
PLACEHOLDERS = frozenset(
    {
        "unknown",
        "unk",
        "missing",
        "blank",
        "nil",
        "nd",
        "n.d.",
        "n/d",
        "nr",
        "tbd",
        "tba",
        "pending",
        "refused",
    }
    | {
        "no data",
        "not available",
        "unavailable",
        "not applicable",
        "not reported",
        "not stated",
        "(x)",
        "(na)",
    }
    | {"suppressed", "withheld", "undisclosed", "don't know"}
)
_MAGNITUDE = re.compile(r"(?i)k|mm?|bn?|mn|t|thousands?|[mb]illions?")


def is_code(text: str) -> bool:
    return bool(re.match(CODE, text))


def is_qualified(text: str) -> bool:
    """Whether text is a number with a bound or a unit, which would be lost as a blank."""
    return bool(re.match(f"{BOUND}|{WITH_UNIT}", text)) and not is_code(text)


def stands_for_value(text: str) -> bool:
    """Whether text is a likely cell in a column of numbers, although it is not a number."""
    return text.lower() in PLACEHOLDERS or is_qualified(text) or is_code(text) or is_infinite(text)


def affixes(texts: list[str]) -> list[str]:
    """What stands before and after the numbers in some texts."""
    parts = (part.strip() for text in texts for part in re.split(_NUMBER, text, maxsplit=1))
    return sorted(set(parts) - {""})


def is_magnitude(affix: str) -> bool:
    """Whether a suffix may multiply its number, as in `5k`."""
    return bool(_MAGNITUDE.fullmatch(affix))
