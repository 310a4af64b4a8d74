"""One picture to a file and back, at one level of λ."""

from collections.abc import Mapping

import numpy as np

from yoto_engine.formats.images import Pixels, to_bytes
from yoto_engine.formats.onnx_sessions import WEIGHTS, Function
from yoto_engine.formats.ports import Array
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_engine.tasks.codec.entropy import DEAD_ZONE, Reader, Tables, Writer
from yoto_engine.tasks.codec.integers import IntegerPrior, whole_kernels
from yoto_engine.tasks.codec.tiles import CELL, count_cells, tiles
from yoto_spec.compressed import TOP_LEVEL, Compressed
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Bundle


class Coder:
    """Compresses and decompresses pictures with one model. `stages` runs its two networks."""

    def __init__(self, bundle: Bundle, stages: Mapping[str, Function], depth: int):
        self.space = bundle.manifest.space
        self._model = bundle.manifest.content_hash
        self._stages = stages
        # Each residual block looks one block further, and so does the summariser.
        self._margin = depth // 2 + 1
        stored = unpack(bundle.files[PARAMETERS])
        self._tables = Tables(stored["tables"])
        self._kernels = whole_kernels([stored[f"prior.kernels.{index}"] for index in range(4)])
        self._gain_table = stored["prior.dials"]

    def weights(self, level: int) -> dict[str, float]:
        return self.space.at([level / TOP_LEVEL] * len(self.space.ranges))

    def compress(self, pixels: Pixels, level: int) -> Compressed:
        height, width, channels = pixels.shape
        prior, writer = IntegerPrior(self._kernels, self._gain_table, level), Writer(self._tables)
        for tile in reversed(tiles(height, width, self._margin)):
            latent, summary = self._run("analyse", "image", _whole_cells(pixels[tile.seen(CELL)]), level)
            summary = np.rint(summary[tile.own_within_seen(1)])
            mean, tables = prior.predict(summary)
            surprise = latent[tile.own_within_seen(2)] - mean
            writer.push(np.rint(surprise - DEAD_ZONE * np.sign(surprise)), tables)
            writer.push(summary, prior.summary_tables(*tile.cells))
        return Compressed(self._model, level, height, width, channels, writer.finish())

    def latents(self, file: Compressed) -> Array:
        """Decode a file's latents, which are the same to the last bit on every machine."""
        if file.model != self._model:
            raise InvalidInput(
                f"the file was made by the model with the content hash {file.model}, and this one has "
                f"{self._model}; decompress it with the version that made it"
            )
        prior = IntegerPrior(self._kernels, self._gain_table, file.level)
        reader = Reader(self._tables, file.payload)
        shape = 2 * count_cells(file.height), 2 * count_cells(file.width), len(self._kernels[-1]) // 2
        latents = np.empty(shape, np.float32)
        for tile in tiles(file.height, file.width, self._margin):
            mean, tables = prior.predict(reader.pop(prior.summary_tables(*tile.cells)))
            np.add(mean, reader.pop(tables), out=latents[tile.own(2)], dtype=np.float32)
        reader.finish()
        return latents

    def decompress(self, file: Compressed) -> Pixels:
        latents = self.latents(file)
        pixels = np.empty((file.height, file.width, file.channels), np.uint8)
        for tile in tiles(file.height, file.width, self._margin):
            (picture,) = self._run("synthesise", "latent", latents[tile.seen(2)], file.level)
            target = pixels[tile.own(CELL)]
            picture = picture[tile.own_within_seen(CELL)][: len(target), : target.shape[1]]
            target[:] = to_bytes(picture if file.channels == 3 else picture.mean(2, keepdims=True), 1)
        return pixels

    def _run(self, stage: str, port: str, array: Array, level: int) -> list[Array]:
        weights = np.array([list(self.weights(level).values())], np.float32)
        outputs = self._stages[stage]({port: np.ascontiguousarray(array)[None], WEIGHTS: weights})
        return [output[0] for output in outputs]


def _whole_cells(pixels: Pixels) -> Pixels:
    """Make a picture RGB, and repeat its last row and column to fill whole cells."""
    height, width, channels = pixels.shape
    return np.pad(pixels, [(0, -height % CELL), (0, -width % CELL), (0, 3 - channels)], mode="edge")
