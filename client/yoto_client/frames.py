"""pandas, Polars and Arrow tables behind one interface. None of them is imported unless a user brings it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from yoto_spec.errors import InvalidInput, quote

#: Past this, a float no longer holds every whole number.
_LARGEST_EXACT = 2**53
#: For so few rows, asking pandas directly takes half the time.
_FEW_ROWS = 16


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns")


class Frame:
    """A user's table. The named levels of a pandas index count as columns."""

    def __init__(self, native: Any) -> None:
        import narwhals  # it takes a while, and most programs send no frames

        #: The pandas index, which a result gets too.
        self.index = getattr(native, "index", None)
        if self.index is not None:
            native = _with_named_index(native)
        elif type(native).__name__ == "RecordBatch":
            native = narwhals.dependencies.get_pyarrow().Table.from_batches([native])
        try:
            self._frame = narwhals.from_native(native, eager_only=True)
        except (TypeError, narwhals.exceptions.NarwhalsError) as error:
            raise InvalidInput(
                f"this {type(native).__name__} cannot be read ({quote(str(error), 150)}); "
                "give a pandas, Polars or Arrow table that is in memory"
            ) from None
        self.names: list[str] = self._frame.columns
        self.rows = len(self._frame)

    @property
    def native(self) -> Any:
        return self._frame.to_native()

    @property
    def library(self) -> str:
        return str(self._frame.implementation.value)

    def arrays(self, names: Iterable[str] | None = None, rows: slice | None = None) -> dict[str, Any]:
        """Some rows of some columns, by default all, as numpy arrays or lists."""
        if names is None and rows is None and self.rows <= _FEW_ROWS and self.index is not None:
            return {name: series.tolist() for name, series in self.native.items()}
        frame = self._frame if rows is None else self._frame[rows]
        return {name: _array(frame.get_column(name)) for name in (self.names if names is None else names)}


def _with_named_index(frame: Any) -> Any:
    """A pandas frame with text for names, and with the levels of its index that have names as columns."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInput(f"the frame has several columns called {quote(repeated[0])}; rename or drop one")
    return frame if names == list(frame.columns) else frame.set_axis(names, axis="columns")


def _array(column: Any) -> Any:
    import narwhals

    if column.implementation.is_pyarrow() and column.null_count() and column.dtype == narwhals.Categorical:
        return column.to_list()  # as an array, Arrow would put a category in place of each blank
    if column.implementation.is_polars() and column.dtype in (narwhals.Int128, narwhals.UInt128):
        return column.to_list()  # numpy has no such type
    array = column.to_numpy()
    # Whole numbers with blanks become floats, in which long ids would lose digits.
    if array.dtype.kind == "f" and (abs(array) >= _LARGEST_EXACT).any() and column.dtype.is_integer():
        return column.to_list()
    return array
