"""How many rows of a long table to send in one call."""

import math
from typing import Any

_VALUES_PER_CHUNK = 400_000
_MOST_ROWS = 50_000
_FILES_PER_CHUNK = 64


def chunk_rows(operation: Any, points: int) -> int:
    """The rows for one call at `points` λ. `operation` is an `OperationInfo`, or its protobuf message."""
    ports = [*operation.inputs, *operation.outputs]
    if any(port.type in ("image", "bytes") or 0 in port.shape for port in ports):
        return _FILES_PER_CHUNK
    inputs = sum(math.prod(port.shape) for port in operation.inputs)
    outputs = sum(math.prod(port.shape) for port in operation.outputs)
    points = max(points, 1)
    return max(1, min(_VALUES_PER_CHUNK // (inputs + points * outputs), _MOST_ROWS // points))
