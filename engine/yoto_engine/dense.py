"""Dense layers whose large products run on oneDNN.

torch gives float32 products to MKL, which on AMD's processors leaves AVX-512 unused and takes twice as long.
"""

from typing import Any

import torch
from torch import Tensor, nn

_HAS_WIDE_KERNELS = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Below this many multiplications, oneDNN's cost per call outweighs its speed.
_LARGE = 2**21


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """features · weightᵀ + bias"""
    is_plain = not torch.compiler.is_compiling() and features.is_cpu and features.dtype == torch.float32
    if _HAS_WIDE_KERNELS and is_plain and features.numel() * len(weight) >= _LARGE:
        return _product(features, weight, bias)
    return nn.functional.linear(features, weight, bias)


def _product(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # Gradients are on in a backward pass only if it is to be differentiated in turn.
    compute = _Product.apply if torch.is_grad_enabled() else _on_onednn
    return compute(features, weight, bias)


def _on_onednn(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(features, weight, bias, "none", [], "")
    return output


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(features, weight)
        return _on_onednn(features, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), rows = context.saved_tensors, gradient.flatten(0, -2)
        of_features, of_weight, of_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if of_features else None,
            _product(rows.T, features.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
