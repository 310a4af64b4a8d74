"""The training examples in shuffled batches. The seed and the step decide the order, so runs resume."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from yoto_engine.task.protocol import Batch, count_rows

# The rest of a GPU's free memory is left for the network.
_SHARE_FOR_DATA = 0.5


class Streamed(dict[str, Tensor]):
    """Examples that are read when a step needs them. As a `Batch`, it holds only their row numbers."""

    def __init__(self, rows: int, read: Callable[[Iterable[Tensor]], Iterator[Batch]]):
        """`read` gives a batch for each tensor of row numbers, and may read ahead."""
        super().__init__(row=torch.arange(rows))
        self.read = read


def place(examples: Batch, device: torch.device) -> Batch:
    """Move the examples to the device, unless they are too large: then each batch is copied as needed."""
    if isinstance(examples, Streamed):
        return examples
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        if sum(tensor.nbytes for tensor in examples.values()) > _SHARE_FOR_DATA * free:
            return examples
    return {name: tensor.to(device) for name, tensor in examples.items()}


class Batches:
    """Fills the same tensors at every step, which is where a replayed CUDA graph looks for its input."""

    def __init__(self, examples: Batch, size: int, seed: int, device: torch.device):
        self.examples = examples
        first = next(examples.read([torch.arange(size)])) if isinstance(examples, Streamed) else examples
        self.current = {name: tensor[:size].to(device, copy=True) for name, tensor in first.items()}
        self._home = next(iter(examples.values())).device
        self._order = _Order(count_rows(examples), size, seed, self._home)
        self._stream: Iterator[Batch] | None = None

    def load(self, step: int) -> None:
        """Steps come in order, from any start."""
        if isinstance(self.examples, Streamed):
            self._stream = self._stream or self.examples.read(map(self._order.rows_at, count(step)))
            for name, tensor in next(self._stream).items():
                self.current[name].copy_(tensor)
            return
        rows = self._order.rows_at(step)
        for name, target in self.current.items():
            if target.device == self._home:
                torch.index_select(self.examples[name], 0, rows, out=target)
            else:
                target.copy_(self.examples[name][rows].pin_memory(), non_blocking=True)


class _Order:
    def __init__(self, rows: int, size: int, seed: int, device: torch.device):
        self.rows, self.size, self.seed, self.device = rows, size, seed, device
        self._epoch = -1
        self._batches: tuple[Tensor, ...] = ()

    def rows_at(self, step: int) -> Tensor:
        epoch, index = divmod(step, self.rows // self.size)
        if epoch != self._epoch:
            order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(self.rows))
            self._epoch, self._batches = epoch, order.to(self.device, non_blocking=True).split(self.size)
        return self._batches[index]
