"""The conditioned multi-layer perceptron that all targets share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from yoto_engine.nn.film import Code, Conditioner, Modulated
from yoto_engine.tasks.supervised.gates import Gates


class Trunk(nn.Module):
    def __init__(self, widths: list[int], conditioner: Conditioner, dropout: float, gated: bool):
        """`widths` runs from the features to the outputs."""
        super().__init__()
        self.widths = widths
        self.dropout = dropout
        self.layers = nn.ModuleList(Modulated(nn.Linear(*pair), conditioner) for pair in pairwise(widths))
        self.gates = nn.ModuleList(Gates(width) for width in widths[1:-1] if gated)
        with torch.no_grad():  # so that every head starts near its target's own distribution
            for parameter in self.layers[-1].parameters():
                parameter.mul_(0.1)

    def forward(self, features: Tensor, code: Code, size: Tensor | None) -> tuple[Tensor, Tensor | int]:
        """The outputs, and how many of the layers' parameters are in use at each `size` position."""
        active: list[Tensor | int] = list(self.widths)
        for depth, layer in enumerate(self.layers[:-1]):
            features = layer(features, code).relu()
            if self.gates:
                gates, active[depth + 1] = self.gates[depth](size)
                features = features * gates
            if self.training and self.dropout:
                features = features * torch.rand_like(features).ge_(self.dropout).div_(1 - self.dropout)
        return self.layers[-1](features, code), count_parameters(active)

    @torch.no_grad()
    def remove_closed_units(self, size: Tensor) -> None:
        """Make the gates at one position part of the weights. FiLM must be folded first."""
        linears = [module for module in self.modules() if isinstance(module, nn.Linear)]
        for gate, (before, after) in zip(self.gates, pairwise(linears), strict=False):
            (gates,), _ = gate(size)
            kept = gates.topk(max(int(gates.count_nonzero()), 1)).indices
            before.weight, before.bias = nn.Parameter(before.weight[kept]), nn.Parameter(before.bias[kept])
            after.weight = nn.Parameter(after.weight[:, kept] * gates[kept])
        self.gates = nn.ModuleList()


def count_parameters(widths: "list[Tensor | int] | list[int]") -> Tensor | int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
