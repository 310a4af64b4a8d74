"""Feeding batches to the training step. The seed and the step decide their order, so that runs resume."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from yoto_engine.nn.nests import map_tensors, tensors_in, to_device
from yoto_engine.task.trainable import Batched, Examples, count_rows
from yoto_engine.training.plan import TrainingPlan
from yoto_spec.errors import InvalidInput

# The rest of a GPU's free memory is left for the network.
_SHARE_FOR_DATA = 0.5


@dataclass(frozen=True)
class Stream:
    """Training examples that are read as the steps need them."""

    #: Starts an endless run of batches.
    read: Callable[[], Iterator[Examples]]


def keep_on_device(examples: Examples | Batched | Stream, device: torch.device) -> Examples:
    """Move the examples to the device, unless they are too large: then each batch is copied as needed."""
    if isinstance(examples, Batched | Stream):
        return examples
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        if sum(tensor.nbytes for tensor in tensors_in(examples)) > _SHARE_FOR_DATA * free:
            return examples
    return to_device(examples, device)


class Feed(Protocol):
    #: The batches of the step that was loaded last: several, if their gradients are accumulated.
    current: list[Examples]

    def load(self, step: int) -> None:
        """Put a step's batches into `current`. Steps come in order."""


def open_feed(
    examples: Examples | Stream, plan: TrainingPlan, device: torch.device, in_place: bool = False
) -> Feed:
    """With `in_place`, every step's batches are in the same tensors, as a replayed CUDA graph needs."""
    if isinstance(examples, Stream):
        return _StreamFeed(examples, plan.accumulate, device, in_place)
    return _TensorFeed(examples, plan, device)


class Shuffler:
    """The row numbers of each batch. Every epoch has its own order, and leaves out an incomplete batch."""

    def __init__(self, rows: int, size: int, seed: int, device: torch.device):
        self.rows, self.size, self.seed, self.device = rows, size, seed, device
        self._epoch = -1
        self._batches: tuple[Tensor, ...] = ()

    def rows_of(self, batch: int) -> Tensor:
        epoch, index = divmod(batch, self.rows // self.size)
        if epoch != self._epoch:
            order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(self.rows))
            self._epoch, self._batches = epoch, order.to(self.device, non_blocking=True).split(self.size)
        return self._batches[index]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.rows_of, count())


class _TensorFeed:
    """Gathers shuffled rows of tensors that hold all the examples."""

    def __init__(self, examples: Examples, plan: TrainingPlan, device: torch.device):
        self.current = [
            map_tensors(lambda tensor: tensor[: plan.batch_size].to(device, copy=True), examples)
            for _ in range(plan.accumulate)
        ]
        self._sources = list(tensors_in(examples))
        self._targets = [list(tensors_in(batch)) for batch in self.current]
        self._shuffler = Shuffler(count_rows(examples), plan.batch_size, plan.seed, self._sources[0].device)

    def load(self, step: int) -> None:
        for batch, targets in enumerate(self._targets, step * len(self._targets)):
            rows = self._shuffler.rows_of(batch)
            for source, target in zip(self._sources, targets, strict=True):
                if target.device == source.device:
                    torch.index_select(source, 0, rows, out=target)
                else:
                    target.copy_(source[rows].pin_memory(), non_blocking=True)


class _StreamFeed:
    def __init__(self, stream: Stream, accumulate: int, device: torch.device, in_place: bool):
        self.current: list[Examples] = []
        self._batches = stream.read()
        self._accumulate, self._device, self._in_place = accumulate, device, in_place

    def load(self, step: int) -> None:
        batches = list(islice(self._batches, self._accumulate))
        if not (self._in_place and self.current):
            self.current[:] = to_device(batches, self._device)
            return
        for source, target in zip(tensors_in(batches), tensors_in(self.current), strict=True):
            if source.shape != target.shape:
                raise InvalidInput(
                    f"replayable: a CUDA graph needs batches of one shape, and {list(source.shape)} followed "
                    f"{list(target.shape)}; pad them to one length and set drop_last, or leave replayable out"
                )
            target.copy_(source, non_blocking=True)
