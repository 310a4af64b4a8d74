"""The codec's two operations, on whole requests."""

import math
from collections.abc import Sequence

import torch

from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.images import encode_png
from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.formats.ports import COLUMNS, with_row_context
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.codec.coder import Coder
from yoto_engine.tasks.codec.targets import of_quality, of_size
from yoto_engine.tasks.codec.tiles import CELL, count_cells
from yoto_spec.compressed import TOP_LEVEL, Compressed
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Resolved
from yoto_spec.model.manifest import Operation, Port

_IMAGE = Port(name="image", type="image", shape=(0, 0, 0))
_DATA = Port(name="data", type="bytes")
_TARGETS = [Port(name=name, type="number", optional=True) for name in ("max_bytes", "min_psnr")]

OPERATIONS = {
    "compress": Operation(inputs=[_IMAGE, *_TARGETS], outputs=[_DATA]),
    "decompress": Operation(inputs=[_DATA], outputs=[_IMAGE], compressed_input=_DATA.name),
}


def compress(coder: Coder, limits: Limits, call: Call) -> Outputs:
    _check_work(limits, "image", [pixels.shape[:2] for pixels in call.arrays["image"]])
    positions = Weights.of(coder.space, torch.from_numpy(call.arrays[WEIGHTS])).positions
    files = []
    for row, (pixels, targets) in enumerate(zip(call.arrays["image"], call.arrays[COLUMNS], strict=True)):
        asked = {
            port.name: value for port, value in zip(_TARGETS, targets, strict=True) if not math.isnan(value)
        }
        if not asked:
            share = sum((float(position[row]) + 1) / 2 for position in positions.values())
            files.append(coder.compress(pixels, min(max(round(share * TOP_LEVEL), 0), TOP_LEVEL)))
            continue
        name, value = asked.popitem()
        with with_row_context(name, row):
            if asked:
                raise InvalidInput("it and max_bytes each choose λ; give at most one of them")
            files.append((of_size if name == "max_bytes" else of_quality)(coder, pixels, value))
    call.weights = _used(coder, files)
    return {"data": [file.to_bytes() for file in files]}


def decompress(coder: Coder, limits: Limits, call: Call) -> Outputs:
    files, pictures = [], []
    for row, data in enumerate(call.arrays["data"]):
        with with_row_context("data", row):
            files.append(Compressed.read(data))
    _check_work(limits, "data", [(file.height, file.width) for file in files])
    for row, file in enumerate(files):
        with with_row_context("data", row):
            pictures.append(encode_png(coder.decompress(file)))
    call.weights = _used(coder, files)
    return {"image": pictures}


def _check_work(limits: Limits, port: str, sizes: Sequence[tuple[int, int]]) -> None:
    """Limit the pixels of a call, counted in whole cells, since a part of a cell costs as much."""
    pixels = sum(count_cells(height) * count_cells(width) for height, width in sizes) * CELL**2
    limits.check(
        "max_pixels", pixels, f"the number of pixels in inputs.{port}, in whole squares of {CELL}×{CELL},"
    )


def _used(coder: Coder, files: Sequence[Compressed]) -> Resolved:
    """The λ of each file: one number for a term on which they all agree."""
    points = [coder.weights(file.level) for file in files]
    columns = {term: [point[term] for point in points] for term in coder.space.terms}
    return {term: column if len(set(column)) > 1 else column[0] for term, column in columns.items()}
