"""Copying a module that may have been used."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Module = TypeVar("Module", bound=nn.Module)


def copy_module(module: Module, shared: Iterable[object] = ()) -> Module:
    """Return a deep copy, which holds the `shared` objects themselves.

    `deepcopy` alone refuses a tensor that autograd computed, such as a cached activation or the weight
    that `weight_norm` makes. The copy has its value, without its history.
    """
    with _DetachingCopies():
        return deepcopy(module, {id(each): each for each in shared})


class _DetachingCopies(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))
