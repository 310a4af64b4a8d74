"""Finding the layouts of a network's layers, once for each kind of input, without disturbing the network."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from yoto_engine.nn.calls import Call, Calls
from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.layers import BATCH_NORMS, Attached
from yoto_engine.nn.layouts import Layout, Observed, batch_size, find_layouts
from yoto_engine.nn.nests import tensors_in

_PROBING = RLock()


def can_probe(inputs: Any) -> bool:
    """Whether other batches can be made like these inputs: not of a cache of keys and values, say."""
    return all(leaf is None or isinstance(leaf, Tensor | int | float | str) for leaf in _leaves(inputs))


def _leaves(nest: Any) -> list[Any]:
    if isinstance(nest, Tensor):
        return [nest]
    if is_dataclass(nest):
        nest = [getattr(nest, field.name) for field in fields(nest)]
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    if isinstance(nest, tuple | list) and not isinstance(nest, PackedSequence):
        return [leaf for part in nest for leaf in _leaves(part)]
    return [nest]


class Prober:
    """Finds layouts, and remembers them for each kind of input."""

    def __init__(self) -> None:
        self._found: dict[Hashable, dict[str, Layout] | None] = {}

    @property
    def has_run(self) -> bool:
        return any(layouts is not None for layouts in self._found.values())

    def layouts(
        self, module: nn.Module, films: Sequence[Attached], inputs: Any, axis: int
    ) -> dict[str, Layout] | None:
        """The layouts for `inputs`, which are `(args, kwargs)`; `None` if the module takes no other batch."""
        kind = (module.training, _kind_of(inputs, axis))
        if kind in self._found or torch.compiler.is_exporting():  # an export's tensors have no values
            return self._found.get(kind)
        # A probe that leaves doubt holds only for its batch size. One example may be too few to tell by, and
        # a tensor that is no part of the batch may happen to be as long as the batch.
        attempt = (kind, batch_size(inputs, axis))
        with _PROBING:
            if attempt not in self._found:
                found = _probe(module, films, inputs, axis)
                self._found[attempt] = None if found is None else _adopt(found, films)
                if found is not None and None not in found.values():
                    self._found[kind] = self._found[attempt]
        return self._found[attempt]


def _kind_of(inputs: Any, axis: int) -> Hashable:
    """What decides a module's path: the arguments that are given, their flags, and their tensors' axes."""

    def describe(leaf: object) -> Hashable:
        if isinstance(leaf, Tensor):  # an axis of length 1 would hide that it is merged with the examples
            return tuple(at != axis and bool(size == 1) for at, size in enumerate(leaf.shape))
        return leaf if leaf is None or isinstance(leaf, bool) else ...

    _, kwargs = inputs
    return *kwargs, *(each for each in map(describe, _leaves(inputs)) if each is not ...)


def _probe(
    module: nn.Module, films: Sequence[Attached], inputs: Any, axis: int
) -> dict[str, Layout | str | None] | None:
    # Gradients cost memory, but a module that differentiates its own output needs them.
    for gradients in (False, True):
        try:
            with torch.set_grad_enabled(gradients), warnings.catch_warnings(action="ignore"):
                return find_layouts(partial(_observe, _stand_in(module, films), films[0].calls), inputs, axis)
        except Exception:  # if the fault is not with the probe's batches, the real call will raise it
            continue
    return None


def _stand_in(module: nn.Module, films: Sequence[Attached]) -> nn.Module:
    """A copy that shares the parameters, and has statistics, counters and other state of its own."""
    attributes = [each for part in module.modules() for each in tensors_in(list(vars(part).values()))]
    buffers = {id(buffer) for buffer in module.buffers()}
    shared = [each for each in attributes if id(each) not in buffers and not nn.parameter.is_lazy(each)]
    copy = copy_module(module, (*shared, *films))
    for part in copy.modules():
        if isinstance(part, BATCH_NORMS):  # in training it would mix the examples
            part.training = False
    return copy


def _observe(module: nn.Module, calls: Calls, inputs: Any) -> Observed:
    args, kwargs = inputs
    gpus = {tensor.device for tensor in tensors_in(inputs) if tensor.is_cuda}
    call = Call(weights=None)
    call.observed = {}
    with torch.random.fork_rng(list(gpus)), calls.entered(call):
        module(*args, **kwargs)
    return call.observed


def _adopt(found: dict[str, Layout | str | None], films: Sequence[Attached]) -> dict[str, Layout]:
    """Tell each layer its layout or why it is idle, and give the layouts."""
    for film in films:
        layout = found.get(film.name)
        if isinstance(layout, Layout):
            film.layout = layout
        elif layout is not None and film.layout is None and not film.has_learnt:
            film.idle = layout
            film.coefficients.data.zero_()
    return {name: layout for name, layout in found.items() if isinstance(layout, Layout)}


def without_tensors(nest: Any) -> Any:
    """A nest of plain containers with `...` for each tensor, which `torch.compile` takes for a constant."""
    if isinstance(nest, Mapping):
        return {key: without_tensors(part) for key, part in nest.items()}
    if isinstance(nest, tuple | list):
        return tuple(without_tensors(part) for part in nest)
    return ... if isinstance(nest, Tensor) else nest


def with_tensors(outline: Any, tensors: Iterator[Tensor]) -> Any:
    """The reverse of `without_tensors`."""
    if isinstance(outline, dict):
        return {key: with_tensors(part, tensors) for key, part in outline.items()}
    if isinstance(outline, tuple):
        return tuple(with_tensors(part, tensors) for part in outline)
    return next(tensors) if outline is ... else outline
