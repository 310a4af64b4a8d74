"""Noticing that a step compares each output with every target, as [n, 1] less [n] does."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from yoto_engine.nn.nests import tensors_in
from yoto_spec.errors import InvalidInput

# These broadcast and then reduce, so their result does not show it.
_REDUCING_LOSSES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss"}


class BroadcastCheck(TorchFunctionMode):
    """Inside the block, refuses to broadcast an output against a part of the batch as [n, 1] and [n].

    An output is whatever was computed from the batch and a tensor that needs a gradient. Two outputs may
    meet in this way, as may two labels, or either and a constant that happens to have n entries.
    """

    def __init__(self, batch: Any):
        super().__init__()
        self._from_batch: Any = WeakTensorKeyDictionary()
        self._learnt: Any = WeakTensorKeyDictionary()
        self._from_batch.update((each, True) for each in tensors_in(batch))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = list(tensors_in((args, kwargs)))
        from_batch = [each for each in operands if each in self._from_batch]
        self._check(getattr(func, "__name__", ""), from_batch, result)
        is_learnt = any(map(self._is_learnt, operands))
        for each in tensors_in(result):
            if from_batch:
                self._from_batch[each] = True
            if is_learnt:
                self._learnt[each] = True
        return result

    def _is_learnt(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or tensor in self._learnt

    def _check(self, operation: str, operands: list[Tensor], result: Any) -> None:
        for flat in operands:
            if flat.ndim != 1 or (n := len(flat)) < 2:
                continue
            is_pairwise = isinstance(result, Tensor) and result.ndim == 2 and result.shape == (n, n)
            if (is_pairwise or operation in _REDUCING_LOSSES) and any(
                each.shape == (n, 1) and self._is_learnt(each) != self._is_learnt(flat) for each in operands
            ):
                raise InvalidInput(
                    f"the step compares each output with every target, as {operation.strip('_')} gets the "
                    f"shapes [{n}, 1] and [{n}]; give them one shape, with [:, None] on the flat one or "
                    ".squeeze(1) on the other. If you mean all pairs, write [None, :] on the flat one"
                )
