"""The training examples in shuffled batches. The order follows from the seed and the step, so it resumes exactly."""

import numpy as np
import torch

from yoto_engine.tasks.task import Batch, count_rows

# The rest of a GPU's free memory is left for the network.
_SHARE_FOR_DATA = 0.5


def place(examples: Batch, device: torch.device) -> Batch:
    """Move the examples to the device, unless they are too large for it: then each batch is copied as needed."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        if sum(tensor.nbytes for tensor in examples.values()) > _SHARE_FOR_DATA * free:
            return examples
    return {name: tensor.to(device) for name, tensor in examples.items()}


class Batches:
    """Fills the same tensors at every step, which is where a replayed CUDA graph looks for its input."""

    def __init__(self, examples: Batch, size: int, seed: int, device: torch.device):
        self.examples = examples
        self.size = size
        self.seed = seed
        self.current = {name: tensor[:size].to(device, copy=True) for name, tensor in examples.items()}
        self._home = next(iter(examples.values())).device
        self._epoch = -1
        self._order: tuple[torch.Tensor, ...] = ()

    def load(self, step: int) -> None:
        rows = count_rows(self.examples)
        epoch, index = divmod(step, rows // self.size)
        if epoch != self._epoch:
            order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(rows))
            self._epoch, self._order = epoch, order.to(self._home, non_blocking=True).split(self.size)
        for name, target in self.current.items():
            if target.device == self._home:
                torch.index_select(self.examples[name], 0, self._order[index], out=target)
            else:
                target.copy_(self.examples[name][self._order[index]].pin_memory(), non_blocking=True)
