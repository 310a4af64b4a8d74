"""Finding the λ that gives a picture the size or the quality that was asked for."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from yoto_engine.formats.images import Pixels
from yoto_engine.tasks.codec.coder import Coder
from yoto_spec.compressed import TOP_LEVEL, Compressed
from yoto_spec.errors import InvalidInput

# The search ends within this share of a size, or this many decibels of a quality.
_NEAR_SIZE = 0.01
_NEAR_PSNR = 0.05
_VALUES_AT_ONCE = 2**20


def of_size(coder: Coder, pixels: Pixels, max_bytes: float) -> Compressed:
    """Compress to the best quality that fits in `max_bytes`."""
    file, levels = cache(partial(coder.compress, pixels)), _rising_quality(coder)

    def size(level: int) -> int:
        return len(file(level).to_bytes())

    if (least := size(levels[0])) > max_bytes:
        raise InvalidInput(
            f"this model needs {least:,} bytes for the picture; allow that many, or scale the picture down"
        )
    return file(_last_within(lambda level: math.log(size(level) / max_bytes), levels, _NEAR_SIZE))


def of_quality(coder: Coder, pixels: Pixels, min_psnr: float) -> Compressed:
    """Compress to the smallest file that reaches `min_psnr`."""
    file, levels = cache(partial(coder.compress, pixels)), _rising_quality(coder)[::-1]

    @cache
    def quality(level: int) -> float:
        return psnr(pixels, coder.decompress(file(level)))

    if (best := quality(levels[0])) < min_psnr:
        raise InvalidInput(
            f"this model reaches {math.floor(best * 100) / 100} dB on the picture; ask for no more than that"
        )
    return file(_last_within(lambda level: min_psnr - quality(level), levels, _NEAR_PSNR))


def psnr(original: Pixels, copy: Pixels) -> float:
    """The peak signal-to-noise ratio in decibels, over all channels. An exact copy has 100."""
    parts = (np.array_split(each.ravel(), each.size // _VALUES_AT_ONCE + 1) for each in (original, copy))
    error = sum(int(np.square(one.astype(np.int64) - other).sum()) for one, other in zip(*parts, strict=True))
    return -10 * math.log10(max(error / original.size / 255**2, 1e-10))


def _rising_quality(coder: Coder) -> range:
    levels = range(TOP_LEVEL + 1 if coder.space.ranges else 1)
    return levels[::-1] if "rate" in coder.space.ranges else levels


def _last_within(excess: Callable[[int], float], levels: range, near: float) -> int:
    """A level at which `excess`, which starts at or below zero and rises, is zero or just below."""
    if excess(levels[-1]) <= 0:
        return levels[-1]
    while len(levels) > 2 and (below := -excess(levels[0])) > near:
        # Aim at the middle of what is near enough, but keep off the ends, so that the bracket shrinks.
        share = min(max((below - near / 2) / (below + excess(levels[-1])), 0.03), 0.97)
        guess = 1 + round(share * (len(levels) - 3))
        levels = levels[guess:] if excess(levels[guess]) <= 0 else levels[: guess + 1]
    return levels[0]
