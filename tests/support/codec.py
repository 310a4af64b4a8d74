"""Made-up photographs, and a tiny codec really trained on them. Each is made once per test run."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.bundles import read, train
from yoto_engine.formats.images import encode_png

TINY = {"kind": "codec", "width": 8, "latent": 96, "crop": 32}


def photo(height, width, channels=3, seed=0):
    """Noise whose spectrum falls off as a photograph's does, with more in brightness than in colour."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)) + 0.01
    light, *tints = np.fft.ifft2(np.fft.fft2(random.normal(size=(4, height, width))) * frequency**-1.3).real
    return (120 + 2 * light[..., None] + np.stack(tints[:channels], axis=2) / 3).clip(0, 255).astype(np.uint8)


@cache
def photos():
    """Of mixed sizes, upright and not, and some grey."""
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(24):
            shape = [(70, 100, 3), (100, 70, 3), (20, 45, 3), (130, 140, 1)][seed % 4]
            (Path(folder) / f"{seed}.png").write_bytes(encode_png(photo(*shape, seed=seed)))
        return read(Path(folder))


@cache
def codec_bundle(seed=0):
    """`compress` and `decompress`, with `rate` at 1 and `distortion` from 0.0018 to 0.18."""
    return train(photos(), TINY, steps=100, seed=seed)
