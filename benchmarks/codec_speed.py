"""Seconds to compress a Kodak picture to bytes and back on the CPU, beside CompressAI's mbt2018-mean.

Both have hidden layers of the same width and the same number of threads, and go from pixels to pixels. They
take turns on each picture. A network's speed does not depend on its training, but an entropy coder's depends
on its bit rate: so ours is trained for a moment, and CompressAI's is set to the rate that ours has.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.environments import ROOT, python_of
from benchmarks.reporting import arguments, print_table
from tests.support.bundles import read, train
from yoto_engine.dataset.table import Table
from yoto_engine.formats.images import Pixels, decode, encode_png
from yoto_engine.formats.onnx_sessions import onnx_functions
from yoto_engine.tasks.codec.coder import Coder
from yoto_engine.tasks.codec.targets import psnr
from yoto_spec.compressed import TOP_LEVEL, Compressed
from yoto_spec.config.limits import Limits

#: For each of CompressAI's two widths: its latent channels, and our depth and latent channels.
WIDTHS = {128: (192, 4, 320), 192: (320, 4, 448)}
_LEAST_PSNR = 25


def picture(path: Path) -> Pixels:
    return decode(path.read_bytes(), None, Limits())


def ours(coder: Coder, path: Path) -> list[float]:
    """The seconds to compress and to decompress, the bits per pixel, and the seconds to make a PNG too."""
    pixels = picture(path)
    start = time.perf_counter()
    file = coder.compress(pixels, TOP_LEVEL // 2).to_bytes()
    middle = time.perf_counter()
    copy = coder.decompress(Compressed.read(file))
    end = time.perf_counter()
    encode_png(copy)
    png = time.perf_counter() - end
    assert psnr(pixels, copy) > _LEAST_PSNR
    return [middle - start, end - middle, 8 * len(file) / pixels[..., 0].size, png]


def corners(data: Path) -> Table:
    """Small pieces of some photographs. On whole ones, measuring the front would take minutes."""
    paths = sorted(data.glob("images/photos/train/*.jpg"))[:40]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "corners.npz", images=[picture(path)[:64, :64] for path in paths])
        table: Table = read(file)
    return table


def compare(photos: Table, paths: list[Path], width: int, threads: int) -> Iterator[list[object]]:
    their_latent, depth, latent = WIDTHS[width]
    task = {"kind": "codec", "width": width, "depth": depth, "latent": latent, "crop": 64}
    bundle = train(photos, task, steps=20)
    coder = Coder(bundle, onnx_functions(bundle, threads), depth)
    bpp = np.median([ours(coder, path)[2] for path in paths])
    with subprocess.Popen(
        [
            python_of("compressai"),
            "-m",
            "benchmarks.compressai_peer",
            *map(str, (width, their_latent, bpp, paths[0])),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        cwd=ROOT,
        text=True,
    ) as peer:
        assert peer.stdin
        assert peer.stdout
        own, theirs = [], []
        for path in paths:
            print(path, file=peer.stdin, flush=True)
            theirs.append(json.loads(peer.stdout.readline()))
            own.append(ours(coder, path))
    *mine, png = np.median(own, axis=0).tolist()
    other = np.median(theirs, axis=0).tolist()
    ratio, with_png = (sum(other[:2]) / (sum(mine[:2]) + extra) for extra in (0, png))
    yield [width, "mbt2018-mean", *other, "", ""]
    yield [width, "yoto", *mine, f"{ratio:.1f}×", f"{with_png:.1f}×"]


def main(data: Path, pictures: int, threads: int) -> None:
    photos = corners(data)
    paths = sorted(data.resolve().glob("images/kodak/*.png"))[:pictures]
    header = ["width", "codec", "compress, s", "decompress, s", "bits per pixel", "times as fast"]
    print_table(
        [*header, "if ours alone makes a PNG"],
        (row for width in WIDTHS for row in compare(photos, paths, width, threads)),
    )


if __name__ == "__main__":
    options = arguments(__doc__, pictures=3, threads=1)
    main(options.data, options.pictures, options.threads)
