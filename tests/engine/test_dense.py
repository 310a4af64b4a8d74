import pytest
import torch

from yoto_engine.dense import linear


@pytest.mark.parametrize("rows", [(3,), (300,), (4, 75)])
@pytest.mark.parametrize("transposed", [False, True])
def test_values_and_two_orders_of_gradients_are_those_of_torch(rows, transposed):
    torch.manual_seed(0)
    given = (
        torch.randn(*rows, 100),
        torch.randn(100, 90).T if transposed else torch.randn(90, 100),
        torch.randn(90),
    )

    def derivatives(function, dtype):
        inputs = [(each / 10).to(dtype).requires_grad_() for each in given]
        output = function(*inputs)
        plain = torch.autograd.grad(output.sum(), inputs, retain_graph=True)
        first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), inputs)
        return output, *plain, *first, *second

    expected = derivatives(torch.nn.functional.linear, torch.float64)
    for found, exact in zip(derivatives(linear, torch.float32), expected, strict=True):
        assert (found - exact).abs().max() <= 1e-5 * exact.abs().max()
