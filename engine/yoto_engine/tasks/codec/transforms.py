"""From pixels to latents and back: a block cosine transform, and networks that learn what to change about it.

An untrained codec is thus already sound at every λ, and training goes to what a linear transform lacks.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from yoto_engine.nn.film import Code, Conditioner, Modulated
from yoto_engine.nn.weights import Weights

#: The side of the square of pixels that one vector of latents stands for.
BLOCK = 16

_GREY = 0.45
_FINEST_STEP = 0.5


@dataclass(frozen=True)
class Setting:
    """The values that depend on each example's λ alone."""

    code: Code
    #: The quantiser's step, `[n, 1, 1, 1]`. Latents are counted in steps.
    step: Tensor
    #: Each latent's typical size, `[n, latents, 1, 1]`.
    spread: Tensor

    @property
    def reach(self) -> Tensor:
        """The size of a latent's rounding error: one step, or less if the latent is typically smaller."""
        return self.spread / (1 + self.spread)


def cosines(count: int) -> tuple[Tensor, Tensor]:
    """The `count` cosine patterns that carry most of a photograph, and the typical size of each in one."""
    index = torch.arange(BLOCK).double()
    waves = nn.functional.normalize(torch.cos(math.pi * index[:, None] * (index + 0.5) / BLOCK))
    colours = nn.functional.normalize(torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]]).double())
    patterns = torch.einsum("pc,uy,vx->puvcyx", colours, waves, waves).flatten(0, 2)
    # Photographs have a power-law spectrum, with far less in colour than in brightness.
    frequency = index[:, None].hypot(index).clamp_min(0.2) / BLOCK
    sizes = (torch.tensor([0.035, 0.006, 0.0028])[:, None, None] * frequency**-1.2).flatten()
    kept = sizes.argsort(descending=True, stable=True)[:count]
    return patterns[kept].float(), sizes[kept, None, None].float()


class Residual(nn.Module):
    def __init__(self, width: int, conditioner: Conditioner):
        super().__init__()
        self.gather = Modulated(nn.Conv2d(width, width, 3, padding=1), conditioner)
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor, code: Code) -> Tensor:
        change: Tensor = self.mix(nn.functional.silu(self.gather(features, code)))
        return features + change


class Refiner(nn.Module):
    """A residual network over the grid of blocks. It starts out giving zeros."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, conditioner: Conditioner):
        super().__init__()
        self.first = Modulated(nn.Conv2d(inputs, width, 1), conditioner)
        self.blocks = nn.ModuleList(Residual(width, conditioner) for _ in range(depth))
        self.last = Modulated(nn.Conv2d(width, outputs, 1), conditioner)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, code: Code) -> Tensor:
        features = self.first(features, code)
        for block in self.blocks:
            features = block(features, code)
        output: Tensor = self.last(features, code)
        return output


class Transforms(nn.Module):
    """The encoder and the decoder."""

    patterns: Tensor
    sizes: Tensor

    def __init__(self, latent: int, width: int, depth: int, conditioner: Conditioner):
        super().__init__()
        for name, tensor in zip(("patterns", "sizes"), cosines(latent), strict=True):
            self.register_buffer(name, tensor)
        self.encoder = Refiner(latent, 2 * latent, width, depth, conditioner)
        self.decoder = Refiner(latent, latent, width, depth, conditioner)

    def setting(self, weights: Weights, code: Code) -> Setting:
        """Choose the quantiser's step for each λ.

        A step Δ costs −3·log₂Δ bits a pixel and Δ²/12 of squared error, which is least at Δ² = 18/(λ·ln 2).
        """
        best = (18 / math.log(2) * weights["rate"] / weights["distortion"]).sqrt()
        step = (best.clamp_min(_FINEST_STEP) / 255)[:, None, None, None]
        return Setting(code, step, self.sizes / step)

    def amounts(self, pictures: Tensor) -> Tensor:
        """The cosine transform: each block's coefficient for each pattern."""
        return nn.functional.conv2d(pictures - _GREY, self.patterns, stride=BLOCK)

    def analyse(self, amounts: Tensor, setting: Setting) -> Tensor:
        shift, gate = self.encoder(amounts / self.sizes, setting.code).chunk(2, dim=1)
        return torch.addcmul(amounts * (2 / setting.step) * (2 * gate).sigmoid(), shift, setting.reach)

    def synthesise(self, latent: Tensor, setting: Setting) -> Tensor:
        """Each block's pixels as its channels, which `pixel_shuffle` makes a picture of."""
        change = self.decoder(latent / (1 + setting.spread), setting.code)
        latent = torch.addcmul(latent, change, setting.reach)
        # A transposed convolution would do the same, several times more slowly.
        blocks = (latent * setting.step).permute(0, 2, 3, 1) @ self.patterns.flatten(1)
        return blocks.permute(0, 3, 1, 2) + _GREY
