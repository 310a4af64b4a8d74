"""A data frame as a file that can be uploaded, in a format that keeps its types."""

import json
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any

import numpy as np

from yoto_client.frames import Frame
from yoto_client.inputs import plain_value

_ROWS_AT_ONCE = 65_536


def write_frame(native: Any, file: IO[bytes]) -> None:
    """Write Parquet or, for pandas without pyarrow, JSON Lines."""
    frame = Frame(native)
    if frame.library == "polars":
        # Parquet has no integers of 128 bits, but their digits are read as numbers.
        wide = [name for name, kind in frame.native.schema.items() if str(kind) in ("Int128", "UInt128")]
        frame.native.cast(dict.fromkeys(wide, import_module("polars").String)).write_parquet(file)
    elif find_spec("pyarrow") is None:
        _write_json_lines(frame, file)
    else:
        table = frame.native if frame.library == "pyarrow" else _arrow_table(frame.native)
        import_module("pyarrow.parquet").write_table(table, file, row_group_size=_ROWS_AT_ONCE)


def _arrow_table(frame: Any) -> Any:
    """A pandas frame in Arrow. A column that mixes types, or has one of pandas's own, goes as text."""
    arrow = import_module("pyarrow")
    columns = {}
    for name, series in frame.items():
        try:
            array = arrow.array(series, from_pandas=True)
            is_usual = not isinstance(getattr(array.type, "value_type", array.type), arrow.BaseExtensionType)
        except (arrow.ArrowException, OverflowError, TypeError):
            is_usual = False
        columns[name] = array if is_usual else arrow.array(map(_text, series), arrow.string())
    return arrow.table(columns)


def _write_json_lines(frame: Frame, file: IO[bytes]) -> None:
    encode = json.JSONEncoder(default=_plain).encode
    for start in range(0, frame.rows, _ROWS_AT_ONCE):
        arrays = frame.arrays(rows=slice(start, start + _ROWS_AT_ONCE))
        columns = [
            plain_value(np.asarray(array, getattr(array, "dtype", object))) for array in arrays.values()
        ]
        for row in zip(*columns, strict=True):
            file.write(f"{encode(dict(zip(arrays, row, strict=True)))}\n".encode())


def _plain(value: object) -> object:
    try:
        return plain_value(value)
    except TypeError:
        return str(value)


def _text(value: object) -> str | None:
    plain = None if value is None else _plain(value)
    return None if plain is None else str(plain)
