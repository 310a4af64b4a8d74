"""Everything that the commands print. Markup and control characters in users' text are shown as text."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from yoto_spec.schema import M

if TYPE_CHECKING:
    from rich.progress import Progress

_VERBATIM: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}

results = Console(**_VERBATIM)
remarks = Console(**_VERBATIM, stderr=True)


def plain(value: object) -> str:
    """A value on one line, with control characters spelt out."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.4g}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={plain(value)}" for name, value in values.items())


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def say(*lines: str) -> None:
    """Print a command's result."""
    for line in lines:
        results.print(plain(line), soft_wrap=True)


def remark(line: str, style: str = "dim") -> None:
    """Print what is not the result, to standard error."""
    remarks.print(plain(line), style=style, soft_wrap=True)


def show_table(rows: Sequence[Mapping[str, object]], *, leading: int = 0) -> None:
    """Print a table with a column for each key that has a value in some row.

    A table with `leading` columns that is too wide is printed in parts, which each start with those.
    """
    # A pipe has no width to fit, and whoever reads from it wants each row on one line.
    console = results if results.is_terminal else Console(**_VERBATIM, width=100_000)
    keys = dict.fromkeys(key for row in rows for key, value in row.items() if value not in (None, ""))
    columns = [[plain(key), *(plain(row.get(key)) for row in rows)] for key in keys]
    parts = [columns[:leading]]
    for column in columns[leading:]:
        width = sum(max(map(cell_len, each)) + 2 for each in (*parts[-1], column))
        if 0 < leading < len(parts[-1]) and width > console.width + 2:
            parts.append(columns[:leading])
        parts[-1].append(column)
    for part in parts:
        _print_columns(console, part)
        if part is not parts[-1]:
            console.line()


def _print_columns(console: Console, columns: list[list[str]]) -> None:
    """Print a table. Rich takes a millisecond for each row, so it gets only tables that need wrapping."""
    widths = [max(map(cell_len, column)) for column in columns]
    headers, *rows = zip(*columns, strict=True)
    if sum(widths) + 2 * len(widths[1:]) <= console.width:
        header, *lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in (headers, *rows))
        console.out(header, style="bold", highlight=False)
        console.out("\n".join(lines), highlight=False)
        return

    from rich.table import Column, Table

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def show_json(result: BaseModel | Sequence[BaseModel]) -> None:
    print(json.dumps(to_jsonable_python(result), indent=2))


def show_records(
    records: Sequence[M], row: Callable[[M], Mapping[str, object]], as_json: bool, what: str
) -> None:
    if as_json:
        show_json(records)
    elif records:
        show_table([row(record) for record in records])
    else:
        remark(f"there are no {what}")


def progress_bar() -> "Progress":
    """A bar whose tasks have a `detail` field. It draws nothing where there is no terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=remarks,
        disable=not remarks.is_terminal,
        transient=True,
    )
