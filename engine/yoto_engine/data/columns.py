"""From the surveys of a file's columns to how each is read, or to a message where that would be a guess."""

import re
from collections import Counter
from typing import Any, NamedTuple

from yoto_engine.data import cells
from yoto_engine.data.chunks import Reading
from yoto_engine.data.survey import Fit, Survey
from yoto_spec.datasets import MOST_COUNTED, Column, ColumnType, label_key
from yoto_spec.errors import InvalidInput, quote, suggest

#: With fewer values than this, all being different says little.
ENOUGH = 10

_DAY_LIKE_YEARS = cells.read_date("Jan-01"), cells.read_date("Dec-31")
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|uid|key|code|zip|zipcode|postcode|sku)$|^unnamed: 0$)|[a-z](Id|ID|Code)$"
)
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s*([^\d\s.,][^\d]{0,11}\d?)|([A-Z]{3} |[A-Z]{1,2}\$ ?)-?\d[\d.,]*")


class Plan(NamedTuple):
    column: Column
    #: Whether the user or the format gave the type.
    given: bool
    #: The words that mean a missing value here, in lower case.
    blanks: frozenset[str] = cells.BLANKS


def given_types(names: list[str], reading: Reading) -> dict[str, ColumnType]:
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


def plan_columns(
    surveys: dict[str, Survey], given: dict[str, ColumnType], reading: Reading, usual: dict[str, Column]
) -> dict[str, Plan]:
    """`usual` holds the spellings to assume for a column whose file does not settle them."""
    for word in filter(cells.is_value, reading.options.missing):
        raise InvalidInput(
            f"missing: in a request, {quote(word)} would be taken for a value; empty those cells instead"
        )
    types = {name: given.get(name) or _guess_type(name, survey) for name, survey in surveys.items()}
    numbers = {name: surveys[name].number for name in surveys if types[name] == "number"}
    dates = {name: surveys[name].date for name in surveys if types[name] == "date"}
    for name, fit in (numbers | dates).items():
        _check_cells(name, fit)
    file_decimal, file_order = _proven(numbers), _proven(dates)
    marks = {word.lower() for name in numbers | dates for word in surveys[name].blank_words}
    plans = {}
    for name, kind in types.items():
        column, blanks = Column(name=name, type=kind), cells.BLANKS
        if kind == "number":
            fit = numbers[name]
            decimal = file_decimal or (usual[name].decimal if name in usual else None)
            if fit.ambiguous and "." in fit.ambiguous.text:
                decimal = {"certain": ".", "usual": decimal or ".", "doubtful": decimal}[
                    reading.decimal_point
                ]
            column = Column(name=name, type=kind, decimal=_spelling(name, fit, decimal, "decimal") or ".")
        elif kind == "date":
            order = file_order or (usual[name].date_order if name in usual else None)
            column = Column(
                name=name, type=kind, date_order=_spelling(name, dates[name], order, "date_order")
            )
        else:
            blanks -= _real_words(name, surveys[name], marks, reading)
        plans[name] = Plan(column, name in given, blanks)
    return plans


def _guess_type(name: str, survey: Survey) -> ColumnType:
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
        measured = count > min(2 * ENOUGH, max(2, survey.filled // 2))
        if measured and count == len(others):
            raise InvalidInput(
                f"column {quote(name)} holds numbers with the unit {quote(unit)}; "
                f"remove the unit from its cells, or make it a category in `types`"
            )
    return "category"


def _check_years(name: str, survey: Survey) -> None:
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


def _check_cells(name: str, fit: Fit) -> None:
    if fit.spellings:
        return
    spelling = min(fit.failures, key=fit.failures.__getitem__)
    row, text = fit.first_failure[spelling]
    try:
        fit.read_one(text, spelling)
    except ValueError as error:
        raise InvalidInput(
            f"column {quote(name)}, row {row}: {error}, list it in `missing` if it means a blank, "
            "or make the column a category in `types`"
        ) from None


def _proven(fits: dict[str, Fit]) -> Any:
    """The spelling that some columns prove and none contradicts."""
    proven = {fit.spellings[0] for fit in fits.values() if len(fit.spellings) == 1}
    return proven.pop() if len(proven) == 1 else None


def _spelling(name: str, fit: Fit, otherwise: Any, option: str) -> Any:
    if len(fit.spellings) == 1:
        return fit.spellings[0]
    if fit.ambiguous and not otherwise:
        raise InvalidInput(
            f"column {quote(name)}, row {fit.ambiguous.row}: {quote(fit.ambiguous.text)} "
            f"can be read in two ways; set `{option}` to {' or '.join(map(repr, fit.spellings))}"
        )
    return otherwise


def _real_words(name: str, survey: Survey, marks: set[str], reading: Reading) -> set[str]:
    """The words for a blank that are values here; `marks` are those that numbers and dates use."""
    real = {word.strip().lower() for word in reading.options.not_missing}
    guessed = {"none"} - marks
    lengths = {len(text) if text.isalpha() and text.isupper() else 0 for text in survey.sample}
    if 2 in lengths and lengths <= {
        2,
        3,
        4,
        5,
    }:  # Namibia among DE and FR, or North America beside EU and APAC
        guessed.add("na")
    if reading.types.get(name):  # somebody named a folder so
        real |= cells.BLANKS
    for word in sorted(survey.blank_words):
        if survey.filled and word.lower() in guessed - real:
            reading.notes.append(f"{quote(word)} in column {quote(name)} is taken as a value, not as a blank")
    return (real | guessed if survey.filled else real) - {""}


def refine(plan: Plan, survey: Survey, filled: int, distinct: int) -> tuple[ColumnType, bool]:
    """A column's final type and whether it is an identifier, once its values have been counted."""
    name, kind = plan.column.name, plan.column.type
    if plan.given:
        return kind, False
    named = bool(_ID_NAME.search(name))
    unique = distinct >= 0.95 * filled and filled >= (2 if named else ENOUGH)
    if kind == "number" and survey.number.whole:
        low, high = survey.number.low, survey.number.high
        # A short run of consecutive numbers from anywhere else may be years, or a dose.
        counter = high - low + 1 == filled and (low in (0, 1) or filled > 500)
        if unique and (named or counter):
            return kind, True
        if named and distinct > MOST_COUNTED:
            return "category", False
    if kind == "category":
        words = sum(len(text.split()) for text in survey.sample) / max(1, len(survey.sample))
        prose = (words >= 4 and 2 * distinct > filled >= ENOUGH) or (words >= 8 and distinct > MOST_COUNTED)
        if unique or prose:
            return "text", unique
    return kind, False
