"""FiLM at one λ is a fixed scale and shift, which a layer's own weight and bias can absorb."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from yoto_engine.nn.layers import (
    BATCH_NORMS,
    INSTANCE_NORMS,
    NORMS,
    RECURRENT,
    Attached,
    Channels,
    channels_of,
    input_weights,
    is_transposed_linear,
)
from yoto_spec.errors import InvalidInput, quote

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@torch.no_grad()
def fold(module: nn.Module, code: Tensor | None, absorb: bool) -> None:
    """Take all FiLM out of a module, and keep its effect at a `code` of one row.

    Unless the layers `absorb` it, each is followed by a fixed scale and shift.
    """
    for layer in list(module.modules()):
        film = getattr(layer, "film", None)
        if not isinstance(film, Attached):
            continue
        film.remove_from(layer)
        if code is None or film.idle or not film.coefficients.any():
            continue
        values = film.coefficients @ code[0]
        scale = 1 + values[: film.channels.size]
        shift = values[film.channels.size :] if film.shifts else None
        if isinstance(layer, RECURRENT):
            _absorb_in_recurrent(layer, film.name, scale, shift)
        elif absorb and _can_absorb(layer, shift):
            _absorb(layer.out_proj if isinstance(layer, nn.MultiheadAttention) else layer, scale, shift)
        else:
            fixed = add_fixed_film(layer).to(scale)
            fixed.scale.copy_(scale)
            if shift is not None:
                fixed.shift.copy_(shift)


def _can_absorb(layer: nn.Module, shift: Tensor | None) -> bool:
    if isinstance(layer, nn.MultiheadAttention):
        return layer.out_proj.bias is not None
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) or (
        isinstance(layer, nn.RMSNorm) and shift is not None
    ):
        return False
    return "weight" in dict(layer.named_parameters(recurse=False))


def _absorb(layer: Any, scale: Tensor, shift: Tensor | None) -> None:
    """The parameters are replaced and not changed, since another layer may share them."""
    weight: Tensor = layer.weight
    if is_transposed_linear(layer):
        scaled = weight * scale
    elif isinstance(layer, _TRANSPOSED):  # its weight is [inputs, outputs of one group, ...]
        by_group = weight.unflatten(0, (layer.groups, -1))
        scaled = (by_group * _leading(scale.view(layer.groups, 1, -1), by_group)).flatten(0, 1)
    else:
        scaled = weight * _leading(scale, weight)
    layer.weight = _like(weight, scaled)

    bias = getattr(layer, "bias", None)
    if bias is None and shift is None:
        return
    if bias is None:
        is_elementwise = isinstance(layer, NORMS) and not isinstance(layer, BATCH_NORMS + INSTANCE_NORMS)
        bias = torch.zeros_like(weight) if is_elementwise else weight.new_zeros(len(scale))
    bias = bias * _leading(scale, bias)
    layer.bias = _like(weight, bias if shift is None else bias + _leading(shift, bias))


def _absorb_in_recurrent(layer: nn.Module, name: str, scale: Tensor, shift: Tensor | None) -> None:
    matrices, parameters = input_weights(layer), dict(layer.named_parameters(recurse=False))
    for direction, matrix in enumerate(matrices):
        if matrix not in parameters:
            raise InvalidInput(
                f"the layer {quote(name, 200)} computes its {matrix}, so FiLM cannot be folded into it; "
                "remove its parametrization first"
            )
        parameters[matrix].mul_(scale)
        if shift is not None:
            parameters[matrix.replace("weight", "bias")].add_(shift.chunk(len(matrices))[direction])


def _leading(values: Tensor, tensor: Tensor) -> Tensor:
    """`values`, to be broadcast along the first axes of `tensor`."""
    return values.view(*values.shape, *[1] * (tensor.dim() - values.dim()))


def _like(parameter: Tensor, values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.to(parameter.dtype), parameter.requires_grad)


class FixedFilm(nn.Module):
    """A scale and a shift of a layer's channels that do not depend on λ. It starts as the identity."""

    def __init__(self, channels: Channels):
        super().__init__()
        self.channels = channels
        self.scale = nn.Parameter(torch.ones(channels.size))
        self.shift = nn.Parameter(torch.zeros(channels.size))

    def forward(self, features: Tensor) -> Tensor:
        if (axis := self.channels.axis_in(features)) is None:
            return features
        shape = [-1] + [1] * (features.dim() - axis - 1)
        return torch.addcmul(self.shift.view(shape), features, self.scale.view(shape)).to(features.dtype)


def add_fixed_film(layer: nn.Module) -> FixedFilm:
    """Let one follow `layer`. A recurrent layer gets it on its input."""
    channels = channels_of(layer)
    assert channels is not None
    layer.fixed_film = fixed = FixedFilm(channels)
    if isinstance(layer, RECURRENT):
        layer.register_forward_pre_hook(_before_recurrent)
    else:
        layer.register_forward_hook(_after_layer)
    return fixed


def _after_layer(layer: Any, _: object, output: Any) -> Any:
    if isinstance(output, tuple):  # attention also gives its attention weights
        return layer.fixed_film(output[0]), *output[1:]
    return layer.fixed_film(output)


def _before_recurrent(layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    inputs, *state = args
    if isinstance(inputs, PackedSequence):
        return inputs._replace(data=layer.fixed_film(inputs.data)), *state
    return layer.fixed_film(inputs), *state
