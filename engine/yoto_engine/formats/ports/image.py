"""The port type `image`. A network takes uint8 `[rows, height, width, channels]`, and gives 0 to 1."""

from typing import Any

import numpy as np

from yoto_engine.formats import images
from yoto_engine.formats.ports.base import (
    Array,
    DatasetRows,
    GraphBuilder,
    Output,
    PortType,
    Values,
    with_row_context,
)
from yoto_engine.formats.ports.file import read_file
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput


class ImagePort(PortType):
    file_suffix = ".png"
    column_types = ("image",)

    def read(self, values: Values, limits: Limits) -> Array:
        height, width, channels = self.port.shape
        what = f"the number of pixels in inputs.{self.name}"
        limits.check("max_pixels", len(values) * height * width, what)
        as_pixels = are_pixels(values)
        if isinstance(values, np.ndarray) and as_pixels:
            self._check_pixels(values)
            if self.port.shape in (values.shape[1:], (*values.shape[1:], 1)):
                return values.reshape(-1, height, width, channels)
        shape = None if self.port.any_size else (height, width, channels)
        pictures = np.empty((len(values), *shape), np.uint8) if shape else np.empty(len(values), object)
        pixels = 0
        for row, value in enumerate(values):
            with with_row_context(self.name, row):
                if as_pixels:
                    picture = images.conform(value, shape)
                else:
                    picture = images.decode(read_file(value), shape, limits)
            own_height, own_width, own_channels = picture.shape
            pixels += own_height * own_width
            limits.check("max_pixels", pixels, what)
            pictures[row] = images.conform(picture, (own_height, own_width, channels or own_channels))
        return pictures

    def read_dataset(self, rows: DatasetRows) -> Array:
        height, width, channels = self.port.shape
        return rows.images(self.name, (height, width, channels))

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        shape = (*self._sample_shape(rows)[:3], self.port.shape[2] or 3)
        return random.integers(0, 256, shape, dtype=np.uint8)

    def decode(self, batch: Array) -> Array:
        return np.asarray(np.rint(np.fmin(np.fmax(batch, 0), 1) * 255), np.uint8)

    def reply(self, rows: Array, as_pixels: bool) -> Output:
        return super().reply(rows, as_pixels) if as_pixels else [images.encode_png(each) for each in rows]

    def export_input(self, graph: GraphBuilder) -> str:
        return graph.input(self.name, np.dtype(np.uint8), [size or -1 for size in self.port.shape])

    def export_output(self, graph: GraphBuilder, value: str) -> tuple[str, np.dtype[Any]]:
        black, white, scale = (np.array(number, np.float32) for number in (0, 1, 255))
        clipped = graph.node("Clip", graph.node("CastLike", value, white), black, white)
        rounded = graph.node("Round", graph.node("Mul", clipped, scale))
        return graph.node("CastLike", rounded, np.zeros((), np.uint8)), np.dtype(np.uint8)

    def _check_pixels(self, values: Array) -> None:
        has_channels = values.ndim == 4 and values.shape[3] <= 4
        if values.dtype != np.uint8 or 0 in values.shape or not (values.ndim == 3 or has_channels):
            raise InvalidInput(
                f"inputs.{self.name} is {values.dtype} of shape {list(values.shape)}; "
                "give uint8 of shape [rows, height, width] or [rows, height, width, channels]"
            )


def are_pixels(values: Values) -> bool:
    """Whether pictures came as an array of numbers, and not as files."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "uif"
