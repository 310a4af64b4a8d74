"""Whether a column holds numbers, dates, categories or text: as the user says, or as its cells suggest."""

import re

from yoto_engine.formats import cells
from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.typing import odd_cells
from yoto_engine.ingest.typing.column_stats import ColumnStats, Fit
from yoto_spec.datasets import MOST_COUNTED, Column, ColumnType, is_id_name, label_key
from yoto_spec.errors import InvalidInput, quote, suggest

#: With fewer values than this, all being different says little.
_ENOUGH = 10

#: What pandas, R and polars call row numbers; `column_1` is a first column with no name. Filtering leaves
#: gaps in them and joining repeats them, and in a file that was sorted by its target they give that away.
_ROW_NUMBERS = re.compile(
    r"(?i)column_1|unnamed: 0(\.\d+)?|__index_level_0__|level_0|index|\.{3}1|row[ _.]?(names?|nr|number)"
)


def given_types(names: list[str], context: ReadContext) -> dict[str, ColumnType]:
    """The types that the format and the options give, by the names that the file has."""
    types = dict(context.types)
    known = {label_key(name): name for name in names}
    options = context.options
    asked: dict[str, ColumnType] = dict.fromkeys(options.strip, "number")
    for name, kind in (asked | options.types).items():
        column = known.get(label_key(name))
        if kind == "image" and (column in context.image_shapes or "image" in context.image_shapes):
            continue  # it chose a folder, or a column of file names
        option = "types" if name in options.types else "strip"
        if column is None:
            raise InvalidInput(f"{option}: the file has no column {quote(name)}; {suggest(name, names)}")
        if kind == "image" or column in context.image_shapes:
            raise InvalidInput(
                f"{option}: {quote(name)} cannot be {kind}; pictures come in a zip, tar or folder"
            )
        types[column] = kind
    return types


def guess_type(name: str, stats: ColumnStats) -> ColumnType:
    """The type that a column seems meant to have. Its cells may still leave it unsettled."""
    if not stats.filled:
        return "text"
    if (stats.digits_only and stats.coded) or _holds_booleans(stats):
        return "category"
    if stats.date.good and not stats.date.bad and "date" in name.lower():  # even 20240131
        return "date"
    if _holds_numbers(stats.number):
        return "number"
    if _has_few_words(stats.date) or has_only_short_dates(stats):
        return "date"
    return "number" if _holds_measurements(stats) else "category"


def has_only_short_dates(stats: ColumnStats) -> bool:
    return all(re.match(cells.SHORT_DATE, text) for text in stats.sample)


def _holds_booleans(stats: ColumnStats) -> bool:
    texts = {text.lower() for text in stats.sample}
    other_numbers = filter(cells.is_value, texts - {"0", "1"})
    return not texts.isdisjoint(cells.BOOLEANS) and not any(other_numbers)


def _holds_numbers(fit: Fit) -> bool:
    words = list(fit.bad_texts)
    is_varied = fit.good_texts > MOST_COUNTED
    is_recurring = fit.bad.count >= max(3, fit.good / 200)
    if fit.whole and is_recurring and any(map(odd_cells.is_code, words)):
        return False
    if _has_few_words(fit) or (fit.good and all(map(cells.is_infinite, words))):
        return True
    if fit.good_texts > _ENOUGH and fit.qualified.count + fit.placeholders.count == fit.bad.count:
        return True
    # So many different numbers would be useless as categories, however often a few words stand among them.
    return is_varied and len(words) <= _ENOUGH


def _has_few_words(fit: Fit) -> bool:
    """Whether the cells that do not fit are more likely slips or gaps than a sign of another type."""
    words = fit.bad.count - fit.placeholders.count if fit.good_texts >= 4 else fit.bad.count
    return words < fit.good and words <= max(1, fit.good // 9)


def _holds_measurements(stats: ColumnStats) -> bool:
    """Whether many different numbers come with a unit. A few, such as `36 months`, are categories."""
    texts = [text for text in stats.number.bad_texts if text.lower() not in odd_cells.PLACEHOLDERS]
    is_varied = len(texts) > min(2 * _ENOUGH, max(2, stats.filled // 2))
    if not is_varied or not all(map(odd_cells.is_qualified, texts)):
        return False
    return len(odd_cells.affixes(texts)) <= 3 and not any(re.match(odd_cells.RANGE, text) for text in texts)


def refine(column: Column, stats: ColumnStats, filled: int, has_header: bool) -> tuple[ColumnType, bool]:
    """A guessed column's final type and whether it is an identifier, once its values have been counted."""
    name, kind, distinct = column.name, column.type, column.distinct
    has_id_name = is_id_name(name)
    is_unique = distinct >= 0.95 * filled and filled >= (2 if has_id_name else _ENOUGH)
    if kind == "number" and stats.number.whole:
        low, high = stats.number.low, stats.number.high
        # A short run of consecutive numbers from anywhere else may be years, or a dose.
        is_counter = high - low + 1 == filled and (low in (0, 1) or filled > 500)
        is_index = has_header and _ROW_NUMBERS.fullmatch(name) and distinct >= _ENOUGH
        if is_index or (is_unique and (has_id_name or is_counter)):
            return kind, True
        if has_id_name and distinct > MOST_COUNTED:
            return "category", False
    if kind == "category":
        words = sum(len(text.split()) for text in stats.sample) / max(1, len(stats.sample))
        is_prose = (words >= 4 and 2 * distinct > filled >= _ENOUGH) or (
            words >= 8 and distinct > MOST_COUNTED
        )
        if is_unique or is_prose:
            return "text", is_unique and words < 6  # names and addresses, but not sentences
    return kind, False
