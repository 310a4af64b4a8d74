"""The network that repaints a picture: Johnson et al. (2016), with FiLM after each instance normalisation.

It works at a half and a quarter of the picture's size, so no feature map is much larger than the picture.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from yoto_engine.nn.film import Code, Conditioner, Film, Modulated

# A longer picture is painted at a whole fraction of its size, which bounds the network's time and memory.
_LONGEST_SIDE = 2048
_BLOCKS = 4
_GRAIN_CHANNELS = 4
_GRAIN_SIDE = 128


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    # Zeros would show the network where the border is, and it would paint a frame there.
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="replicate")


class _Layer(nn.Module):
    """A convolution, instance normalisation and FiLM."""

    def __init__(self, convolution: nn.Conv2d, conditioner: Conditioner):
        super().__init__()
        self.convolution = convolution
        self.norm = nn.GroupNorm(convolution.out_channels, convolution.out_channels, eps=1e-4)
        self.film = Film(conditioner, convolution.out_channels) if conditioner.terms else None

    def forward(self, maps: Tensor, code: Code) -> Tensor:
        # The module's own forward refuses a map of one pixel.
        norm = self.norm
        maps = torch.group_norm(self.convolution(maps), norm.num_groups, norm.weight, norm.bias, norm.eps)
        return maps if self.film is None else self.film(maps, code)


class _Residual(nn.Module):
    def __init__(self, width: int, conditioner: Conditioner):
        super().__init__()
        self.first = _Layer(_convolution(width, width), conditioner)
        self.second = _Layer(_convolution(width, width), conditioner)

    def forward(self, maps: Tensor, code: Code) -> Tensor:
        change: Tensor = self.second(self.first(maps, code).relu(), code)
        return maps + change


class TransformNet(nn.Module):
    """Maps RGB pictures between 0 and 1 to repainted ones, at any size."""

    grain: Tensor

    def __init__(self, width: int, conditioner: Conditioner):
        super().__init__()
        wide = 2 * width
        self.to_half = _Layer(_convolution(3, width, 5, stride=2), conditioner)
        self.to_quarter = _Layer(_convolution(width, wide, stride=2), conditioner)
        self.register_buffer("grain", torch.randn(1, _GRAIN_CHANNELS, _GRAIN_SIDE, _GRAIN_SIDE))
        self.from_grain = Modulated(nn.Conv2d(_GRAIN_CHANNELS, wide, 1), conditioner)
        self.blocks = nn.ModuleList(_Residual(wide, conditioner) for _ in range(_BLOCKS))
        self.narrow = _Layer(_convolution(wide, width), conditioner)
        self.merge = _Layer(_convolution(width, width), conditioner)
        self.paint = Modulated(_convolution(width, 3 * 4), conditioner)
        self.keep = Modulated(nn.Conv2d(3, 3, 1), conditioner)
        # Kernels that start alike for the four pixels of a cell leave no chequerboard (Aitken et al., 2017).
        for parameter in self.paint.layer.parameters():
            cells = parameter.detach().unflatten(0, (3, 4))
            cells.copy_(cells[:, :1].clone())
        nn.init.zeros_(self.keep.layer.weight)

    def forward(self, pictures: Tensor, code: Code, strength: Tensor) -> Tensor:
        """Blend each picture with its repainted form, by its `strength` from 0 to 1."""
        centred = 2 * pictures - 1
        # No picture in training is long enough to be shrunk.
        paint = self._strokes(centred, code) if self.training else self._enlarged_strokes(centred, code)
        canvas: Tensor = (self.keep(centred, code) + paint.float()) / 2 + 0.5
        return (pictures + strength[:, None, None, None] * (canvas - pictures)).clamp(0, 1)

    def _enlarged_strokes(self, pictures: Tensor, code: Code) -> Tensor:
        """Paint at a size of at most `_LONGEST_SIDE`, and scale the result back up."""
        height, width = pictures.shape[2:]
        shrink = (torch.sym_max(height, width) - 1) // _LONGEST_SIDE + 1
        size = (height - 1) // shrink + 1, (width - 1) // shrink + 1
        paint = self._strokes(interpolate(pictures, size, mode="bilinear", antialias=True), code)
        return interpolate(paint.float(), (height, width), mode="bilinear")

    def _strokes(self, pictures: Tensor, code: Code) -> Tensor:
        half = self.to_half(pictures, code).relu()
        maps = self.to_quarter(half, code).relu()
        maps = maps + self.from_grain(self._grain(maps), code)
        for block in self.blocks:
            maps = block(maps, code)
        maps = interpolate(self.narrow(maps, code).relu(), scale_factor=2)
        maps = self.merge(half + _crop(maps, half), code).relu()
        return _crop(pixel_shuffle(self.paint(maps, code), 2), pictures)

    def _grain(self, maps: Tensor) -> Tensor:
        """Noise to make strokes from where the photo is blank. Outside training it is always the same."""
        rows, _, height, width = maps.shape
        if self.training:
            return torch.randn(rows, _GRAIN_CHANNELS, height, width, device=maps.device)
        down, across = (torch.arange(side, device=maps.device) % _GRAIN_SIDE for side in (height, width))
        return self.grain.index_select(2, down).index_select(3, across)


def _crop(maps: Tensor, like: Tensor) -> Tensor:
    """Cut `maps` to the size of `like`. Halving an odd side and doubling it leaves one pixel too many."""
    return maps[:, :, : like.shape[2], : like.shape[3]]
