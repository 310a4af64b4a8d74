import pytest
import torch
from torch import nn

from yoto_engine.nn.film import Conditioner, Modulated
from yoto_engine.nn.weights import Weights

LAYERS = [
    (lambda: nn.Linear(3, 5), (4, 3)),
    (lambda: nn.Conv2d(3, 5, 3), (4, 3, 6, 6)),
    (lambda: nn.ConvTranspose2d(3, 5, 4, stride=2), (4, 3, 6, 6)),
]


@pytest.fixture(params=LAYERS)
def case(request):
    torch.manual_seed(0)
    make, shape = request.param
    conditioner = Conditioner(["a"])
    code = conditioner(Weights({}, {"a": torch.linspace(-1, 1, 4)}))
    return Modulated(make(), conditioner), torch.randn(shape), code


def test_it_starts_as_the_plain_layer(case):
    layer, features, code = case
    assert torch.equal(layer(features, code), layer.layer(features))


def test_each_example_gets_the_plain_layer_that_folding_gives_at_its_weights(case):
    layer, features, code = case
    nn.init.normal_(layer.film.coefficients, std=0.3)
    together, norms = layer(features, code), layer.squared_norm(code)
    layer.fold(code[2:3])
    alone = layer.layer(features)
    torch.testing.assert_close(alone[2], together[2])
    torch.testing.assert_close(layer.layer.weight.square().sum(), norms[2])
    assert not torch.allclose(alone[0], together[0], atol=1e-2)
