"""Telling a row of column names from a row of data, by comparing it with the rows below."""

import re
from collections import Counter
from itertools import pairwise

from yoto_engine.formats import cells
from yoto_engine.ingest.typing import odd_cells

Cells = list[str]

_GENERIC_NAME = re.compile(r"(?i)[a-z]|(?:[a-z]|var|col|column|field|feature|attr)[ _.]?\d+")
_UNIT = re.compile(
    r"""(?ix) [(\[].*[)\]] | (?:in|per)\ .* | .*[%‰°$€£¥₹µμ²³].* | [a-z]{1,4}/[a-z]{1,4}\d?
    | [ymd]{2,4}[-/.].*
    | [kmcn]?[gmlsw] | kwh | [kmg]b | [kh]?pa | m[23] | lbs? | oz | ft | mi | mph | ppm | h | hrs? | min | sec
    | usd | eur | gbp | chf | jpy | cny | inr | cad | aud | euro | pcs | pct | percent | deg\w*
    | (?:dollar|euro|piece|item|person|year|month|day|hour|minute|second|met(?:er|re)|gram|thousand|million)s
    | int(?:eger)?\d* | float\d* | double | numeric | str(?:ing)? | bool(?:ean)? | continuous | discrete"""
)
_YEAR = re.compile(r"1[89]\d\d|20\d\d|2100")


def is_data(row: Cells, body: list[Cells]) -> bool:
    """Whether the first row of a table is a row like the others, so that the table has no header."""
    columns = _columns(body, len(row))
    values = [at for at, cell in enumerate(row) if cells.is_value(cell)]
    words = [at for at, cell in enumerate(row) if not cells.is_value(cell) and not cells.is_mark(cell)]
    recurring = sum(row[at] in columns[at] for at in words)
    if not values:
        return 2 * recurring > len(row)
    if recurring and 2 * recurring >= len(words):
        return True
    if any(_holds_values(columns[at]) or _holds_labels(columns[at]) for at in words):
        return False
    if not row[0] and body and all(other[0] for other in body):  # an index has no name
        return False
    return not _are_names([row[at] for at in values], [cell for at in values for cell in columns[at][:5]])


def _are_names(values: Cells, below: Cells) -> bool:
    """Whether the numbers or dates in a first row name their columns, as years do in a wide table."""
    below = list(filter(cells.is_value, below))
    for is_like in (cells.is_date, _YEAR.fullmatch):
        if all(map(is_like, values)) and 2 * sum(map(bool, map(is_like, below))) < len(below):
            return True
    if not all(value.isdecimal() and len(value) < 10 for value in values):
        return False
    if values == ["0", "1"][: len(values)] and not all(map(str.isdecimal, below)):  # as pandas names them
        return True
    steps = [later - earlier for earlier, later in pairwise(map(int, values))]
    if len(steps) < 2 or min(steps) <= 0:
        return False
    return len(set(steps)) == 1 or len(steps) >= 5


def continues_header(names: Cells, row: Cells, body: list[Cells], missing: set[str]) -> bool:
    """Whether the row below the names is more of the header: units, or a second level of names.

    Such a row has words where the rows below it have numbers or dates. `missing` are words that do not count.
    """
    if any(map(cells.is_value, row)):
        return False
    columns = _columns(body, len(row))
    over_values = [cell for cell, column in zip(row, columns, strict=True) if _holds_values(column)]
    if not over_values:
        return False
    if any(cell and not name for name, cell in zip(names[1:], row[1:], strict=True)):
        return True  # the parts of a name that spans several columns
    words = {cell for cell in over_values if not cells.is_mark(cell) and cell.lower() not in missing}
    if not words or any(map(odd_cells.stands_for_value, words)):
        return False
    filled = [(cell, column) for cell, column in zip(row, columns, strict=True) if not cells.is_mark(cell)]
    if any(cell in column for cell, column in filled):
        return False
    return (
        len(words) > 1
        or all(map(_UNIT.fullmatch, words))
        or all(map(_GENERIC_NAME.fullmatch, names))
        or any(_holds_labels(column) for _, column in filled)
    )


def merge_names(upper: Cells, lower: Cells) -> Cells:
    """One name for each column from two rows of a header. A name that is not unique gets both parts."""
    lower = ["" if cells.is_mark(cell) else cell for cell in lower]
    groups, spanning = [], ""
    for name, part in zip(upper, lower, strict=True):
        spanning = name or spanning
        groups.append(spanning if part else name)
    preferred = groups if _describes(upper, lower) else lower
    counts = Counter(preferred)
    return [
        name if name and counts[name] == 1 else f"{group} {part}".strip()
        for name, group, part in zip(preferred, groups, lower, strict=True)
    ]


def _describes(upper: Cells, lower: Cells) -> bool:
    """Whether the lower row gives units or explanations for the upper one, and not names of its own."""
    if "" in lower or len(set(lower)) < len(lower) or any(cell[0] in "([" for cell in lower):
        return True
    if all(map(_GENERIC_NAME.fullmatch, upper)):
        return False
    return any(map(_UNIT.fullmatch, lower)) or sum(len(cell.split()) for cell in lower) >= 3 * len(lower)


def _columns(body: list[Cells], width: int) -> list[Cells]:
    """The cells of each column that are not empty."""
    return [[row[at] for row in body if at < len(row) and row[at]] for at in range(width)]


def _holds_values(column: Cells) -> bool:
    sample = [cell for cell in column[:12] if not cells.is_mark(cell)]
    return 3 * sum(map(cells.is_value, sample)) > 2 * len(sample)


def _holds_labels(column: Cells) -> bool:
    """Whether a few labels repeat so often that a new one in the first row would be a surprise."""
    return not _holds_values(column) and 0 < 10 * len(set(column)) <= len(column)
