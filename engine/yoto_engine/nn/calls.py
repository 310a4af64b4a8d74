"""How the layers of a conditioned network learn the weights of the call that they are running in."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from yoto_engine.nn.film import Conditioner
from yoto_engine.nn.layouts import Layout
from yoto_engine.nn.weights import Weights

# Each call leaves two entries, and one backward pass may go through several calls.
_HISTORY = 512


class Call:
    """One call of a conditioned network, or one `with` block. Without `weights`, FiLM does nothing."""

    def __init__(self, weights: Weights | None, layouts: Mapping[str, Layout] | None = None):
        self.weights = weights
        #: The layouts of the layers, if they were found for inputs like this call's.
        self.layouts = layouts
        #: The code of `weights`, while a call of the whole network lasts. Otherwise each layer computes it.
        self.code: Tensor | None = None
        self.shares_code = False
        #: If it is not `None`, each layer adds a fingerprint of its output here.
        self.observed: dict[str, list[Tensor]] | None = None
        #: The autograd node that was running when this began, if that was during a backward pass.
        self.backward_node: int | None = None


class _PerThread(threading.local):
    """Calls at different λ can share one network. `torch.compile` traces this, but not a `ContextVar`."""

    # At a graph break, the compiler would write to the instance's own dict and not to the thread's.
    __slots__ = ()

    def __init__(self) -> None:
        self.call: Call | None = None


class Calls:
    """The calls of one network. All its FiLM layers share this object.

    Activation checkpointing runs layers again during the backward pass, when their call is over, and on a GPU
    in another thread. Autograd numbers its nodes in the order in which they were made, so the number of the
    running node says which call made it. torch has no public way to read these numbers.
    """

    def __init__(self, conditioner: Conditioner, sequence_first: bool):
        self.conditioner = conditioner
        #: The module has layers that expect the sequence on the first axis.
        self.sequence_first = sequence_first
        self._thread = _PerThread()
        #: Each call, with the number of the first autograd node that could be made in it.
        self._history: deque[tuple[int, Call | None]] = deque(maxlen=_HISTORY)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no calls yet."""
        return Calls, (self.conditioner, self.sequence_first)

    def current(self) -> Call | None:
        call = self._thread.call
        node = _backward_node()
        if node is None or (call is not None and call.backward_node == node):
            return call
        return next((earlier for start, earlier in reversed(self._history) if start <= node), None)

    @contextmanager
    def entered(self, call: Call) -> Iterator[None]:
        outer = self._thread.call
        call.backward_node = _backward_node()
        self._switch_to(call)
        try:
            yield
        finally:
            call.code = None
            self._switch_to(outer)

    def code(self, call: Call) -> Tensor:
        if call.code is not None:
            return call.code
        if not call.shares_code:
            return self.encode(call)
        # A checkpoint is running this layer again. It counts the tensors that are saved for the backward
        # pass, and the first time, the code was computed outside it.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
            return self.encode(call)

    def encode(self, call: Call) -> Tensor:
        code: Tensor = self.conditioner(call.weights)
        return code

    def _switch_to(self, call: Call | None) -> None:
        self._thread.call = call
        if not torch.compiler.is_compiling() and _backward_node() is None:
            self._history.append((torch.autograd._get_sequence_nr(), call))  # type: ignore[attr-defined]


def _backward_node() -> int | None:
    """The number of the autograd node that this thread is running, if any."""
    if torch.compiler.is_compiling():
        return None
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())
