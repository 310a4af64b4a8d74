"""Whether a column holds numbers, dates, categories or text: as the user says, or as its survey suggests."""

import re
from collections import Counter

from yoto_engine.formats import cells
from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.typing.column_stats import ColumnStats
from yoto_spec.datasets import MOST_COUNTED, Column, ColumnType, label_key
from yoto_spec.errors import InvalidInput, quote, suggest

#: With fewer values than this, all being different says little.
_ENOUGH = 10

_DAY_LIKE_YEARS = cells.read_date("Jan-01"), cells.read_date("Dec-31")
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uid|key|code|zip|zipcode|postcode|sku)$)|[a-z](Id|ID|Code)$")
#: What pandas, R and polars call row numbers; `column_1` is a first column with no name. Filtering leaves
#: gaps in them and joining repeats them, and in a file that was sorted by its target they give that away.
_ROW_NUMBERS = re.compile(
    r"(?i)column_1|unnamed: 0(\.\d+)?|__index_level_0__|level_0|index|\.{3}1|row[ _.]?(names?|nr|number)"
)
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s*([^\d\s.,][^\d]{0,11}\d?)|([A-Z]{3} |[A-Z]{1,2}\$ ?)-?\d[\d.,]*")


def given_types(names: list[str], reading: ReadContext) -> dict[str, ColumnType]:
    types = dict(reading.types)
    known = {label_key(name): name for name in names}
    for name, kind in reading.options.types.items():
        column = known.get(label_key(name))
        if kind == "image" and (column in reading.image_shapes or "image" in reading.image_shapes):
            continue  # it chose a folder, or a column of file names
        if column is None:
            raise InvalidInput(f"types: the file has no column {quote(name)}; {suggest(name, names)}")
        if kind == "image" or column in reading.image_shapes:
            raise InvalidInput(
                f"types: {quote(name)} cannot be {kind}; pictures come in a zip, tar or folder"
            )
        types[column] = kind
    return types


def guess_type(name: str, survey: ColumnStats) -> ColumnType:
    if not survey.filled:
        return "text"
    _check_years(name, survey)
    if survey.digits_only and survey.coded:
        return "category"
    if survey.date.spellings and not survey.date.bad and "date" in name.lower():  # even 20240131
        return "date"
    if survey.number.mostly:
        if len(signs := set(cells.CURRENCIES).intersection("".join(survey.sample))) > 1:
            raise InvalidInput(
                f"column {quote(name)} mixes the currencies {' and '.join(sorted(signs))}; "
                f"convert them to one, or make it a number in `types`"
            )
        return "number"
    if survey.date.mostly:
        return "date"
    others = survey.number.bad_texts
    units = Counter(found[1] or found[2] for text in others if (found := _WITH_UNIT.fullmatch(text)))
    for unit, count in units.most_common(1):
        measured = count > min(2 * _ENOUGH, max(2, survey.filled // 2))
        if measured and count == len(others):
            raise InvalidInput(
                f"column {quote(name)} holds numbers with the unit {quote(unit)}; "
                f"remove the unit from its cells, or make it a category in `types`"
            )
    return "category"


def _check_years(name: str, survey: ColumnStats) -> None:
    """`Jan-10` is a month of 2010 only if others in its column, such as `Dec-99`, can be no day."""
    all_short = all(re.match(cells.SHORT_DATE, text) for text in survey.sample)
    if all_short and (undated := min(survey.date.bad_texts, default=None)):
        raise InvalidInput(
            f"column {quote(name)} holds dates without a year, such as {quote(undated)}; "
            "save them with four-digit years, or make the column a category in `types`"
        )
    could_be_days = survey.date.low >= _DAY_LIKE_YEARS[0] and survey.date.high <= _DAY_LIKE_YEARS[1]
    if (cell := survey.short_date) and survey.date.mostly and (could_be_days or not all_short):
        raise InvalidInput(
            f"column {quote(name)}, row {cell.row}: {quote(cell.text)} may end in a year or in a day; "
            "in `types`, make the column a date if those are years, or else a category"
        )


def refine(column: Column, survey: ColumnStats, filled: int, distinct: int) -> tuple[ColumnType, bool]:
    """A guessed column's final type and whether it is an identifier, once its values have been counted."""
    name, kind = column.name, column.type
    named = bool(_ID_NAME.search(name))
    unique = distinct >= 0.95 * filled and filled >= (2 if named else _ENOUGH)
    if kind == "number" and survey.number.whole:
        low, high = survey.number.low, survey.number.high
        # A short run of consecutive numbers from anywhere else may be years, or a dose.
        counter = high - low + 1 == filled and (low in (0, 1) or filled > 500)
        if (unique and (named or counter)) or (_ROW_NUMBERS.fullmatch(name) and distinct >= _ENOUGH):
            return kind, True
        if named and distinct > MOST_COUNTED:
            return "category", False
    if kind == "category":
        words = sum(len(text.split()) for text in survey.sample) / max(1, len(survey.sample))
        prose = (words >= 4 and 2 * distinct > filled >= _ENOUGH) or (words >= 8 and distinct > MOST_COUNTED)
        if unique or prose:
            return "text", unique
    return kind, False
