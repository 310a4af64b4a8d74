"""What all update rules share: settings, parameter groups, state, the rate and gradient clipping."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from yoto_engine.optim.memory import Memory, UpdateContext
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import BaseOptimizer
from yoto_spec.schema import parse

_PENALTIES = ("weight_decay", "l1")


class Rule(Optimizer):
    """An optimizer that takes the keys of its config as keywords: `Momentum(params, 0.1, beta=0.8)`.

    State is allocated at construction, so move the model to its device first. With `capturable`, the rate and
    the step count live on that device, and a step can be captured in a CUDA graph.

    `weight_decay` and `l1` skip the biases and norms beside a group's matrices, unless the group sets them.
    """

    #: Declares the rule's settings, with their defaults and limits.
    config: ClassVar[type[BaseOptimizer]]
    #: The rate when none is given, if it is not the config's typical one.
    default_lr: ClassVar[float | None] = None
    #: Whether a step can be captured in a graph.
    replayable: ClassVar[bool] = True
    #: Whether a step evaluates the loss itself, and so must go through `minimize`.
    reevaluates: ClassVar[bool] = False
    #: The names of the vectors that the rule carries from step to step.
    slots: ClassVar[tuple[str, ...]] = ()
    #: The names of the single numbers that it carries.
    scalars: ClassVar[tuple[str, ...]] = ()
    #: How many vectors it needs for intermediate results.
    work: ClassVar[int] = 1

    def __init__(
        self, params: ParamsT, lr: float | None = None, *, capturable: bool = False, **settings: Any
    ) -> None:
        if capturable and not self.replayable:
            raise ValueError(f"a step of {type(self).__name__} cannot be captured; leave capturable out")
        if settings.pop("groups", None):
            raise ValueError("groups belongs to a job; here, give params as a list of dicts")
        if lr is None:
            lr = self.default_lr or self.config.typical_lr
        self._memories: list[Memory] = []
        super().__init__(params, self._checked(settings | {"lr": float(lr)}) | {"capturable": capturable})

    def _checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {"weight_decay": 0} | parse(self.config, settings).model_dump(exclude={"kind", "groups"})
        except InvalidInput as error:
            raise ValueError(str(error)) from None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        group["lr"] = float(group["lr"])
        group |= self._checked({key: group[key] for key in self.config.model_fields if key in group})
        if group["clip_norm"] != self.defaults["clip_norm"]:
            raise ValueError("clip_norm covers all groups together; give it to the optimizer instead")
        group.setdefault("lr_scale", group["lr"] / self.defaults["lr"])
        # The wrapper around torch's method imports the compiler, which takes seconds.
        inspect.unwrap(Optimizer.add_param_group)(self, group)
        if any(each.ndim > 1 for each in group["params"]):
            group["spared"] = {key: 0 for key in _PENALTIES if group[key] and key not in param_group}
        memory = self._allocate(group)
        self._memories.append(memory)
        self._attach(memory, group)
        with torch.no_grad():
            self.start(memory, group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` and copying end here, with state that is not yet in the rule's buffers."""
        super().__setstate__(state)
        if not hasattr(self, "_memories"):
            self._memories = [self._allocate(group) for group in self.param_groups]
        for memory, group in zip(self._memories, self.param_groups, strict=True):
            self._attach(memory, group)

    def _allocate(self, group: dict[str, Any]) -> Memory:
        capturable, spares_vectors = self.defaults["capturable"], bool(group.get("spared"))
        return Memory(group["params"], self.slots, self.scalars, self.work, capturable, spares_vectors)

    def _attach(self, memory: Memory, group: dict[str, Any]) -> None:
        """Make torch's `state` and the group's rate refer to the memory, keeping their values."""
        for index, parameter in enumerate(memory.parameters):
            own, saved = memory.of(index), self.state[parameter]
            if saved and _shapes(saved) != _shapes(own):
                raise ValueError(
                    "this state was saved by another rule or for another model; load a matching one"
                )
            for slot, value in saved.items():
                own[slot].copy_(value)
            self.state[parameter] = own
        group["lr"] = float(group["lr"]) if memory.lr is None else memory.lr.fill_(group["lr"])

    def set_lr(self, value: float) -> None:
        """Set the rate. Each group keeps its proportion to it."""
        for memory, group in zip(self._memories, self.param_groups, strict=True):
            rate = value * group["lr_scale"]
            group["lr"] = rate if memory.lr is None else memory.lr.fill_(rate)

    def tensors(self) -> dict[str, Tensor]:
        """Return all state but the rate, by reference. Copying saved values into it restores a run."""
        return {
            f"{index}.{name}": tensor
            for index, memory in enumerate(self._memories)
            for name, tensor in memory.tensors().items()
        }

    def zero_grad(self, set_to_none: bool = True) -> None:
        """As torch's, which would import the compiler."""
        for parameter in self._parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    @torch.enable_grad()
    def minimize(self, loss_fn: Callable[[], Tensor]) -> Tensor:
        """Take one step on a loss, and return its value before the step.

        `loss_fn` does not call `backward`. If called again, it must use the same batch and noise.
        """
        self.zero_grad()
        loss = loss_fn()
        loss.backward()
        self.step()
        return loss.detach()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self.apply_gradients()
        return loss

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Update the parameters from their gradients. It is `step` without torch's hooks and profiling."""
        parameters = self._parameters()
        if any(each.grad is not None and each.grad.is_sparse for each in parameters):
            raise ValueError("sparse gradients are not supported; build the layer with sparse=False")
        if limit := self.param_groups[0]["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(parameters, limit)
        for memory, group in zip(self._memories, self.param_groups, strict=True):
            self.advance(memory, group)

    def _parameters(self) -> list[Tensor]:
        return [each for memory in self._memories for each in memory.parameters]

    def start(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        """Fill in the state that does not start at zero."""

    def anchor(self) -> None:
        """Carry on from the parameters as they are now. Only a rule that recomputes them needs this."""

    def advance(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        """Take one group's step."""
        for step in memory.advance(settings):
            self.update(step)

    def update(self, step: UpdateContext) -> None:
        """Apply the rule's formula."""
        raise NotImplementedError


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    """The shapes by name, but for the count of missed steps, which older states lack."""
    return {name: tensor.shape for name, tensor in tensors.items() if name != "missed"}
