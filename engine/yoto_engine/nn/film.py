"""FiLM: how a network sees λ. Each channel f of a layer becomes σ(λ)·f + μ(λ) (Perez et al., 2018)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from yoto_engine.nn.weights import Weights

#: What every FiLM layer of a network reads, one row per example; `None` when nothing depends on λ.
Code = Tensor | None
Layer = nn.Linear | nn.Conv2d | nn.ConvTranspose2d
#: The usual number of values in a code.
WIDTH = 32


class Conditioner(nn.Module):
    """Turns λ into a code: the hidden layer that all FiLM layers of a network share.

    The code has `width` values, and is multiplied by `damping`.
    """

    def __init__(self, terms: Iterable[str], damping: float = 1.0, width: int = WIDTH):
        super().__init__()
        self.terms = list(terms)
        self.damping = damping
        self.width = width
        self.embed = nn.Linear(len(self.terms), width) if self.terms else None

    def forward(self, weights: Weights) -> Code:
        if self.embed is None:
            return None
        positions = torch.stack([weights.positions[term] for term in self.terms], dim=1)
        return nn.functional.silu(self.embed(2 * positions)) * self.damping


class Film(nn.Module):
    """Scales and shifts the channels (axis 1) of a feature map. It starts as the identity.

    Put it after a normalisation layer, which would cancel it otherwise.
    """

    def __init__(self, conditioner: Conditioner, channels: int, shifts: int | None = None):
        """The rows of `coefficients` give a scale for each channel, and then as many shifts, or `shifts`."""
        super().__init__()
        rows = channels + (channels if shifts is None else shifts)
        self.coefficients = nn.Parameter(torch.zeros(rows, conditioner.width))

    def scale_and_shift(self, code: Tensor, axes: int = 0) -> tuple[Tensor, Tensor]:
        """σ and μ, each `[examples, channels]` followed by `axes` axes of length 1."""
        both = nn.functional.linear(code, self.coefficients)
        scale, shift = (both.view(-1, both.shape[1], *[1] * axes) if axes else both).chunk(2, dim=1)
        return 1 + scale, shift

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        scale, shift = self.scale_and_shift(code, features.dim() - 2)
        return torch.addcmul(shift, features, scale)


class Modulated(nn.Module):
    """A dense or convolutional layer followed by FiLM, or the plain layer when no weight is ranged."""

    def __init__(self, layer: Layer, conditioner: Conditioner):
        super().__init__()
        self.layer = layer
        self.film = Film(conditioner, len(self._bias)) if conditioner.terms else None

    def forward(self, features: Tensor, code: Code) -> Tensor:
        output: Tensor = self.layer(features)
        return output if self.film is None else self.film(output, code)

    def squared_norm(self, code: Code) -> Tensor:
        """The squared norm of the layer's weight after FiLM's scaling, Σₖ σₖ(λ)²‖Wₖ‖², for each example."""
        norms = self._by_channel.square().flatten(1).sum(1)
        if self.film is None or code is None:
            return norms.sum()
        scale, _ = self.film.scale_and_shift(code)
        return scale.square() @ norms

    @torch.no_grad()
    def fold(self, code: Code) -> None:
        """Fold FiLM into the layer's weight and bias, at the λ of a one-row code."""
        if self.film is not None and code is not None:
            (scale,), (shift,) = self.film.scale_and_shift(code)
            self._by_channel.movedim(0, -1).mul_(scale)
            self._bias.mul_(scale).add_(shift)
            self.film = None

    @property
    def _by_channel(self) -> Tensor:
        """The layer's weight, viewed with its output channels first."""
        weight = self.layer.weight
        return weight.transpose(0, 1) if isinstance(self.layer, nn.ConvTranspose2d) else weight

    @property
    def _bias(self) -> Tensor:
        assert self.layer.bias is not None
        return self.layer.bias
