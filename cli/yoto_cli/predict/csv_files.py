"""Writing CSV a column at a time, such that a spreadsheet runs nothing from it."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from yoto_cli.output.files import replacing
from yoto_cli.output.terminal import plain

#: Adds the rows that some columns of numbers or text make up.
Write = Callable[[Sequence[pa.Array]], object]

_FORMULA_SIGNS, _NEED_QUOTES = "-+=@\t\r\n", '",\r\n'
_FORMULA, _SIGNED_NUMBER = f"^ *[{_FORMULA_SIGNS}]", r"^[-+](\d+\.?\d*|\.\d+)$"


@contextmanager
def csv_file(path: Path | None) -> Iterator[Write]:
    """A file or, once all its rows are there, standard output."""
    if path is not None:
        with replacing(path, ".csv") as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield lambda columns: file.write(_lines(columns))
        return
    with TemporaryFile("w+", encoding="utf-8", newline="") as held:
        yield lambda columns: held.write(_lines(columns))
        held.seek(0)
        if sys.stdout.isatty():
            sys.stdout.writelines(plain(line.removesuffix("\n")) + "\n" for line in held)
        else:
            shutil.copyfileobj(held, sys.stdout)


def _lines(columns: Sequence[pa.Array]) -> str:
    """Arrow's own writer would quote every text."""
    rows = pc.binary_join_element_wise(*map(_cells, columns), ",", null_handling="replace")
    return "\n".join([*rows.to_numpy(zero_copy_only=False), ""])


def _cells(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    if (
        _may_hold(column, _FORMULA_SIGNS)
        and (formulas := pc.match_substring_regex(column, _FORMULA)).true_count
    ):
        formulas = pc.and_not(formulas, pc.match_substring_regex(column, _SIGNED_NUMBER))
        column = pc.if_else(formulas, pc.binary_join_element_wise("'", column, ""), column)
    if _may_hold(column, _NEED_QUOTES):
        special = pc.match_substring_regex(column, f"[{_NEED_QUOTES}]")
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        column = pc.if_else(special, quoted, column)
    return column


def _may_hold(column: pa.Array, signs: str) -> bool:
    """Searching all the text at once is far quicker than matching each cell."""
    text = bytes(column.buffers()[2] or b"")
    return any(sign in text for sign in signs.encode())
