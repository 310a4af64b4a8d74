"""FiLM on the layers of a network that was written without it.

It is added by hooks, so each layer keeps its class and each parameter its name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from yoto_engine.nn.calls import Call, Calls
from yoto_engine.nn.film import Film
from yoto_engine.nn.layouts import Layout, MixedWeightsError, fingerprint
from yoto_spec.errors import InvalidInput, quote

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
NORMS = (*BATCH_NORMS, *INSTANCE_NORMS, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
RECURRENT = (nn.RNNBase, nn.RNNCellBase)

_SEQUENCE_KERNELS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_CELL_KERNELS = (torch.lstm_cell, torch.gru_cell, torch.rnn_tanh_cell, torch.rnn_relu_cell)


class Channels(NamedTuple):
    """How many channels FiLM scales in a layer, and the axis that they usually lie along."""

    size: int
    usual_axis: int

    def axis_in(self, features: Tensor) -> int | None:
        """Their axis in one tensor. A subclass may put them first, as a LayerNorm for pictures does."""
        for axis in (self.usual_axis % features.dim(), 1 % features.dim()):
            if features.shape[axis] == self.size:
                return axis
        return None


def channels_of(layer: nn.Module) -> Channels | None:
    """The channels of a layer's output, or of a recurrent layer's input. `None` if it takes no FiLM."""
    if isinstance(layer, NonDynamicallyQuantizableLinear):  # attention reads its weight, and never calls it
        return None
    if isinstance(layer, nn.Linear):
        return Channels(layer.out_features, -1)
    if is_transposed_linear(layer):
        return Channels(layer.get_parameter("weight").shape[1], -1)
    if isinstance(layer, CONVOLUTIONS):
        return Channels(layer.out_channels, -1 - len(layer.kernel_size))
    if isinstance(layer, BATCH_NORMS + INSTANCE_NORMS):
        return Channels(layer.num_features, 1)
    if isinstance(layer, nn.GroupNorm):
        return Channels(layer.num_channels, 1)
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        return Channels(layer.normalized_shape[0], -len(layer.normalized_shape))
    if isinstance(layer, nn.MultiheadAttention):
        return Channels(layer.embed_dim, -1)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return Channels(layer.embedding_dim, -1)
    if isinstance(layer, RECURRENT):
        return Channels(layer.input_size, -1)
    return None


def is_transposed_linear(layer: nn.Module) -> bool:
    """Whether this is Hugging Face's `Conv1D`, a dense layer with a weight of shape `[inputs, outputs]`."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def scales_of(layer: nn.Module) -> int:
    channels = channels_of(layer)
    return 0 if channels is None else channels.size


def shifts_of(layer: nn.Module) -> int:
    """How many values FiLM would add: one for each channel, or for each gate of a recurrent layer."""
    if isinstance(layer, RECURRENT):
        return sum(len(getattr(layer, name)) for name in input_weights(layer))
    return scales_of(layer)


def input_weights(layer: nn.Module) -> list[str]:
    """The names of the matrices that a recurrent layer's input is multiplied by, one for each direction."""
    return [name for name in ("weight_ih", "weight_ih_l0", "weight_ih_l0_reverse") if hasattr(layer, name)]


class RowCodes(NamedTuple):
    """The code for each row of a tensor, and the tensor's axes."""

    code: Tensor
    #: The axis of the rows, or `None` if `code` is one row for all.
    axis: int | None
    channel_axis: int

    def align(self, values: Tensor, dimensions: int) -> Tensor:
        """Reshape `[rows, channels]` so that it broadcasts against the tensor."""
        if dimensions == 2 and self.channel_axis == 1:
            return values
        shape = [1] * dimensions
        shape[self.channel_axis] = values.shape[1]
        if self.axis is None:
            return values.view(shape)
        shape[self.axis] = values.shape[0]
        return (values.T if self.channel_axis < self.axis else values).reshape(shape)


class Attached(Film):
    """FiLM for a layer whose output may have its examples and its channels along any axes."""

    def __init__(self, calls: Calls, name: str, layer: nn.Module, shifts: bool):
        """It becomes `layer.film`. Without `shifts`, it only scales."""
        channels = channels_of(layer)
        assert channels is not None
        super().__init__(calls.conditioner, channels.size, shifts_of(layer) if shifts else 0)
        self.calls, self.name, self.channels, self.shifts = calls, name, channels, shifts
        #: The layout that was last found for it.
        self.layout: Layout | None = None
        #: Why it has none. An idle layer never acts, at any weights.
        self.idle: str | None = None
        #: It learnt something before its layout was known, so leaving it idle would change the network.
        self.has_learnt = False
        layer.film = self
        self._hook = None if isinstance(layer, RECURRENT) else layer.register_forward_hook(_after_layer)
        if isinstance(layer, RECURRENT):
            layer.forward = partial(_run_recurrent, layer)

    def remove_from(self, layer: nn.Module) -> None:
        del layer.film
        if self._hook is None:
            del layer.forward
        else:
            self._hook.remove()

    def rows_of(self, features: Tensor, usual_axis: int | None) -> RowCodes | None:
        """Find the code for each row of `features`, or `None` if they are to stay as they are.

        `usual_axis` is where the layer expects the examples, if it says.
        """
        call, channel_axis = self.calls.current(), self.channels.axis_in(features)
        if call is None:
            if not self.calls.conditioner.terms:
                return None
            raise InvalidInput(
                f"the layer {quote(self.name, 200)} ran without weights; call the conditioned network "
                "itself, or put the call inside `with network.at(weights):`"
            )
        if channel_axis is None:
            return None
        if call.observed is not None:
            call.observed.setdefault(self.name, []).append(fingerprint(features, channel_axis))
        if call.weights is None or self.idle is not None:
            return None

        code = self.calls.code(call)
        if call.weights.uniform:
            if self.layout is None and torch.is_grad_enabled() and not torch.compiler.is_compiling():
                self.has_learnt = True
            return RowCodes(code, None, channel_axis)
        layout = self._layout_in(call, features, channel_axis, code.shape[0], usual_axis)
        return RowCodes(layout.spread(code, features.shape[layout.axis]), layout.axis, channel_axis)

    def _layout_in(
        self, call: Call, features: Tensor, channel_axis: int, examples: int, usual_axis: int | None
    ) -> Layout:
        if call.layouts is not None and self.name in call.layouts:
            layout = call.layouts[self.name]
            has_axis = layout.axis < features.dim() and layout.axis != channel_axis
            if has_axis and layout.fits(features.shape[layout.axis], examples):
                return layout
        else:
            axes = [axis for axis in range(features.dim()) if axis != channel_axis]
            # Nothing is known about this call's inputs, so the number of rows must be exactly as expected.
            if self.layout is not None:
                candidates = [self.layout]
            elif usual_axis is None and self.calls.sequence_first:
                candidates = [Layout(axis) for axis in axes]
            else:
                candidates = [Layout(usual_axis or 0)]
            fitting = [
                each
                for each in candidates
                if each.axis in axes and features.shape[each.axis] == examples * each.rows_per_example
            ]
            if len(fitting) == 1:
                return fitting[0]
        raise MixedWeightsError(
            f"the layer {quote(self.name, 200)} has the shape {list(features.shape)} for {examples} examples "
            "with weights of their own, so its rows cannot be matched to them; give a weight for each row, "
            "use one for the whole batch, or exclude the layer"
        )

    def modulate(self, output: Tensor, usual_axis: int | None) -> Tensor:
        if (rows := self.rows_of(output, usual_axis)) is None:
            return output
        values = rows.align(nn.functional.linear(rows.code, self.coefficients), output.dim())
        if self.shifts:
            scale, shift = values.chunk(2, dim=rows.channel_axis)
            modulated = torch.addcmul(shift, output, 1 + scale)
        else:
            modulated = output * (1 + values)
        return modulated if modulated.dtype == output.dtype else modulated.to(output.dtype)


def _after_layer(layer: nn.Module, _: object, output: Any) -> Any:
    film = layer.film
    assert isinstance(film, Attached)
    if isinstance(layer, nn.MultiheadAttention) and isinstance(output, tuple):
        return film.modulate(output[0], usual_axis=0 if layer.batch_first else 1), *output[1:]
    if not isinstance(output, Tensor):  # a subclass may give several
        return output
    return film.modulate(output, usual_axis=None)


def _run_recurrent(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    packed = next((each for each in (*args, *kwargs.values()) if isinstance(each, PackedSequence)), None)
    with _CodeAsInput(layer, packed):
        return type(layer).forward(layer, *args, **kwargs)


class _CodeAsInput(TorchFunctionMode):
    """Conditions a recurrent layer, whose steps run inside one kernel where no hook can reach.

    The kernel gets its input scaled, and the code as further input features with weights of their own. That
    shifts every gate at every step by a function of the example's λ, and so changes what the layer remembers.
    """

    def __init__(self, layer: nn.Module, packed: PackedSequence | None):
        super().__init__()
        assert isinstance(layer.film, Attached)
        self.layer, self.film, self.packed = layer, layer.film, packed

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _SEQUENCE_KERNELS or function in _CELL_KERNELS:
            args = self._with_code(list(args), is_cell=function in _CELL_KERNELS)
        return function(*args, **(kwargs or {}))

    def _with_code(self, args: list[Any], is_cell: bool) -> list[Any]:
        """The kernel's arguments: the input first, and then the parameters, in a list unless it is a cell."""
        inputs, film = args[0], self.film
        if (code := self._code_like(inputs)) is None:
            return args
        scales, shifts = film.coefficients[: film.channels.size], film.coefficients[film.channels.size :]
        args[0] = (inputs * (1 + nn.functional.linear(code, scales))).to(inputs.dtype)
        if not film.shifts:
            return args
        args[0] = torch.cat([args[0], code.to(inputs.dtype).expand(*inputs.shape[:-1], -1)], dim=-1)
        if is_cell:
            args[2] = torch.cat([args[2], shifts.to(args[2].dtype)], dim=1)
            return args
        place = 2 if self.packed is None else 3
        parameters = args[place] = list(args[place])
        directions = len(input_weights(self.layer))
        assert isinstance(self.layer, nn.RNNBase)
        per_direction = len(parameters) // (self.layer.num_layers * directions)
        for direction, columns in enumerate(shifts.chunk(directions)):
            weight = parameters[direction * per_direction]
            parameters[direction * per_direction] = torch.cat([weight, columns.to(weight.dtype)], dim=1)
        return args

    def _code_like(self, inputs: Tensor) -> Tensor | None:
        """The code, in a shape that broadcasts against the kernel's input."""
        if self.packed is None:
            rows = self.film.rows_of(inputs, 0 if getattr(self.layer, "batch_first", True) else 1)
            return None if rows is None else rows.align(rows.code, inputs.dim())
        # A packed input holds the first step of every sequence, longest first, then the second, and so on.
        _, sizes, order, original_order = self.packed
        first_step = inputs[: int(sizes[0])]
        rows = self.film.rows_of(first_step if original_order is None else first_step[original_order], 0)
        if rows is None:
            return None
        code = rows.code.expand(len(first_step), -1)
        sequences = torch.cat([torch.arange(size, device=code.device) for size in sizes.tolist()])
        return code[sequences if order is None else order[sequences]]
