"""The base class of the port types, and the names that they share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column, Label
from yoto_spec.errors import InvalidInput, TooLarge, quote
from yoto_spec.model.manifest import Port

Array = NDArray[Any]
Values = Sequence[Any] | Array
Inputs = Mapping[str, Values] | Sequence[Mapping[str, Any]]
#: One value for each row. It is a list of arrays when the rows differ in shape.
Output = Array | list[str] | list[bytes] | list[Array]

#: The size of a sample along an axis that takes any size.
SAMPLE_SIZE = 48


class DatasetRows(Protocol):
    """Some rows of a stored dataset, by column."""

    def __len__(self) -> int: ...
    def column(self, name: str) -> Column: ...
    def numbers(self, name: str) -> Array: ...
    def labels(self, name: str) -> tuple[Array, list[Label]]: ...
    def cells(self, name: str) -> list[Any]: ...
    def images(self, name: str, shape: tuple[int, int, int]) -> Array: ...


class GraphBuilder(Protocol):
    """Adds nodes to an exported ONNX graph. Values are known by their names."""

    def input(self, name: str, dtype: np.dtype[Any], row_shape: Sequence[int], doc: str = "") -> str:
        """Declare an input. The object dtype stands for strings, and −1 for any size."""

    def node(self, operator: str, *inputs: str | Array, domain: str = "", **attributes: object) -> str:
        """Apply an operator to values and constant arrays."""

    def refuse(self, value: str, where: str, reason: str) -> str:
        """Pass `value` on, but fail the run with `reason` if any element of `where` is true."""


class PortType:
    """How the values of one port are described, read, batched, answered and exported.

    The defaults suit an array of numbers. A port whose rows may differ in size reads them as an array of
    objects, one array for each row.
    """

    #: Its values are single numbers in the matrix `COLUMNS`, and not an array of their own.
    is_column: ClassVar[bool] = False
    #: Callers may send its values as text.
    takes_text: ClassVar[bool] = False
    #: The suffix of a file that holds one of its values, if they are files.
    file_suffix: ClassVar[str | None] = None
    #: The types of the dataset columns that it reads.
    column_types: ClassVar[tuple[str, ...]] = ()

    def __init__(self, port: Port, files: Mapping[str, bytes]):
        """`files` are those of the model, such as a tokenizer."""
        self.port = port
        self.name = port.name
        self.files = files

    @property
    def is_file(self) -> bool:
        return self.file_suffix is not None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of the array that callers send or get, or None for a list of strings or files."""
        return None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row of that array, with −1 for any size."""
        return ()

    def describe(self) -> str:
        return self.port.type

    @property
    def network_shape(self) -> tuple[int, ...]:
        """The shape of one row as the network sees it, with 0 for any size."""
        return self.port.shape

    @property
    def free_axes(self) -> list[int]:
        """The axes of a batch, besides the rows, that take any size."""
        return [axis for axis, size in enumerate(self.network_shape, 1) if not size]

    @property
    def padding(self) -> float:
        """What fills a sequence up to the longest of its batch."""
        return 0

    @property
    def work_per_value(self) -> int:
        """Roughly what one value costs a network, relative to a pixel's. It sizes the batches."""
        return 1

    def read(self, values: Values, limits: Limits) -> Array:
        """Check a request's values, and convert them for the network."""
        raise NotImplementedError

    def check_column(self, column: Column, field: str) -> None:
        """Refuse a dataset's column that cannot be read as the type that the model was trained on."""
        is_all_blank = column.distinct == 0 and column.type != "image" and not self.is_file
        if column.type not in self.column_types and not is_all_blank:
            wanted = self.port.type
            raise InvalidInput(
                f"{field}: {quote(column.name)} is a {column.type} column here, "
                f"but a {wanted} column in training; upload it with the type {wanted}"
            )

    def read_dataset(self, rows: DatasetRows) -> Array:
        """Read a dataset's column as one batch, with the values that `read` gives for the same cells."""
        raise NotImplementedError

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        """Make up a batch that the network can take."""
        raise NotImplementedError

    def as_request(self, batch: Array) -> Values:
        """Turn a batch into values that a caller could send."""
        return batch

    def stack(self, rows: Sequence[Array] | Array) -> Array:
        """Join rows into a batch, and pad those that are shorter than the longest."""
        longest = max(max(map(len, rows)), 1)
        batch = np.full((len(rows), longest, *rows[0].shape[1:]), self.padding, rows[0].dtype)
        for target, row in zip(batch, rows, strict=True):
            target[: len(row)] = row
        return batch

    def decode(self, batch: Array) -> Array:
        """Convert the network's output for a whole batch."""
        return batch

    def reply(self, rows: Array, as_pixels: bool) -> Output:
        """Give one call's share of the decoded rows the form that callers get."""
        if rows.dtype != object:
            return rows
        return np.stack(list(rows)) if len({row.shape for row in rows}) == 1 else list(rows)

    def export_input(self, graph: GraphBuilder) -> str:
        """Declare this input of an exported file, and return it as the network takes it."""
        raise InvalidInput(f"inputs.{self.name} has the type {self.port.type}, which ONNX cannot take")

    def export_output(self, graph: GraphBuilder, value: str) -> tuple[str, np.dtype[Any] | None]:
        """Do in an exported file what `decode` does. It returns the result, and its type if that changed."""
        return value, None

    def _sample_shape(self, rows: int) -> tuple[int, ...]:
        return rows, *(size or SAMPLE_SIZE for size in self.network_shape)


def ragged(rows: Sequence[Any]) -> Array:
    """An array of objects with one element for each row, whatever the rows' shapes."""
    return np.fromiter(rows, object, len(rows))


@contextmanager
def with_row_context(port: str, row: int) -> Iterator[None]:
    """Name one row of one input in any refusal from inside."""
    try:
        yield
    except InvalidInput as error:
        kind = TooLarge if isinstance(error, TooLarge) else InvalidInput
        raise kind.at(port, row, str(error)) from None
