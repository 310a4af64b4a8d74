"""Parameters that a step uses and the network does not hold: those of a loss module, say, or a teacher's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from yoto_engine.nn.layers import BATCH_NORMS
from yoto_engine.nn.nests import tensors_in


@dataclass(frozen=True)
class Outside:
    #: The parameters that train along with the network, in place.
    trained: list[nn.Parameter]
    #: The modules that hold them, which follow the network into evaluation mode.
    modules: list[nn.Module]
    #: How many tensors get a gradient and are left as they are, though nothing marks them as frozen.
    untrained: int
    #: The batch norms of teachers that are in training mode.
    norms: list[nn.Module]

    @contextmanager
    def keeping_statistics(self) -> Iterator[None]:
        """Let the teachers' batch norms answer as they would, without updating their statistics."""
        _track_statistics(self.norms, False)
        try:
            yield
        finally:
            _track_statistics(self.norms, True)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        for module in self.modules:
            module.training = False
        try:
            yield
        finally:
            for module in self.modules:
                module.training = True


@contextmanager
def keeping_all_statistics() -> Iterator[None]:
    """Let no batch norm that is called inside the block update its statistics."""
    norms: list[nn.Module] = []

    def hold(module: nn.Module, _: Any) -> None:
        if _updates_statistics(module):
            norms.append(module)
            _track_statistics([module], False)

    try:
        with register_module_forward_pre_hook(hold):
            yield
    finally:
        _track_statistics(norms, True)


def _updates_statistics(module: nn.Module) -> bool:
    return isinstance(module, BATCH_NORMS) and module.training and module.track_running_stats


def _track_statistics(norms: Iterable[Any], tracks: bool) -> None:
    for norm in norms:
        norm.track_running_stats = tracks


def find_outside(network: nn.Module, given: nn.Module | None, run: Callable[[], Any]) -> Outside:
    """Run a step once, and sort the other parameters that its losses depend on.

    Those of a module in evaluation mode never train. Otherwise they train if they belong to the `given`
    module, to a module that the step calls on the network's output, or to no module. A module that sees only
    the batch is taken for a teacher, as are loose parameters if one is shaped like a matrix of the network.
    """
    own, inside = set(network.parameters()), set(network.modules())
    is_loss: dict[nn.Module, bool] = dict.fromkeys(given.modules(), True) if given else {}

    def classify(module: nn.Module, args: Any) -> None:
        if module not in inside and module not in is_loss:
            sees_output = not own.isdisjoint(_parameters_behind(tensors_in(args)))
            is_loss.update({part: is_loss.get(part, sees_output) for part in module.modules()})

    with register_module_forward_pre_hook(classify):
        losses = run()
    holders = {each: module for module in is_loss for each in module.parameters(recurse=False)}
    used = [each for each in _parameters_behind(tensors_in(losses)) if each not in own]
    candidates = [each for each in used if each not in holders or holders[each].training]
    matrices = {each.shape for each in own if each.ndim > 1}
    loose_is_teacher = any(each.shape in matrices for each in candidates if each not in holders)
    trained = [
        each for each in candidates if (is_loss[holders[each]] if each in holders else not loose_is_teacher)
    ]
    modules = [module for module, trains in is_loss.items() if trains and module.training]
    norms = [module for module, trains in is_loss.items() if not trains and _updates_statistics(module)]
    return Outside(trained, modules, len(candidates) - len(trained), norms)


def _parameters_behind(tensors: Iterable[Tensor]) -> list[nn.Parameter]:
    """List the parameters that would get a gradient from these tensors, by walking the autograd graph."""
    tensors = list(tensors)
    leaves: list[object] = [each for each in tensors if each.requires_grad]
    pending: list[Any] = [each.grad_fn for each in tensors]
    seen = {None}
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            leaves.append(getattr(node, "variable", None))
            pending.extend(child for child, _ in node.next_functions)
    return list(dict.fromkeys(each for each in leaves if isinstance(each, nn.Parameter)))
