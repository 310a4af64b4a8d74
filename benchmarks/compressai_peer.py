"""CompressAI's side of `codec_speed`. For each path on its input it prints two times and a bit rate."""

import json
import sys
import time
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from PIL import Image
from scipy.optimize import brentq

from yoto_engine.formats.images import Pixels

# CompressAI imports these for its data sets, and they would bring another torch with them.
for package in ("torchvision", "torch_geometric"):
    for part in ("", ".transforms", ".data", ".data.datapipes"):
        sys.modules[package + part] = MagicMock(BaseTransform=object)

from compressai.models import MeanScaleHyperprior  # noqa: E402


def to_tensor(pixels: Pixels) -> torch.Tensor:
    """With the channels last in memory, which is the faster layout on a CPU."""
    return torch.tensor(pixels[None]).permute(0, 3, 1, 2) / 255


def model_at(width: int, latent: int, bpp: float, pixels: Pixels) -> Any:
    """An untrained model, with its latents scaled to cost `bpp` and a prior that expects that scale."""
    model = MeanScaleHyperprior(width, latent).eval().to(memory_format=torch.channels_last)
    latents, area = model.g_a(to_tensor(pixels)), pixels[..., 0].size
    centre, deviation = latents.mean((0, 2, 3)), latents.std((0, 2, 3))
    unit = (latents - centre[:, None, None]) / deviation[:, None, None]
    side_bits = -model.entropy_bottleneck(model.h_a(unit))[1].log2().sum()

    def excess(scale: float) -> float:
        _, likelihoods = model.gaussian_conditional(unit * scale, torch.full_like(unit, scale))
        return float(side_bits - likelihoods.log2().sum()) / area - bpp

    scale = brentq(excess, 0.01, 20, xtol=1e-3)
    model.g_a[-1].weight *= scale / deviation[:, None, None, None]
    model.g_a[-1].bias.sub_(centre).mul_(scale / deviation)
    model.h_s[-1].weight *= 1e-3
    model.h_s[-1].bias.copy_(torch.tensor([scale] * latent + [0] * latent))
    model.update(force=True)
    return model


def round_trip(model: Any, pixels: Pixels) -> tuple[torch.Tensor, list[float]]:
    start = time.perf_counter()
    file = model.compress(to_tensor(pixels))
    middle = time.perf_counter()
    copy = model.decompress(file["strings"], file["shape"])["x_hat"].mul(255).round().byte()
    end = time.perf_counter()
    size = sum(len(part) for (part,) in file["strings"])
    return copy, [middle - start, end - middle, 8 * size / pixels[..., 0].size]


@torch.no_grad()
def main(width: str, latent: str, bpp: str, example: str) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = model_at(int(width), int(latent), float(bpp), pixels := np.asarray(Image.open(example)))
    copy, _ = round_trip(model, corner := pixels[:256, :256])
    assert (copy - 255 * model(to_tensor(corner))["x_hat"].clamp(0, 1)).abs().max() < 1, "it does not decode"
    for path in sys.stdin:
        print(json.dumps(round_trip(model, np.asarray(Image.open(path.strip())))[1]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
