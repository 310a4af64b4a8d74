"""A U-Net that restores pictures. Each request trades pixel error against structure and smoothness."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from yoto_engine import Defaults, ModuleConfig, as_task


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int):
        super().__init__()
        self.enter = block(inputs, width)
        self.down = nn.ModuleList([block(width, 2 * width, 2), block(2 * width, 4 * width, 2)])
        self.up = nn.ModuleList([block(6 * width, 2 * width), block(3 * width, width)])
        self.leave = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, pictures: Tensor) -> Tensor:
        features, skips = self.enter(pictures), []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            doubled = interpolate(features, scale_factor=2).narrow(2, 0, skip.shape[2])
            features = up(torch.cat([doubled.narrow(3, 0, skip.shape[3]), skip], dim=1))
        return torch.sigmoid(self.leave(features))


def error(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).square().mean((1, 2, 3))


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004), over windows of 7×7 that lie 2 apart."""
    mean_a, mean_b, squares, product = (avg_pool2d(each, 7, 2) for each in (a, b, a * a + b * b, a * b))
    both, each = mean_a * mean_b, mean_a.square() + mean_b.square()
    contrast = (2 * (product - both) + 0.03**2) / (squares - each + 0.03**2)
    return ((2 * both + 0.01**2) / (each + 0.01**2) * contrast).mean((1, 2, 3))


def roughness(output: Tensor, target: Tensor) -> Tensor:
    return output.diff(dim=2).abs().mean((1, 2, 3)) + output.diff(dim=3).abs().mean((1, 2, 3))


class Config(ModuleConfig):
    width: int = Field(default=16, ge=1, le=128)


Restoration = as_task(
    lambda config, inputs, outputs: UNet(inputs[0], outputs[0], config.width),
    losses={"error": error, "structure": lambda *pair: -ssim(*pair), "roughness": roughness},
    weights={"error": 1, "structure": (0.001, 0.3), "roughness": (0.001, 0.3)},
    metrics={"psnr": lambda *pair: -10 * error(*pair).clamp_min(1e-10).log10(), "ssim": ssim},
    config=Config,
    defaults=Defaults(steps=3000, batch_size=16, lr=0.01),
    any_size=True,
)
