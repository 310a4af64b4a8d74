"""Many tensors treated as one vector, so that an update takes a few calls however many there are."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor

#: A number, or a 0-d tensor on the device where a replayed graph must see it change.
Scalar = float | Tensor


class Vector(NamedTuple):
    """One buffer with a number for each parameter, and views of it in the parameters' shapes.

    Arithmetic among vectors uses `flat`. Parameters and gradients stay where their owner put them, so
    arithmetic with those uses `parts`.
    """

    flat: Tensor
    parts: list[Tensor]

    @classmethod
    def zeros_like(cls, parameters: Sequence[Tensor]) -> Self:
        *starts, size = accumulate((each.numel() for each in parameters), initial=0)
        flat = parameters[0].new_zeros(size)
        # Batched kernels need the strides to agree, and those of channels-last weights are not the default.
        parts = [
            flat.as_strided(each.shape, torch.empty_like(each).stride(), start)
            for each, start in zip(parameters, starts, strict=True)
        ]
        return cls(flat, parts)

    def span(self, which: slice) -> "Vector":
        """Return the piece that belongs to some neighbouring parameters."""
        parts = self.parts[which]
        if len(parts) == len(self.parts):
            return self
        start = sum(each.numel() for each in self.parts[: which.start])
        return Vector(self.flat.narrow(0, start, sum(each.numel() for each in parts)), parts)

    def gather(self, tensors: list[Tensor]) -> Tensor:
        """Copy the tensors in, and return them as one."""
        torch._foreach_copy_(self.parts, tensors)
        return self.flat


def add_(
    target: list[Tensor],
    factor: Scalar,
    x: list[Tensor],
    *,
    times: list[Tensor] | None = None,
    over: list[Tensor] | None = None,
) -> None:
    """target ← target + factor · x, with x multiplied by `times` or divided by `over`."""
    if isinstance(factor, Tensor):
        # As an argument of the calls below, the factor would be read by the host.
        x, factor = list(torch._foreach_mul(x, factor.to(x[0].dtype))), 1.0
    if times is not None:
        torch._foreach_addcmul_(target, x, times, factor)
    elif over is not None:
        torch._foreach_addcdiv_(target, x, over, factor)
    else:
        torch._foreach_add_(target, x, alpha=factor)


def shrink_(target: list[Tensor], by: Vector) -> None:
    """Move each number towards zero, and leave exactly zero where it would cross. Overwrites `by`."""
    moves = torch._foreach_minimum(target, by.parts)
    by.flat.neg_()
    torch._foreach_maximum_(moves, by.parts)
    torch._foreach_sub_(target, moves)
