"""A rule's state for one group of parameters, and the view of it that an update formula gets."""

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
    #: How many updates these parameters have had, this one included.
    t: Scalar
    settings: Mapping[str, Any]
    #: In the order of the rule's `slots`.
    state: list[Vector]
    #: Room for intermediate results.
    work: list[Vector]
    scalars: Mapping[str, Tensor]


class Memory:
    """A group's state. It changes only in place, so that a graph or a checkpoint can hold on to it."""

    def __init__(
        self,
        parameters: list[Tensor],
        slots: Sequence[str],
        scalars: Sequence[str],
        work: int,
        capturable: bool,
        spares_vectors: bool,
    ) -> None:
        """With `spares_vectors`, biases and norms get the group's `spared` settings."""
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
        if spares_vectors:
            parameters = sorted(parameters, key=lambda each: each.ndim < 2)  # two runs, and not two per layer
        self.parameters = parameters
        self.is_spared = [spares_vectors and each.ndim < 2 for each in parameters]
        #: For each parameter, how many of the group's steps it had no gradient in.
        self.missed = torch.zeros(len(parameters), dtype=torch.float64, device="cpu")
        self._missed_steps = self.missed.numpy()  # the same memory, which a traced step does not see
        self.state = {slot: Vector.zeros_like(parameters) for slot in slots}
        self.work = [Vector.zeros_like(parameters) for _ in range(work)]
        self.count = torch.zeros((), dtype=torch.float64, device=device if capturable else "cpu")
        self.scalars = {"step": self.count} | {name: parameters[0].new_zeros(()) for name in scalars}
        self.lr = torch.zeros_like(self.count) if capturable else None

    def tensors(self) -> dict[str, Tensor]:
        vectors = {slot: vector.flat for slot, vector in self.state.items()}
        return self.scalars | vectors | {"missed": self.missed}

    def of(self, index: int) -> dict[str, Tensor]:
        """Return one parameter's state, as `torch.optim.Optimizer.state` holds it."""
        vectors = {slot: vector.parts[index] for slot, vector in self.state.items()}
        return self.scalars | vectors | {"missed": self.missed[index]}

    def advance(self, group: Mapping[str, Any]) -> Iterator[UpdateContext]:
        """Count a step, and yield an update for each run of parameters that can be treated alike.

        A parameter without a gradient is left out, and counts its own steps from when it first has one.
        """
        gradients: list[Any] = [each.grad for each in self.parameters]
        is_idle = [each is None for each in gradients]
        if all(is_idle):
            return
        t: Scalar = self.count.add_(1)
        if self.lr is None:
            t = self.count.item()
            if t % _FLUSH_EVERY == 0:
                self._flush()
        if any(is_idle):
            self._missed_steps += is_idle
        start = 0
        for (idle, missed, spared), run in groupby(
            zip(is_idle, self._missed_steps.tolist(), self.is_spared, strict=True)
        ):
            which = slice(start, start + len(list(run)))
            start = which.stop
            if not idle:
                yield UpdateContext(
                    theta=self.parameters[which],
                    g=gradients[which],
                    lr=group["lr"],
                    t=t - missed if missed else t,
                    settings={**group, **group.get("spared", {})} if spared else group,
                    state=[vector.span(which) for vector in self.state.values()],
                    work=[vector.span(which) for vector in self.work],
                    scalars=self.scalars,
                )

    def _flush(self) -> None:
        for flat, _ in self.state.values():
            flat.masked_fill_(flat.abs() < torch.finfo(flat.dtype).tiny * _FLUSH_MARGIN, 0)
