"""Domain errors as they cross the wire, so that a client raises what the server raised."""

from collections.abc import Iterator

from pydantic import Field

from yoto_spec.errors import BadCell, InvalidInput, YotoError
from yoto_spec.schema import Record

PROBLEM_TYPE = "urn:yoto:problem:"
#: The gRPC trailer that names a failed call's error class.
ERROR_TRAILER = "yoto-error"


class Cell(Record):
    """The value of a request's inputs that a problem is about."""

    input: str
    row: int
    reason: str


class Problem(Record):
    """An RFC 9457 problem document. `detail` names the field and the fix."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    cell: Cell | None = Field(default=None, exclude_if=lambda cell: cell is None)

    def error(self) -> YotoError:
        """The exception that the server raised."""
        error = error_named(self.type.removeprefix(PROBLEM_TYPE))(self.detail)
        if self.cell and isinstance(error, InvalidInput):
            error.cell = BadCell(self.cell.input, self.cell.row, self.cell.reason)
        return error


def error_named(name: str) -> type[YotoError]:
    """The error class of that name, or the root of the tree if this release has none."""
    return next((kind for kind in _family(YotoError) if kind.__name__ == name), YotoError)


def _family(kind: type[YotoError]) -> Iterator[type[YotoError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
