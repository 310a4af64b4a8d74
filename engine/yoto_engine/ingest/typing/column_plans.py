"""From the surveys of a file's columns to how each is read, or to a message where that would be a guess."""

from typing import Any, NamedTuple

from yoto_engine.formats import cells
from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.typing.column_stats import ColumnStats, Fit
from yoto_engine.ingest.typing.column_types import guess_type
from yoto_spec.datasets import Column, ColumnType
from yoto_spec.errors import InvalidInput, quote


class ColumnPlan(NamedTuple):
    column: Column
    #: Whether the user or the format gave the type.
    given: bool
    #: The words that mean a missing value here, in lower case.
    blanks: frozenset[str] = cells.BLANKS


def plan_columns(
    surveys: dict[str, ColumnStats],
    given: dict[str, ColumnType],
    reading: ReadContext,
    usual: dict[str, Column],
) -> dict[str, ColumnPlan]:
    """`usual` holds the spellings to assume for a column whose file does not settle them."""
    for word in filter(cells.is_value, reading.options.missing):
        raise InvalidInput(
            f"missing: in a request, {quote(word)} would be taken for a value; empty those cells instead"
        )
    types = {name: given.get(name) or guess_type(name, survey) for name, survey in surveys.items()}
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
                assumed = {"certain": ".", "usual": decimal or ".", "doubtful": decimal}
                decimal = assumed[reading.decimal_point]
            column = Column(name=name, type=kind, decimal=_spelling(name, fit, decimal, "decimal") or ".")
        elif kind == "date":
            order = file_order or (usual[name].date_order if name in usual else None)
            column = Column(
                name=name, type=kind, date_order=_spelling(name, dates[name], order, "date_order")
            )
        else:
            blanks -= _real_words(name, surveys[name], marks, reading)
        plans[name] = ColumnPlan(column, name in given, blanks)
    return plans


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


def _real_words(name: str, survey: ColumnStats, marks: set[str], reading: ReadContext) -> set[str]:
    """The words for a blank that are values here; `marks` are those that numbers and dates use."""
    real = {word.strip().lower() for word in reading.options.not_missing}
    guessed = {"none"} - marks
    lengths = {len(text) if text.isalpha() and text.isupper() else 0 for text in survey.sample}
    # Namibia among DE and FR, or North America beside EU and APAC.
    if 2 in lengths and lengths <= {2, 3, 4, 5}:
        guessed.add("na")
    if reading.types.get(name):  # somebody named a folder so
        real |= cells.BLANKS
    for word in sorted(survey.blank_words):
        if survey.filled and word.lower() in guessed - real:
            reading.notes.append(f"{quote(word)} in column {quote(name)} is taken as a value, not as a blank")
    return (real | guessed if survey.filled else real) - {""}
