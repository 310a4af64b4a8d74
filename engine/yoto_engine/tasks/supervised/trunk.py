"""The conditioned multi-layer perceptron that all targets share.

It may be several networks, its members, that are trained in one batched product. Their parameters are stacked
along the first axis, so one member has the layout of an ordinary network. Features are `[members, rows,
width]` when all members run, and `[rows, width]` when one does.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from yoto_engine.nn.film import Code, Conditioner, Film, Modulated
from yoto_engine.tasks.supervised.gates import Gates


def of_members(stacked: Tensor, members: int, member: int | None) -> Tensor:
    """A stacked parameter with an axis for the members, or the part that belongs to one `member`."""
    separate = torch.unflatten(stacked, 0, (members, -1))
    return separate if member is None else separate[member]


class StackedFilm(Film):
    """FiLM for several members, each of which reads its own part of the code."""

    def __init__(self, conditioner: Conditioner, channels: int, members: int):
        super().__init__(conditioner, channels)
        self.members = members
        self.coefficients = nn.Parameter(torch.zeros(members * 2 * channels, conditioner.width // members))

    def by_member(self, code: Tensor, member: int | None) -> tuple[Tensor, Tensor]:
        codes = of_members(code.T, self.members, member)
        scale, shift = (of_members(self.coefficients, self.members, member) @ codes).mT.chunk(2, dim=-1)
        return 1 + scale, shift

    def scale_and_shift(self, code: Tensor, axes: int = 0) -> tuple[Tensor, Tensor]:
        scale, shift = (each.transpose(0, 1).flatten(1) for each in self.by_member(code, None))
        return scale, shift


class Dense(Modulated):
    """A dense layer and its FiLM, for each member."""

    def __init__(self, inputs: int, outputs: int, conditioner: Conditioner, members: int):
        super().__init__(nn.Linear(inputs, members * outputs), conditioner)
        self.members = members
        if members > 1 and conditioner.terms:
            self.film = StackedFilm(conditioner, outputs, members)

    def forward(self, features: Tensor, code: Code, member: int | None = None) -> Tensor:
        if self.members == 1:
            return super().forward(features, code)
        assert self.layer.bias is not None
        weight, bias = (
            of_members(each, self.members, member) for each in (self.layer.weight, self.layer.bias)
        )
        if member is None:
            outputs = torch.baddbmm(bias[:, None], features, weight.mT)
        else:
            outputs = nn.functional.linear(features, weight, bias)
        if not isinstance(self.film, StackedFilm) or code is None:
            return outputs
        scale, shift = self.film.by_member(code, member)
        return torch.addcmul(shift, outputs, scale)


class Trunk(nn.Module):
    def __init__(
        self,
        widths: list[int],
        conditioner: Conditioner,
        members: int,
        dropout: float,
        gated: bool,
    ):
        """`widths` runs from the features to the outputs."""
        super().__init__()
        self.widths = widths
        self.dropout = dropout
        self.layers = nn.ModuleList(Dense(*pair, conditioner, members) for pair in pairwise(widths))
        self.gates = nn.ModuleList(Gates(width) for width in widths[1:-1] if gated)
        with torch.no_grad():  # so that every head starts near its target's own distribution
            for parameter in self.layers[-1].parameters():
                parameter.mul_(0.1)

    def forward(
        self, features: Tensor, code: Code, size: Tensor | None, member: int | None
    ) -> tuple[Tensor, Tensor | int]:
        """The outputs, and how many of the layers' parameters are in use at each `size` position."""
        active: list[Tensor | int] = list(self.widths)
        for depth, layer in enumerate(self.layers[:-1]):
            features = layer(features, code, member).relu()
            if self.gates:
                gates, active[depth + 1] = self.gates[depth](size)
                features = features * gates
            if self.training and self.dropout:
                features = features * torch.rand_like(features).ge_(self.dropout).div_(1 - self.dropout)
        return self.layers[-1](features, code, member), count_parameters(active)


def count_parameters(widths: "list[Tensor | int] | list[int]") -> Tensor | int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
