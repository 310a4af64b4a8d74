"""FiLM on the layers of a network that was written without it.

It is added by hooks, so each layer keeps its class and each parameter its name.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from yoto_engine.nn.film import Conditioner, Film
from yoto_spec.errors import InvalidInput, quote

_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


class Attached(Film):
    """FiLM for a layer whose output may have its examples and its channels along any axes."""

    def __init__(self, conditioner: Conditioner, name: str, channels: int, channel_axis: int):
        super().__init__(conditioner, channels)
        self.name, self.channels, self.channel_axis = name, channels, channel_axis
        #: The axes of the examples and of the channels. Without them, the output passes unchanged.
        self.axes: tuple[int, int] | None = None

    def locate(self, for_two: Sequence[Sequence[int]], for_three: Sequence[Sequence[int]]) -> None:
        """Find the axes from the shapes that the layer gave, call by call, for two examples and for three.

        One batch cannot tell, as a sequence may be as long as the batch is large.
        """
        found = set(map(self._axes, for_two, for_three))
        self.axes = found.pop() if len(found) == 1 and len(for_two) == len(for_three) else None

    def _axes(self, two: Sequence[int], three: Sequence[int]) -> tuple[int, int] | None:
        grown = [axis for axis, (few, more) in enumerate(zip(two, three, strict=False)) if few != more]
        if len(two) != len(three) or [(two[axis], three[axis]) for axis in grown] != [(2, 3)]:
            return None
        # A subclass may put the channels first, as a LayerNorm for pictures does.
        for axis in (self.channel_axis % len(two), 1 % len(two)):
            if axis not in grown and two[axis] == self.channels:
                return grown[0], axis
        return None

    def modulate(self, output: Tensor, code: Tensor) -> Tensor:
        if self.axes is None:
            return output
        if (examples := output.shape[self.axes[0]]) != code.shape[0]:
            raise InvalidInput(
                f"the layer {quote(self.name)} got {examples} of {code.shape[0]} examples, "
                "so their weights cannot be told apart; run it on all of them, and mask its output"
            )
        return (
            self.forward(output.movedim(self.axes, (0, 1)), code).movedim((0, 1), self.axes).to(output.dtype)
        )


#: What becomes of a layer's output during one call of the network.
Treatment = Callable[[Attached, Tensor], Tensor]
# Each thread has its own, so that calls at different λ can share one network.
_treatment: ContextVar[Treatment] = ContextVar("treatment")


@contextmanager
def treating(treatment: Treatment) -> Iterator[None]:
    token = _treatment.set(treatment)
    try:
        yield
    finally:
        _treatment.reset(token)


def _after_layer(layer: nn.Module, _: object, output: object) -> object:
    assert isinstance(layer.film, Attached)
    if not isinstance(output, Tensor):  # a subclass may give several
        return output
    if (treatment := _treatment.get(None)) is None:
        raise InvalidInput(
            f"the layer {quote(layer.film.name)} ran outside a call of the conditioned network, so it "
            "has no weights; call the network itself, without activation checkpointing"
        )
    return treatment(layer.film, output)


def attach(module: nn.Module, conditioner: Conditioner) -> None:
    """Add FiLM after each norm, and each dense or convolutional layer unless a norm of its width is next."""
    if any(isinstance(each, Attached) for each in module.modules()):
        raise InvalidInput("a part of the module is conditioned already; condition only the whole")
    layers = [(name, layer, found) for name, layer in module.named_modules() if (found := _channels(layer))]
    for (name, layer, (channels, axis)), (_, after, ahead) in pairwise([*layers, ("", module, (0, 0))]):
        _check_norm(name, layer)
        if isinstance(layer, _NORMS) or not (isinstance(after, _NORMS) and ahead[0] == channels):
            layer.film = Attached(conditioner, name, channels, axis)
            layer.register_forward_hook(_after_layer)


def has_convolutions(module: nn.Module) -> bool:
    return any(isinstance(layer, _ConvNd) for layer in module.modules())


def _channels(layer: nn.Module) -> tuple[int, int] | None:
    """How many channels a layer gives, and along which axis."""
    match layer:
        case NonDynamicallyQuantizableLinear():  # attention reads this one's weight, and never calls it
            return None
        case nn.Linear():
            return layer.out_features, -1
        case _ConvNd():
            return layer.out_channels, 1
        case _NormBase() if layer.num_features:
            return layer.num_features, 1
        case nn.GroupNorm():
            return layer.num_channels, 1
        case nn.LayerNorm() | nn.RMSNorm():
            return layer.normalized_shape[0], -len(layer.normalized_shape)
    return None


def _check_norm(name: str, layer: nn.Module) -> None:
    """A norm must predict as it trains: with the statistics of all λ together, or of each example alone."""
    needed = isinstance(layer, _BatchNorm)
    if isinstance(layer, _NormBase) and layer.track_running_stats != needed:
        raise InvalidInput(
            f"the layer {quote(name)} would predict with statistics that are wrong for the weights; "
            f"build it with track_running_stats={needed}"
        )
