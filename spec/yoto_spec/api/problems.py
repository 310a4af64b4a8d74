"""Domain errors as they cross the wire, so that a client raises what the server raised."""

from collections.abc import Iterator

from yoto_spec.errors import YotoError
from yoto_spec.schema import Record

PROBLEM_TYPE = "urn:yoto:problem:"
#: The gRPC trailer that names a failed call's error class.
ERROR_TRAILER = "yoto-error"


class Problem(Record):
    """An RFC 9457 problem document. `detail` names the field and the fix."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str

    def error(self) -> YotoError:
        return error_named(self.type.removeprefix(PROBLEM_TYPE))(self.detail)


def error_named(name: str) -> type[YotoError]:
    """The error class of that name, or the root of the tree if this release has none."""
    return next((kind for kind in _family(YotoError) if kind.__name__ == name), YotoError)


def _family(kind: type[YotoError]) -> Iterator[type[YotoError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
