"""Any module as a function of its inputs and λ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from yoto_engine.nn.film import Conditioner
from yoto_engine.nn.layers import Attached, attach, has_convolutions, treating
from yoto_engine.nn.weights import OVERSHOOT, Sampler, Weights
from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Training
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.schema import parse

#: For each term a number, or a range as a job writes it or as `(low, high)`.
Ranges = Mapping[str, float | tuple[float, float] | Mapping[str, float | str] | Range]
#: For each term one number, or one for each example.
Chosen = Mapping[str, float | Sequence[float] | Tensor]

# Undamped, FiLM moves faster than the filters that it acts on can follow.
_CONVOLUTION_DAMPING = 0.1
_LOCATING = Lock()


def condition(
    module: nn.Module, weights: Ranges | None = None, *, batch_axis: int | None = None
) -> "Conditioned":
    """A copy of `module` with FiLM layers that read the ranged `weights`. It starts with the same output.

    `batch_axis` is the axis of the module's inputs that the examples lie along, if it is not the first.
    """
    given = parse_training(weights).weights
    space = WeightSpace(terms={name: Term(weight=weight) for name, weight in given.items()})
    return Conditioned(deepcopy(module), space, batch_axis)


def parse_training(weights: Ranges | None, **settings: object) -> Training:
    written = {
        name: {"low": weight[0], "high": weight[1]}
        if isinstance(weight, tuple | list) and len(weight) == 2
        else weight
        for name, weight in (weights or {}).items()
    }
    return parse(Training, {"weights": written, **settings})


class Conditioned(nn.Module):
    """Called like the module that it holds, with `weights=` besides. A term left out is at its middle."""

    def __init__(self, module: nn.Module, space: WeightSpace, batch_axis: int | None = None):
        """It takes `module` over. One that is conditioned on these ranges keeps what it has learnt."""
        super().__init__()
        earlier = module if isinstance(module, Conditioned) else None
        self.module: nn.Module = earlier.module if earlier else module
        self.space, self.batch_axis, self.training = space, batch_axis, module.training
        self.conditioner: Conditioner = Conditioner(
            space.ranges, _CONVOLUTION_DAMPING if has_convolutions(module) else 1.0
        )
        self._located = False
        if earlier is None:
            if space.ranges or not space.terms:  # at fixed weights it stays an ordinary network
                attach(module, self.conditioner)
        elif list(earlier.space.ranges.items()) == list(space.ranges.items()):
            self.conditioner = earlier.conditioner
        elif not self._films():
            attach(self.module, self.conditioner)
        else:
            for film in self._films():
                nn.init.zeros_(film.coefficients)
        for added in (self.conditioner, *self._films()):
            added.to(next(module.parameters(), torch.empty(0)).device, torch.float32)

    def draw(self, examples: int) -> Weights:
        """Random weights for a training batch: `weights[term]` has one for each example."""
        like = self._like_code
        return Weights.at(self.space, Sampler(self.space, like.device, OVERSHOOT).draw(examples).to(like))

    def forward(self, *args: Any, weights: Weights | Chosen | None = None, **kwargs: Any) -> Any:
        first = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
        if not isinstance(weights, Weights):
            weights = self.choose(weights or {}, first.shape[self.batch_axis or 0])
        if (code := self.conditioner(weights)) is not None and not self._located:
            with _LOCATING:
                self._locate(first, args, kwargs)
        if code is not None and code.shape[0] != first.shape[self.batch_axis or 0]:
            raise InvalidInput(
                f"weights: there are {len(code)} for an input of shape {list(first.shape)}; "
                "give one for each example, and batch_axis if the examples are not along the first axis"
            )
        with treating(lambda film, output: output if code is None else film.modulate(output, code)):
            return self.module(*args, **kwargs)

    def choose(self, given: Chosen, examples: int) -> Weights:
        """Check weights against their ranges, and fill in the terms that are left out."""
        if not torch.compiler.is_exporting():
            plain = {term: each.tolist() if hasattr(each, "tolist") else each for term, each in given.items()}
            given = {**self.space.resolve(plain, examples), **given}
        ones = self._like_code.new_ones(examples)
        columns = [
            ones * torch.as_tensor(given.get(term, middle), dtype=ones.dtype, device=ones.device)
            for term, middle in self.space.middle.items()
        ]
        return Weights.of(self.space, torch.stack(columns, dim=1) if columns else ones[:, None])

    def _locate(self, first: Tensor, *inputs: Any) -> None:
        """Find where each layer keeps the examples, by running the module on two of them and on three."""
        if self._located:
            return
        if self.batch_axis is None and not all(getattr(each, "batch_first", True) for each in self.modules()):
            raise InvalidInput(
                "the module has a layer with batch_first=False, so say which axis of its input holds the "
                "examples: condition(..., batch_axis=1), or batch_axis=0"
            )
        two, three = (self._shapes(first, inputs, examples) for examples in (2, 3))
        for film in self._films():
            film.locate(two[film], three[film])
        if not any(film.axes for film in self._films()):
            raise InvalidInput(
                "the module has no dense, convolutional or normalisation layer that keeps the examples on "
                "an axis of their own, so the weights could change nothing; add one"
            )
        self._located = True

    @torch.no_grad()
    def _shapes(self, first: Tensor, inputs: Any, examples: int) -> dict[Attached, list[torch.Size]]:
        axis, shapes = self.batch_axis or 0, defaultdict(list)

        def repeated(tensor: Tensor) -> Tensor:
            is_batch = tensor.dim() > axis and tensor.shape[axis] == first.shape[axis]
            return torch.cat([tensor.narrow(axis, 0, 1)] * examples, axis) if is_batch else tensor

        def note(film: Attached, output: Tensor) -> Tensor:
            shapes[film].append(output.shape)
            return output

        args, kwargs = tree_map_only(Tensor, repeated, inputs)
        modes = {each: each.training for each in self.module.modules()}
        try:
            with treating(note):
                self.module.eval()(*args, **kwargs)
        finally:
            for each, mode in modes.items():
                each.training = mode
        return shapes

    @property
    def _like_code(self) -> Tensor:
        """A tensor with the device and the precision that the weights need."""
        if self.conditioner.embed is not None:
            return self.conditioner.embed.weight
        return torch.empty(0, device=next(self.parameters(), torch.empty(0)).device)

    def _films(self) -> list[Attached]:
        return [each for each in self.module.modules() if isinstance(each, Attached)]
