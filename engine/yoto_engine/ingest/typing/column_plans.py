"""How each column of a file is read, given its statistics. Where that would be a guess, it is unsettled."""

import re
from typing import Any, NamedTuple

from yoto_engine.formats import cells
from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.typing import unsettled
from yoto_engine.ingest.typing.column_stats import QUOTED, ColumnStats, Fit
from yoto_engine.ingest.typing.column_types import guess_type
from yoto_spec.datasets import Column, ColumnType, OddCells
from yoto_spec.errors import InvalidInput, quote

#: Words for a blank that are spelt as a name would be.
_LIKE_NAMES = frozenset({"Na", "Nan", "Nat", "Null"})


class ColumnPlan(NamedTuple):
    column: Column
    #: Whether the type is final. A guessed one is refined once the column's values have been counted.
    is_final: bool
    #: The words that mean a missing value here, in lower case.
    blanks: frozenset[str] = cells.BLANKS


def plan_columns(
    stats: dict[str, ColumnStats],
    given: dict[str, ColumnType],
    context: ReadContext,
    trained: dict[str, Column],
) -> dict[str, ColumnPlan]:
    """Plan every column. `trained` holds the spellings to assume where the file does not show its own."""
    if values := list(filter(cells.is_value, context.options.missing)):
        raise InvalidInput(
            f"missing: in a request, {quote(values[0])} would be taken for a value; empty those cells instead"
        )
    types = {name: given.get(name) or guess_type(name, each) for name, each in stats.items()}
    types |= {name: "category" for name in context.categorical - set(given) if types.get(name) == "number"}
    numbers = {name: stats[name].number for name in stats if types[name] == "number"}
    dates = {name: stats[name].date for name in stats if types[name] == "date"}
    file_decimal, file_order = _proven(numbers), _proven(dates)
    used_blanks = {word.lower() for name in numbers | dates for word in stats[name].blank_words}
    plans = {}
    for name, kind in types.items():
        usual = trained.get(name)
        column, blanks = Column(name=name, type=kind), cells.BLANKS
        if kind == "number":
            assumed = _assumed_decimal(numbers[name], file_decimal or (usual and usual.decimal), context)
            column = _plan_values(column, stats[name], assumed, name in given, context)
        elif kind == "date":
            assumed = file_order or (usual and usual.date_order)
            column = _plan_values(column, stats[name], assumed, name in given, context)
        else:
            blanks -= _real_words(name, stats[name], used_blanks, context)
        plans[name] = ColumnPlan(column, name in given or column.unsettled is not None, blanks)
    return plans


def _proven(fits: dict[str, Fit]) -> Any:
    """The spelling that some columns prove and none contradicts."""
    proven = {fit.spellings[0] for fit in fits.values() if any(fit.proof.values())}
    return proven.pop() if len(proven) == 1 else None


def _assumed_decimal(fit: Fit, shown: Any, context: ReadContext) -> Any:
    """The decimal mark of a column that proves none. `shown` is that of the other columns, or of training."""
    if fit.ambiguous and "." in fit.ambiguous.first[0].text:
        return {"certain": ".", "usual": shown or ".", "doubtful": shown}[context.decimal_point]
    return shown


def _plan_values(
    column: Column, stats: ColumnStats, assumed: Any, is_given: bool, context: ReadContext
) -> Column:
    """A column of numbers or dates with its spelling and odd cells, or else as unsettled text."""
    name = column.name
    option, fit = ("decimal", stats.number) if column.type == "number" else ("date_order", stats.date)
    asked = getattr(context.options, option)
    likely, other = fit.spellings
    spelling = likely if fit.proof[likely] else asked or assumed
    problem = unsettled.by_units(name, fit) or unsettled.by_spelling(name, fit, option, spelling, asked)
    if not is_given:
        problem = unsettled.by_meaning(column, stats) or problem
    if problem:
        context.notes.append(f"column {quote(name)} is unsettled: {problem}")
        return Column(name=name, type="text", unsettled=problem)

    if fit.bad and not fit.good:
        row, text = fit.bad.first[0]
        raise InvalidInput(
            f"column {quote(name)}, row {row}: {quote(text)} is not a {column.type}, and no other cell is; "
            "check the column and its type"
        )
    if asked and spelling != asked:
        context.notes.append(
            f"column {quote(name)} shows that its `{option}` is {spelling!r}, and is read so"
        )
    if column.type == "number" and not is_given and _may_be_serial_dates(name, fit):
        context.notes.append(
            f"column {quote(name)} is read as numbers; if they are a spreadsheet's dates, save them as such"
        )
    if fit.marks:
        marks = quote(sorted({text for _, text in fit.marks.first}))
        context.notes.append(f"column {quote(name)}: {fit.marks.count:,} mark(s) are read as blanks: {marks}")
    odd = None
    if count := fit.bad.count + fit.proof[other].count:
        first = sorted(fit.bad.first + fit.proof[other].first)[:QUOTED]
        odd = OddCells(count=count, first={row: text[:100] for row, text in first})
        context.notes.append(f"column {quote(name)}: what is not a {column.type} is read as a blank: {odd}")
    return column.model_copy(update={option: spelling or getattr(column, option), "odd_cells": odd})


def _may_be_serial_dates(name: str, fit: Fit) -> bool:
    """Whether a column named like a date holds what a spreadsheet stores for the years 1982 to 2064."""
    return bool(re.search(r"(?i)date|datum|\bday\b", name)) and 30_000 <= fit.low <= fit.high <= 60_000


def _real_words(name: str, stats: ColumnStats, used_blanks: set[str], context: ReadContext) -> set[str]:
    """The words for a blank that are labels here. `used_blanks` are blanks among the file's numbers."""
    real = {word.strip().lower() for word in context.options.not_missing}
    guessed = {"none"} - used_blanks
    lengths = {len(text) if text.isalpha() and text.isupper() else 0 for text in stats.sample}
    # Namibia among DE and FR, or North America beside EU and APAC.
    if 2 in lengths and lengths <= {2, 3, 4, 5}:
        guessed.add("na")
    # Sodium among K and Cl.
    spellings = {word for word in stats.blank_words if word.lower() == "na"}
    if spellings == {"Na"} and all(re.fullmatch("[A-Z][a-z]?", text) for text in stats.sample):
        guessed.add("na")
    if context.types.get(name):  # the labels are names of folders
        real |= cells.BLANKS
    if not stats.filled:
        return real - {""}
    for word in sorted(stats.blank_words):
        if word.lower() in guessed - real:
            context.notes.append(f"{quote(word)} in column {quote(name)} is taken as a value, not as a blank")
        elif word in _LIKE_NAMES and word.lower() not in real:
            context.notes.append(
                f"{quote(word)} in column {quote(name)} is taken as a blank; "
                "list it in `not_missing` if it is a value"
            )
    return (real | guessed) - {""}
