"""Any `torch.optim.Optimizer` in the training loop, beside the rules that a job can name."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.optim import Optimizer

from yoto_engine.optim import NewtonCG, Rule
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import MomentumConfig

MakeOptimizer = Callable[[Any], Optimizer]

# A rate means about the same in these as in Adam.
_LIKE_ADAM = (torch.optim.Adam, torch.optim.AdamW, torch.optim.Adamax, torch.optim.NAdam, torch.optim.RAdam)


@dataclass(frozen=True)
class OptimizerFactory:
    """A function from parameters to an optimizer, with what a plan would read from an optimizer's config."""

    make: MakeOptimizer
    #: `None` leaves the rate to the loop.
    lr: float | Literal["auto"] | None
    typical_lr: float
    takes_task_defaults: bool
    constant_rate: bool

    @classmethod
    def of(cls, make: MakeOptimizer, parameters: list[Tensor], lr: float | Literal["auto"] | None) -> Self:
        """Describe `make` by calling it once. The rate that a function or a `partial` sets is kept."""
        sample = make(parameters)
        if not isinstance(sample, Optimizer):
            raise InvalidInput(f"optimizer: it returned a {type(sample).__name__}; return a torch optimizer")
        own_lr = float(sample.param_groups[0]["lr"])
        if lr is None and not _leaves_rate_open(make):
            lr = own_lr
        if isinstance(sample, Rule):
            config = sample.config
            return cls(make, lr, config.typical_lr, config.takes_task_defaults, config.constant_rate)
        # The default rate of torch's SGD is far too low to search from.
        typical_lr = MomentumConfig.typical_lr if isinstance(sample, torch.optim.SGD) else own_lr
        return cls(make, lr, typical_lr, isinstance(sample, _LIKE_ADAM), constant_rate=False)


def _leaves_rate_open(make: object) -> bool:
    if isinstance(make, partial):
        return "lr" not in make.keywords and _leaves_rate_open(make.func)
    return isinstance(make, type)


class AdaptedOptimizer:
    """A torch optimizer behind the methods of `Rule` that the training step uses."""

    replayable = False

    def __init__(
        self,
        factory: OptimizerFactory,
        named_parameters: Iterable[tuple[str, Tensor]],
        lr_scales: Mapping[str, float],
    ):
        by_scale: dict[float, list[Tensor]] = defaultdict(list)
        for name, parameter in named_parameters:
            if parameter.requires_grad:
                by_scale[lr_scales.get(name, 1.0)].append(parameter)
        if lr_scales:
            self._optimizer = factory.make([{"params": members} for members in by_scale.values()])
            self._scales = list(by_scale)
        else:
            self._optimizer = factory.make(by_scale[1.0])
            rates = [float(group["lr"]) for group in self._optimizer.param_groups]
            self._scales = [rate / (rates[0] or 1.0) for rate in rates]
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        needs_closure = closure is not None and closure.default is inspect.Parameter.empty
        #: Whether one update evaluates the loss several times, as L-BFGS does.
        self.reevaluates = needs_closure or isinstance(self._optimizer, NewtonCG)

    def set_lr(self, value: float) -> None:
        for group, scale in zip(self._optimizer.param_groups, self._scales, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(value * scale)
            else:
                group["lr"] = value * scale

    def apply_gradients(self) -> None:
        self._optimizer.step()

    def minimize(self, loss_fn: Callable[[], Tensor]) -> None:
        def closure() -> Any:
            self._optimizer.zero_grad()
            loss = loss_fn()
            if not isinstance(self._optimizer, NewtonCG):
                loss.backward()
            return loss

        self._optimizer.step(closure)

    def tensors(self) -> dict[str, Tensor]:
        raise TypeError("the state of a torch optimizer cannot be checkpointed")
