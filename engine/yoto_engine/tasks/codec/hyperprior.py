"""A mean-scale hyperprior (Minnen et al., 2018): a summary of the latents, sent first, predicts them.

This is the form that trains. `integers` has the form that files are made with.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from yoto_engine.nn.film import Conditioner, Film, Modulated
from yoto_engine.tasks.codec.entropy import LOG_SCALES, PRECISION
from yoto_engine.tasks.codec.integers import FRACTION, KNOTS
from yoto_engine.tasks.codec.transforms import Residual, Setting

# A summary starts out larger than its rounding error; otherwise the predictor learns to ignore it.
_SUMMARY_GAIN = 4.0
# Noise in place of rounding gives a useless gradient under a narrower distribution than this.
_NARROWEST_FOR_NOISE = -2.5


class Summariser(nn.Module):
    """The hyper-encoder: it gives one summary vector for each square of 2×2 blocks."""

    def __init__(self, latent: int, summary: int, width: int, conditioner: Conditioner):
        super().__init__()
        self.first = Modulated(nn.Conv2d(2 * latent, width, 1), conditioner)
        self.block = Residual(width, conditioner)
        self.last = Modulated(nn.Conv2d(width, summary, 2, stride=2), conditioner)

    def forward(self, latent: Tensor, setting: Setting) -> Tensor:
        values = latent * (setting.reach.square() / setting.spread)
        magnitudes = latent.abs().log1p() - (0.6 * setting.spread).log1p()
        features = self.first(torch.cat([values, magnitudes], dim=1), setting.code)
        summary: Tensor = self.last(self.block(features, setting.code), setting.code)
        return summary * _SUMMARY_GAIN


class Prior(nn.Module):
    """The hyper-decoder: it predicts each latent's mean and log-scale from the summary.

    All that depends on λ is a gain and a shift per channel, so a table of integers can stand in for it.
    """

    #: The table of gains and shifts, `[KNOTS, 2, channels]`. Stored models know it by this name.
    dials: Tensor

    def __init__(self, latent: int, summary: int, width: int, conditioner: Conditioner):
        super().__init__()
        shapes = [(summary, 4 * width, 1), (width, width, 3), (width, width, 1), (width, 2 * latent, 1)]
        layers = [nn.Conv2d(*shape, bias=False) for shape in shapes]
        nn.init.zeros_(layers[-1].weight)
        self.kernels = nn.ParameterList(layer.weight for layer in layers)
        # After the layers' channels come the summary's own, whose shifts are its log-scales.
        self.channels = [*(outputs for _, outputs, _ in shapes), summary]
        self.bias = nn.Parameter(torch.zeros(sum(self.channels)))
        self.film = Film(conditioner, len(self.bias)) if conditioner.terms else None
        self.register_buffer("dials", torch.zeros(KNOTS, 2, len(self.bias), dtype=torch.int32))

    def forward(self, summary: Tensor, setting: Setting) -> tuple[Tensor, Tensor, Tensor]:
        """The latents' means and log-scales, and the summary's log-scales."""
        gains, shifts = (
            each[..., None, None].split(self.channels, dim=1) for each in self._gains_and_shifts(setting)
        )

        def layer(index: int, features: Tensor) -> Tensor:
            sums = nn.functional.conv2d(features, self.kernels[index], padding="same")
            return torch.addcmul(shifts[index], sums, gains[index])

        features = nn.functional.pixel_shuffle(layer(0, summary), 2)
        mean, log_scale = layer(3, features + layer(2, layer(1, features).relu())).chunk(2, dim=1)
        return mean, log_scale, shifts[-1]

    @torch.no_grad()
    def tabulate(self, knots: Setting) -> None:
        """Store the gains and shifts at `KNOTS` evenly spaced λ."""
        self.dials.copy_(
            (torch.stack(self._gains_and_shifts(knots), dim=1) * 2**FRACTION).round().clamp(-(2**30), 2**30)
        )

    def _gains_and_shifts(self, setting: Setting) -> tuple[Tensor, Tensor]:
        """Each channel's learnt gain and shift, scaled to the size of the latents at this λ."""
        spread, reach = setting.spread.flatten(1), setting.reach.flatten(1)
        gain, shift = (
            self.film.scale_and_shift(setting.code) if self.film and setting.code is not None else (1, 0)
        )
        first, second, third, _, summary = self.channels
        before, after = first + second + third, spread.shape[1] + summary
        unit = nn.functional.pad(spread * reach.square(), (before, after), value=1.0)
        unit[:, :first].fill_(1 / _SUMMARY_GAIN)
        unit[:, -summary:].fill_(_SUMMARY_GAIN)
        start = nn.functional.pad((spread / 2).log(), (before + spread.shape[1], summary))
        return unit * gain, unit * (self.bias + shift) + start


class _ClampLogScale(torch.autograd.Function):
    """Clamps a log-scale to the tables' range, and passes a gradient outside it only if that leads back in.

    With no gradient, a scale would be stuck outside. With every gradient, the scales of unused latents would
    fall without end.
    """

    @staticmethod
    def forward(context: Any, log_scale: Tensor) -> Tensor:
        clamped = log_scale.clamp(LOG_SCALES[0], LOG_SCALES[-1])
        context.save_for_backward(log_scale - clamped)
        return clamped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        beyond: Tensor = context.saved_tensors[0]
        return gradient * (gradient * beyond >= 0)


def bits(values: Tensor, log_scale: Tensor) -> Tensor:
    """The code length of the unit interval around each value, under a logistic distribution centred on 0."""
    slope: Tensor = (-_ClampLogScale.apply(log_scale)).exp()  # type: ignore[no-untyped-call]
    nats = logsigmoid((0.5 - values) * slope) + logsigmoid((0.5 + values) * slope) + (-(-slope).expm1()).log()
    return nats * (-1 / math.log(2))


def cost(values: Tensor, symbols: Tensor, log_scale: Tensor, training: bool) -> Tensor:
    """Each example's bits when `values` are sent as `symbols`.

    Rounding has no gradient, so the values learn from uniform noise in its place (Ballé et al., 2017). The
    scales learn from the symbols themselves: noise would make them far too wide where nearly all are zero.
    """
    exact = bits(symbols.detach(), log_scale)
    if not training:
        return exact.clamp_max(PRECISION).sum((1, 2, 3))  # the coder gives every symbol some chance
    noisy = bits(values + torch.rand_like(values) - 0.5, log_scale.detach().clamp_min(_NARROWEST_FOR_NOISE))
    total = noisy.sum((1, 2, 3))
    return exact.sum((1, 2, 3)) + (total - total.detach())


def straight_through(source: Tensor, value: Tensor) -> Tensor:
    """Give `value` in the forward pass, and the gradient of `source` in the backward pass."""
    return source + (value - source).detach()
