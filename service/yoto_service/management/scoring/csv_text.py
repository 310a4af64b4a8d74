"""Writing CSV a column at a time, such that a spreadsheet runs nothing from it."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from yoto_engine.ingest.vectors import text_bytes

_FORMULA_SIGNS = "-+=@\t\r\n"
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)$"
#: Many spreadsheets split a line at semicolons, and then quotes that open after a comma protect nothing.
_FORMULA_AFTER_SEPARATOR = r'([;\t\r\n][ "]*)([-+=@])'
_NEED_QUOTES = '",;\t\r\n'


def csv_lines(columns: Sequence[pa.Array]) -> str:
    """Some columns as lines of CSV. Arrow's own writer would quote every text."""
    rows = pc.binary_join_element_wise(*map(_cells, columns), ",", null_handling="replace")
    return "\n".join([*rows.to_numpy(zero_copy_only=False), ""])


def _cells(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    if _may_hold(column, _FORMULA_SIGNS):
        column = _without_formulas(column)
    if _may_hold(column, _NEED_QUOTES):
        special = pc.match_substring_regex(column, f"[{_NEED_QUOTES}]")
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        column = pc.if_else(special, quoted, column)
    return column


def _without_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe wherever a spreadsheet could see the start of a formula."""
    formulas = pc.match_substring_regex(column, f"^ *[{_FORMULA_SIGNS}]")
    if formulas.true_count:
        formulas = pc.and_not(formulas, pc.match_substring_regex(column, _SIGNED_NUMBER))
        column = pc.if_else(formulas, pc.binary_join_element_wise("'", column, ""), column)
    if _may_hold(column, ";\t\r\n"):
        column = pc.replace_substring_regex(column, _FORMULA_AFTER_SEPARATOR, r"\1'\2")
    return column


def _may_hold(column: pa.Array, signs: str) -> bool:
    text = text_bytes(column)
    return any(sign in text for sign in signs.encode())
