"""Any module as a function of its inputs and λ."""

from collections.abc import Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.nn import folding
from yoto_engine.nn.calls import Call, Calls
from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.film import Conditioner
from yoto_engine.nn.layers import BATCH_NORMS, INSTANCE_NORMS, Attached, scales_of, shifts_of
from yoto_engine.nn.layouts import Layout, MixedWeightsError
from yoto_engine.nn.nests import tensors_in
from yoto_engine.nn.placement import (
    Patterns,
    Placement,
    code_width,
    count_parameters,
    damping,
    frozen_modules,
    place,
)
from yoto_engine.nn.probing import Prober, can_probe, with_tensors, without_tensors
from yoto_engine.nn.summary import describe_ranges, summarize
from yoto_engine.nn.weights import OVERSHOOT, Sampler, Weights
from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Training
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.schema import Record, parse

#: For each term a number, or a range as a job writes it or as `(low, high)`.
Ranges = Mapping[str, float | tuple[float, float] | Mapping[str, float | str] | Range]
#: For each term one number, or one for each example.
Chosen = Mapping[str, float | Sequence[float] | Tensor]

_RECORD = "_extra_state"
_FOLD_TOLERANCE = 1e-3


def condition(
    module: nn.Module,
    weights: Ranges | None = None,
    *,
    include: Patterns = None,
    exclude: Patterns = None,
    batch_axis: int | None = None,
) -> "Conditioned":
    """A copy of `module` with FiLM layers that read the ranged `weights`. It starts with the same output.

    `include` and `exclude` are glob patterns of submodule names. With `include`, only what it names is
    conditioned, frozen or not; without it, all that is not frozen.
    `batch_axis` is the axis of the module's inputs that the examples lie along, if it is not the first.
    """
    given = parse_training(weights).weights
    space = WeightSpace(terms={name: Term(weight=weight) for name, weight in given.items()})
    return Conditioned(copy_module(module), space, batch_axis, include, exclude)


def parse_training(weights: Ranges | None, **settings: object) -> Training:
    """A job's training settings, from Python arguments in which a range may be `(low, high)`."""
    written = {
        name: {"low": weight[0], "high": weight[1]}
        if isinstance(weight, tuple | list) and len(weight) == 2
        else weight
        for name, weight in (weights or {}).items()
    }
    return parse(Training, {"weights": written, **settings})


class Conditioned(nn.Module):
    """A module with FiLM. It is called like the module, with `weights=` besides, and has its attributes."""

    def __init__(
        self,
        module: nn.Module,
        space: WeightSpace,
        batch_axis: int | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
    ):
        """It takes `module` over. One that is conditioned on these ranges keeps what it has learnt."""
        super().__init__()
        earlier = module if isinstance(module, Conditioned) else None
        self.module: nn.Module = earlier.module if earlier else module
        self.space, self.training = space, module.training
        space.resolve(space.middle)  # fills the space's caches, which `torch.compile` can read but not fill
        self.batch_axis: int | None = batch_axis
        #: The state dict says which terms and ranges the parameters are for.
        self.saves_ranges = True
        self._patterns: tuple[Patterns, Patterns] = (include, exclude)
        self._prober = Prober()
        self._kept_in_eval: list[nn.Module] = earlier._kept_in_eval if earlier else self._frozen_in_eval()

        if earlier is None and any(isinstance(each, Attached) for each in module.modules()):
            raise InvalidInput("a part of the module is conditioned already; condition only the whole")
        if earlier and batch_axis is None:
            self.batch_axis = earlier.batch_axis
        if earlier and include is None and exclude is None:
            self._patterns = earlier._patterns
        has_same_ranges = earlier is not None and bool(space.ranges) and earlier.space.ranges == space.ranges
        if earlier and has_same_ranges and earlier._patterns == self._patterns:
            self.conditioner: Conditioner = earlier.conditioner
            self._calls: Calls = earlier._calls
            self._placement: Placement = earlier._placement
            self._films: list[Attached] = earlier._films
        else:
            self._start_afresh(earlier._films if earlier else [])
        self._keep_frozen_in_eval()
        self.register_state_dict_post_hook(_add_record)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_before_loading)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]

    def _start_afresh(self, earlier_films: list[Attached]) -> None:
        for film in earlier_films:
            film.remove_from(self.module.get_submodule(film.name))
        if self.space.ranges or not self.space.terms:
            self._placement = place(self.module, *self._patterns)
        else:  # at fixed weights it stays an ordinary network
            self._placement = Placement()
            self._let_included_layers_learn()
        width = code_width(self.module, self._placement)
        self.conditioner = Conditioner(self.space.ranges, damping(self.module, width), width)
        self.conditioner.to(next(self.module.parameters(), torch.empty(0)).device, torch.float32)
        sequence_first = not all(getattr(each, "batch_first", True) for each in self.module.modules())
        self._calls = Calls(self.conditioner, sequence_first)
        self._films = []
        for name, shifts in self._placement.chosen.items():
            self._attach(name, shifts)

    def _let_included_layers_learn(self) -> None:
        """Give a constant scale and shift to the frozen layers that would have had FiLM."""
        include, exclude = self._patterns
        if include is None:
            return
        frozen = frozen_modules(self.module)
        for layer in map(self.module.get_submodule, place(self.module, include, exclude).chosen):
            if layer in frozen:
                folding.add_fixed_film(layer).to(next(self.module.parameters()).device)

    def _attach(self, name: str, shifts: bool) -> None:
        film = Attached(self._calls, name, self.module.get_submodule(name), shifts).to(self._like_code)
        self._films.append(film)
        for part in self.module.modules():
            # Its shortcut for padded batches in evaluation mode would hand FiLM nested tensors.
            if isinstance(part, nn.TransformerEncoder) and film in part.modules():
                part.use_nested_tensor = False

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)

    # Choosing weights

    def draw(self, examples: int) -> Weights:
        """Random weights for a training batch: `weights[term]` has one for each example.

        `draw(1)` gives one λ for a whole batch, for a loss that exists only over the batch.
        """
        like = self._like_code
        return Weights.at(self.space, Sampler(self.space, like.device, OVERSHOOT).draw(examples).to(like))

    def choose(self, given: Chosen, examples: int) -> Weights:
        """Check weights against their ranges, and put the terms that are left out at their middle."""
        if not torch.compiler.is_compiling():
            plain = {term: each.tolist() if hasattr(each, "tolist") else each for term, each in given.items()}
            given = {**self.space.resolve(plain, examples), **given}
        elif not torch.compiler.is_exporting():  # a compiled call cannot read the values of a tensor
            self.space.resolve({term: each for term, each in given.items() if isinstance(each, int | float)})
        ones = self._like_code.new_ones(examples)
        columns = [
            ones * torch.as_tensor(given.get(term, middle), dtype=ones.dtype, device=ones.device)
            for term, middle in self.space.middle.items()
        ]
        return Weights.of(self.space, torch.stack(columns, dim=1) if columns else ones[:, None])

    def at(self, weights: Weights | Chosen) -> AbstractContextManager[None]:
        """Inside this block, any call of the network or of a part of it runs at these weights."""
        return self._calls.entered(Call(self._for_layers(weights, examples=None)))

    def unconditioned(self) -> AbstractContextManager[None]:
        """Inside this block, the network runs as if nothing had been added to it."""
        return self._calls.entered(Call(weights=None))

    def _for_layers(self, weights: Weights | Chosen, examples: int | None) -> Weights | None:
        """Checked weights: a single row if all examples have the same, and `None` if no term is ranged."""
        if not isinstance(weights, Weights):
            if not isinstance(weights, Mapping):
                raise InvalidInput("weights: give each by the name of its term, as in {'kl': 2}")
            lengths = [_length(each) for each in weights.values() if _length(each) is not None]
            weights = self.choose(weights, (examples or lengths[0] or 1) if lengths else 1)
        if not self.conditioner.terms:
            return None
        if not self._films:
            raise self._no_effect()
        return weights.first() if weights.uniform or weights.rows == 1 else weights

    def _no_effect(self) -> InvalidInput:
        return InvalidInput(
            "no layer of the module can be conditioned, so the weights could change nothing; "
            f"add or unfreeze one, or name one with include\n{self.summary()}"
        )

    # Running

    def forward(self, *args: Any, weights: Weights | Chosen | None = None, **kwargs: Any) -> Any:
        """Run the module at `weights`, or else at those of an `at` block, or else mid-range."""
        block = self._calls.current()
        if block is not None and block.weights is None:
            return self.module(*args, **kwargs)
        if weights is None:
            weights = block.weights if block is not None and block.weights is not None else {}

        axis = self.batch_axis or 0
        shapes = [each.shape for each in tensors_in((args, kwargs)) if each.dim() > axis]
        examples = shapes[0][axis] if shapes else None
        chosen = self._for_layers(weights, examples)
        call = Call(chosen)
        if chosen is not None:
            if shapes:
                call.layouts = self._layouts(chosen, shapes, args, kwargs)
            call.code, call.shares_code = self._code(call), True
        with self._calls.entered(call):
            return self.module(*args, **kwargs)

    def _layouts(
        self, weights: Weights, shapes: list[torch.Size], args: Any, kwargs: Any
    ) -> dict[str, Layout] | None:
        """Where each layer keeps the examples of such inputs, if that can be found."""
        if self.batch_axis is None and self._calls.sequence_first:
            raise InvalidInput(
                "the module has a layer with batch_first=False, so say which axis of its input holds the "
                "examples: condition(..., batch_axis=1), or batch_axis=0"
            )
        axis = self.batch_axis or 0
        if not can_probe((args, kwargs)):
            return None
        if not weights.uniform and weights.rows != shapes[0][axis]:
            raise MixedWeightsError(
                f"weights: there are {weights.rows} for an input of shape {list(shapes[0])}; give one "
                "for each row or one for all, and batch_axis if the examples are not along the first axis"
            )
        if torch.compiler.is_dynamo_compiling():
            inputs = (args, kwargs)
            found = _layouts_while_compiling(self, without_tensors(inputs), *tensors_in(inputs))
            layouts = None if found is None else {name: Layout(*layout) for name, layout in found}
        else:
            layouts = self._prober.layouts(self.module, self._films, (args, kwargs), axis)
        # If some layers were skipped, a call may go through those alone, as that of a frozen teacher does.
        if layouts == {} and (not self._placement.skipped or all(film.idle for film in self._films)):
            raise self._no_effect()
        return layouts

    def _code(self, call: Call) -> Tensor:
        code = self._calls.encode(call)
        if (
            torch.is_grad_enabled()
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            # DistributedDataParallel waits for a gradient of every parameter, also of layers that do not act.
            for film in self._films:
                if film.idle or film.name not in (call.layouts or {}):
                    code = code + 0 * film.coefficients[0, 0].to(code.dtype)
        return code

    @property
    def _like_code(self) -> Tensor:
        """A tensor with the device and the precision that the weights need."""
        if self.conditioner.embed is not None:
            return self.conditioner.embed.weight
        return torch.empty(0, device=next(self.parameters(), torch.empty(0)).device)

    # Frozen submodules

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Frozen submodules that are in evaluation mode stay in it."""
        if self.training:
            self._kept_in_eval = self._frozen_in_eval()
        super().train(mode)
        self._keep_frozen_in_eval()
        return self

    def _frozen_in_eval(self) -> list[nn.Module]:
        return [each for each in frozen_modules(self.module) if not each.training]

    def _keep_frozen_in_eval(self) -> None:
        kept = set(self._kept_in_eval)
        for each in frozen_modules(self.module):
            # In training mode, a frozen norm would still overwrite its statistics.
            if each in kept or (isinstance(each, BATCH_NORMS + INSTANCE_NORMS) and each.track_running_stats):
                each.training = False

    # Looking inside

    def idle_layers(self) -> dict[str, str]:
        """The layers that have FiLM and cannot use it, with the reason. They are known after a first call."""
        return {film.name: film.idle for film in self._films if film.idle is not None}

    def summary(self) -> str:
        """Which layers are conditioned, which are idle or were skipped and why, and the parameters added."""
        idle = self.idle_layers()
        for film in self._films:
            if self._prober.has_run and film.layout is None and not film.has_learnt:
                idle.setdefault(film.name, "no call has reached it yet")
        conditioned = [film.name for film in self._films if film.name not in idle]
        added = sum(map(count_parameters, [self.conditioner, *self._films]))
        own = count_parameters(self) - added
        return summarize(self.space, conditioned, idle, self._placement.skipped, added, own)

    def fold(self, weights: Mapping[str, float], *args: Any, **kwargs: Any) -> nn.Module:
        """An ordinary copy of the module, in evaluation mode, that computes what this does at one λ.

        `args` and `kwargs` are example inputs, on which the two are compared.
        """
        network = copy_module(self).eval()
        expected = list(tensors_in(network(*deepcopy(args), weights=weights, **deepcopy(kwargs))))
        code = network.conditioner(network.choose(weights, 1))
        # A weight cannot absorb FiLM if the module also reads it elsewhere, as a tied decoder does.
        plain = copy_module(network.module)
        folding.fold(plain, code, absorb=True)
        if all(map(_agree, expected, tensors_in(plain(*deepcopy(args), **deepcopy(kwargs))))):
            return plain
        folding.fold(network.module, code, absorb=False)
        return network.module

    # Loading

    def follow(self, state: Mapping[str, Tensor], prefix: str = "") -> None:
        """Put FiLM where a saved network had it, at its width, so that `state` fits this one."""
        embedding = state.get(f"{prefix}conditioner.embed.weight")
        if embedding is None or self.conditioner.embed is None:
            return
        saved_layers = {key.rpartition(".")[0] for key in state}
        films = {film.name: film for film in self._films}
        for name, layer in list(self.module.named_modules()):
            if not scales_of(layer):
                continue
            path, film = f"{prefix}module.{name}".rstrip("."), films.get(name)
            saved = state.get(f"{path}.film.coefficients")
            if saved is None and path not in saved_layers:  # nothing of this layer was saved
                continue
            shifts = saved is not None and len(saved) == scales_of(layer) + shifts_of(layer)
            if film is not None and (saved is None or (shifts and not film.shifts)):
                film.remove_from(layer)
                self._films.remove(film)
                self._placement.skipped[name] = "it had no FiLM in the parameters that were loaded"
            if saved is not None and not hasattr(layer, "film"):
                self._attach(name, shifts)
                self._placement.skipped.pop(name, None)
        order = {part: index for index, part in enumerate(self.module.modules())}
        self._films.sort(key=order.__getitem__)
        if len(embedding) != self.conditioner.width:
            self._widen(len(embedding))

    def _widen(self, width: int) -> None:
        """The parameters stay the same objects, which an optimizer may already hold."""
        embed = self.conditioner.embed
        assert embed is not None
        self.conditioner.width, self.conditioner.damping = width, damping(self.module, width)
        embed.out_features = width
        embed.weight.data = embed.weight.new_zeros(width, embed.in_features)
        embed.bias.data = embed.bias.new_zeros(width)
        for film in self._films:
            film.coefficients.data = film.coefficients.new_zeros(len(film.coefficients), width)


def follow_saved(holder: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Make each conditioned network inside `holder` `follow` a state dict of `holder`."""
    for name, part in list(holder.named_modules()):
        if isinstance(part, Conditioned):
            part.follow(state, f"{name}." if name else "")


class _SavedRecord(Record):
    """What a state dict says about its conditioning. It is JSON in a tensor, so safetensors can hold it."""

    #: In the order in which the conditioner reads them.
    ranges: dict[str, Range]


def _add_record(network: Conditioned, state: dict[str, Tensor], prefix: str, _: object) -> None:
    if network.saves_ranges and network.space.ranges:
        record = _SavedRecord(
            ranges={term: network.space.ranges[term] for term in network.conditioner.terms},
        )
        state[prefix + _RECORD] = torch.tensor(list(record.model_dump_json().encode()), dtype=torch.uint8)


def _before_loading(network: Conditioned, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if (saved := state.pop(prefix + _RECORD, None)) is not None:
        record = _SavedRecord.model_validate_json(bytes(saved.round().int().tolist()))
        if record.ranges != network.space.ranges:
            theirs = WeightSpace(terms={term: Term(weight=span) for term, span in record.ranges.items()})
            raise InvalidInput(
                f"these parameters were trained for {describe_ranges(theirs)}, and the network has "
                f"{describe_ranges(network.space)}; condition the module on their ranges"
            )
        network.conditioner.terms = list(record.ranges)
    network.follow(state, prefix)


def _after_loading(network: Conditioned, _: object) -> None:
    for film in network._films:
        if film.coefficients.any():
            film.has_learnt, film.idle = True, None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _layouts_while_compiling(network: Conditioned, outline: Any, *tensors: Tensor) -> Any:
    """`torch.compile` runs this for real while it traces. Only tensors and constants can pass in and out."""
    inputs = with_tensors(outline, iter(tensors))
    layouts = network._prober.layouts(network.module, network._films, inputs, network.batch_axis or 0)
    return None if layouts is None else tuple((name, tuple(layout)) for name, layout in layouts.items())


def _length(weight: Any) -> int | None:
    """How many examples a weight is given for, or `None` if it is one number for all."""
    if isinstance(weight, Tensor | np.ndarray):
        return weight.shape[0] if weight.shape else None
    return len(weight) if isinstance(weight, Sized) else None


def _agree(expected: Tensor, found: Tensor) -> bool:
    difference = (found.double() - expected.double()).norm()
    return bool(difference <= _FOLD_TOLERANCE * expected.double().norm())
