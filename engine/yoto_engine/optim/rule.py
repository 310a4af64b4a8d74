"""What all update rules share: settings, parameter groups, state, the rate and gradient clipping."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    ParamsT,
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

from yoto_engine.optim.memory import Memory, UpdateContext
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import BaseOptimizer
from yoto_spec.schema import parse

_GLOBAL_HOOKS = (_global_optimizer_pre_hooks, _global_optimizer_post_hooks)


class Rule(Optimizer):
    """An optimizer that takes the keys of its config as keywords: `Momentum(params, 0.1, beta=0.8)`.

    State is allocated at construction, so move the model to its device first. With `capturable`, the rate and
    the step count live on that device, and a step can be captured in a CUDA graph.
    """

    #: Declares the rule's settings, with their defaults and limits.
    config: ClassVar[type[BaseOptimizer]]
    #: The rate when none is given, if it is not the config's typical one.
    default_lr: ClassVar[float | None] = None
    #: Whether a step can be captured in a graph.
    replayable: ClassVar[bool] = True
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
        self._memories.append(memory := self._allocate(group))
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
        return Memory(group["params"], self.slots, self.scalars, self.work, self.defaults["capturable"])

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
        """All state but the rate, by reference: copying saved values into these restores a run exactly."""
        return {
            f"{index}.{name}": tensor
            for index, memory in enumerate(self._memories)
            for name, tensor in memory.tensors().items()
        }

    def zero_grad(self, set_to_none: bool = True) -> None:
        inspect.unwrap(Optimizer.zero_grad)(self, set_to_none)

    @torch.enable_grad()
    def minimize(self, loss_fn: Callable[[], Tensor]) -> Tensor:
        """Take one step on a loss, and return its value before the step.

        `loss_fn` does not call `backward`. If called again, it must use the same batch and noise.
        """
        for parameter in self._parameters():
            parameter.grad = None
        loss = loss_fn()
        loss.backward()
        self.step()
        return loss.detach()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        parameters = self._parameters()
        if any((g := each.grad) is not None and g.is_sparse for each in parameters):
            raise ValueError("sparse gradients are not supported; build the layer with sparse=False")
        with torch.no_grad():
            if limit := self.param_groups[0]["clip_norm"]:
                torch.nn.utils.clip_grad_norm_(parameters, limit)
            for memory, group in zip(self._memories, self.param_groups, strict=True):
                self.advance(memory, group)
        return loss

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """torch wraps `step` for hooks and the profiler. That is slow, so skip it if none listens."""
        observed = Optimizer.profile_hook_step(func)

        @wraps(func)
        def step(self: Rule, *args: Any, **kwargs: Any) -> Any:
            hooked = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks or any(_GLOBAL_HOOKS)
            chosen = observed if hooked or torch._C._autograd._profiler_enabled() else func
            return chosen(self, *args, **kwargs)

        return step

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
        raise NotImplementedError


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
