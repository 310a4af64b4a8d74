"""The reasons why a column of numbers or dates cannot be read without guessing, each with its remedies."""

import re
from typing import Any

from yoto_engine.formats import cells
from yoto_engine.ingest.typing import odd_cells
from yoto_engine.ingest.typing.column_stats import Cell, ColumnStats, Fit
from yoto_engine.ingest.typing.column_types import has_only_short_dates
from yoto_spec.datasets import Choice, Column, ColumnType, Unsettled
from yoto_spec.errors import quote

_MEANINGS = {
    ".": "the decimal mark is a point",
    ",": "the decimal mark is a comma",
    "dmy": "the day comes first",
    "mdy": "the month comes first",
}
#: Read as months, `Jan-01` to `Dec-31` are these days. Within them, the number could as well be a day.
_YEARS_LIKE_DAYS = cells.read_date("Jan-01"), cells.read_date("Dec-31")


def by_spelling(name: str, fit: Fit, option: str, spelling: Any, asked: Any) -> Unsettled | None:
    """Nothing shows the decimal mark or the order of dates, or the evidence disagrees."""
    most, fewest = (fit.proof[each] for each in fit.spellings)
    if spelling is None and fit.ambiguous:
        choices = [Choice(meaning=_MEANINGS[each], options={option: each}) for each in fit.spellings]
        return Unsettled(reason=f"{_at(fit.ambiguous.first[0])} can be read in two ways", choices=choices)
    if 9 * fewest.count > most.count:
        reason = f"{_at(most.first[0])} and {_at(fewest.first[0])} are spelt in different ways"
        return Unsettled(reason=reason, choices=[_as_labels(name)])
    if asked and asked != spelling and 9 * most.count < fit.ambiguous.count:
        choices = [Choice(meaning=_MEANINGS[spelling], options={option: spelling}), _as_labels(name)]
        return Unsettled(
            reason=f"{_at(most.first[0])} does not agree that {_MEANINGS[asked]}", choices=choices
        )
    return None


def by_units(name: str, fit: Fit) -> Unsettled | None:
    """Some numbers have a unit or are bounds."""
    if not fit.qualified:
        return None
    first = fit.qualified.first[0]
    texts = [first.text, *filter(odd_cells.is_qualified, fit.bad_texts)]
    affixes = odd_cells.affixes(texts)
    if re.match(odd_cells.BOUND, first.text):
        reason, meaning = f"{_at(first)} is a bound, not a number", "a bound may stand for its number"
        can_strip = all(re.match(odd_cells.BOUND, t) and not re.match(odd_cells.RANGE, t) for t in texts)
    else:
        reason, meaning = f"{_at(first)} is a number with a unit", "all the numbers have that unit"
        can_strip = len(affixes) == 1 and not (fit.good and odd_cells.is_magnitude(affixes[0]))
    choices = [Choice(meaning=meaning, options={"strip": {name: affixes}})] if can_strip else []
    return Unsettled(reason=reason, choices=[*choices, _as_labels(name)])


def by_meaning(column: Column, stats: ColumnStats) -> Unsettled | None:
    """The cells can be read, but perhaps not as they are meant. Giving the column its type settles this."""
    name = column.name
    if column.type == "number":
        if stats.number.percentages and stats.number.bare:
            percentage, bare = stats.number.percentages.first[0], stats.number.bare.first[0]
            reason = f"{_at(percentage)} is a percentage, and {_at(bare)} may have lost its sign"
            meaning = "a number without the sign is a fraction, so that 1 is 100%"
            return Unsettled(reason=reason, choices=[_as(name, "number", meaning), _as_labels(name)])
        if len(stats.currencies) < 2:
            return None
        reason = f"it mixes the currencies {' and '.join(sorted(stats.currencies))}"
        return Unsettled(
            reason=reason, choices=[_as(name, "number", "the signs do not matter"), _as_labels(name)]
        )
    all_short = has_only_short_dates(stats)
    if all_short and stats.date.bad:
        reason = f"{_at(stats.date.bad.first[0])} is a date without a year"
        return Unsettled(reason=reason, choices=[_as_labels(name)])
    # `Jan-10` is a month of 2010 only if others in its column, such as `Dec-99`, can be no day.
    could_be_days = stats.date.low >= _YEARS_LIKE_DAYS[0] and stats.date.high <= _YEARS_LIKE_DAYS[1]
    if stats.short_dates and (could_be_days or not all_short):
        reason = f"{_at(stats.short_dates.first[0])} may end in a year or in a day"
        return Unsettled(reason=reason, choices=[_as(name, "date", "those are years"), _as_labels(name)])
    return None


def _at(cell: Cell) -> str:
    return f"{quote(cell.text)} in row {cell.row}"


def _as(name: str, kind: ColumnType, meaning: str) -> Choice:
    return Choice(meaning=meaning, options={"types": {name: kind}})


def _as_labels(name: str) -> Choice:
    return _as(name, "category", "the cells are labels")
