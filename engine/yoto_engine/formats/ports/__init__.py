"""The port types: one class for each kind of input or output that a model can have.

To add one, write its class in a file here, add its name and any settings to `Port` in
`yoto_spec.model.manifest`, and list it in `_TYPES`.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from yoto_engine.formats.ports.base import Array, Inputs, Output, PortType, Values, with_row_context
from yoto_engine.formats.ports.category import CategoryPort, Vocabulary
from yoto_engine.formats.ports.column import COLUMNS, UNSEEN
from yoto_engine.formats.ports.date import DatePort
from yoto_engine.formats.ports.file import FilePort
from yoto_engine.formats.ports.image import ImagePort
from yoto_engine.formats.ports.number import NumberPort
from yoto_engine.formats.ports.tensor import TensorPort
from yoto_engine.formats.ports.text import TextPort
from yoto_spec.model.manifest import Port

__all__ = [
    "COLUMNS",
    "NO_FILES",
    "UNSEEN",
    "Array",
    "Inputs",
    "Output",
    "PortType",
    "Values",
    "Vocabulary",
    "input_keys",
    "is_column",
    "port_type",
    "with_row_context",
]

NO_FILES: Mapping[str, bytes] = MappingProxyType({})

_TYPES: dict[str, type[PortType]] = {
    "bytes": FilePort,
    "category": CategoryPort,
    "date": DatePort,
    "image": ImagePort,
    "number": NumberPort,
    "tensor": TensorPort,
    "text": TextPort,
}


def port_type(port: Port, files: Mapping[str, bytes] = NO_FILES) -> PortType:
    """The object that handles a port's values. Reading them may need the model's `files`."""
    return _TYPES[port.type](port, files)


def is_column(port: Port) -> bool:
    return _TYPES[port.type].is_column


def input_keys(ports: Sequence[Port]) -> list[str]:
    """The keys of the arrays that a network with these input ports takes, apart from λ."""
    others = [port.name for port in ports if not is_column(port)]
    return others if len(others) == len(ports) else [COLUMNS, *others]
