"""What a rule remembers about one group of parameters, and the view of it that a formula gets."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from yoto_engine.optim.vectors import Scalar, Vector

# A moment whose gradient stays zero decays into the subnormal numbers, on which many CPUs are far slower.
# Every so many steps, moments within this factor of them become zero.
_FLUSH_EVERY = 64
_FLUSH_MARGIN = 2.0**26


class UpdateContext(NamedTuple):
    """One update of some parameters."""

    theta: list[Tensor]
    g: list[Tensor]
    lr: Scalar
    #: Counted from 1.
    t: Scalar
    settings: Mapping[str, Any]
    #: In the order of the rule's `slots`.
    state: list[Vector]
    #: Room for intermediate results.
    work: list[Vector]
    scalars: Mapping[str, Tensor]


class Memory:
    """Allocated once and changed only in place, so that a graph or a checkpoint can hold on to it."""

    def __init__(
        self,
        parameters: list[Tensor],
        slots: Sequence[str],
        scalars: Sequence[str],
        work: int,
        capturable: bool,
    ) -> None:
        kinds = {(each.device, each.dtype) for each in parameters}
        if len(kinds) != 1:
            raise ValueError(
                "a group needs parameters, all of one device and dtype; make a group for each kind"
            )
        ((device, dtype),) = kinds
        if dtype not in (torch.float32, torch.float64, torch.bfloat16):
            raise ValueError(
                f"parameters of {dtype} cannot be optimized; keep them in float32 and use autocast"
            )
        self.parameters = parameters
        self.state = {slot: Vector.zeros_like(parameters) for slot in slots}
        self.work = [Vector.zeros_like(parameters) for _ in range(work)]
        self.count = torch.zeros((), dtype=torch.float64, device=device if capturable else "cpu")
        self.scalars = {"step": self.count} | {name: parameters[0].new_zeros(()) for name in scalars}
        self.lr = torch.zeros_like(self.count) if capturable else None

    def tensors(self) -> dict[str, Tensor]:
        return self.scalars | {slot: vector.flat for slot, vector in self.state.items()}

    def of(self, index: int) -> dict[str, Tensor]:
        """One parameter's share, as `torch.optim.Optimizer.state` holds it."""
        return self.scalars | {slot: vector.parts[index] for slot, vector in self.state.items()}

    def advance(self, group: Mapping[str, Any]) -> Iterator[UpdateContext]:
        """Count a step, and give its updates. Parameters without a gradient are in none."""
        gradients: list[Any] = [each.grad for each in self.parameters]
        present = [each is not None for each in gradients]
        if not any(present):
            return
        t: Scalar = self.count.add_(1)
        if self.lr is None and (t := self.count.item()) % _FLUSH_EVERY == 0:
            self._flush()
        state = list(self.state.values())
        if all(present):
            yield UpdateContext(
                self.parameters, gradients, group["lr"], t, group, state, self.work, self.scalars
            )
            return
        for run in _runs(present):
            own, work = ([vector.span(run) for vector in vectors] for vectors in (state, self.work))
            yield UpdateContext(
                self.parameters[run], gradients[run], group["lr"], t, group, own, work, self.scalars
            )

    def _flush(self) -> None:
        for flat, _ in self.state.values():
            flat.masked_fill_(flat.abs() < torch.finfo(flat.dtype).tiny * _FLUSH_MARGIN, 0)


def _runs(flags: list[bool]) -> Iterator[slice]:
    """Each unbroken stretch of true flags."""
    for flag, run in groupby(range(len(flags)), key=flags.__getitem__):
        if flag:
            indices = list(run)
            yield slice(indices[0], indices[-1] + 1)
