from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from yoto_engine import Conditioned, condition
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Term, WeightSpace

RANGES = {"a": (0.1, 10)}


def pretrained():
    torch.manual_seed(0)
    backbone = nn.Sequential(
        nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.LayerNorm(4, elementwise_affine=False)
    )
    module = nn.Sequential()
    module.backbone, module.head = backbone.requires_grad_(False), nn.Linear(4, 2)
    return module


def train(network):
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.1)
    for _ in range(3):
        network.eval().train()(3 + torch.randn(8, 3), weights=network.draw(8)).square().mean().backward()
        optimizer.step()
    return network


def films(network):
    return [
        name.split(".film.")[0].removeprefix("module.") for name in network.state_dict() if ".film." in name
    ]


@pytest.mark.parametrize("frozen_later", [False, True])
def test_a_frozen_backbone_stays_exactly_as_it_is(frozen_later):
    module, inputs = pretrained(), torch.randn(5, 3)
    module.backbone.eval()
    if frozen_later:
        network = condition(deepcopy(module).requires_grad_(True).train(), RANGES)
        network.backbone.requires_grad_(False).eval()
    else:
        network = condition(module, RANGES)
    train(network)
    assert network.head.training
    assert not any(part.training for part in network.backbone.modules())
    with network.at({"a": 10}):
        assert torch.equal(network.backbone(inputs), module.backbone(inputs))


def test_a_frozen_norm_keeps_its_statistics_in_training_mode_and_dropout_still_follows_the_mode():
    module = pretrained()
    network = train(condition(module, RANGES))
    assert_close(network.backbone.state_dict(), module.backbone.state_dict(), atol=0, rtol=0)
    assert network.backbone[2].training
    assert not network.eval().backbone[2].training


def test_a_backbone_that_is_unfrozen_trains_again():
    network = condition(pretrained().eval(), RANGES).train()
    network.backbone.requires_grad_(True)
    assert all(part.training for part in network.train().modules())


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({}, ["head"]),
        ({"include": "backbone"}, ["backbone.1", "backbone.3"]),
        ({"include": ["backbone.0", "he*"]}, ["backbone.0", "head"]),
        ({"include": "*", "exclude": ["*.[13]"]}, ["backbone.0", "head"]),
    ],
)
def test_patterns_choose_the_layers(patterns, expected):
    assert films(condition(pretrained(), RANGES, **patterns)) == expected


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(InvalidInput, match=r"exclude: no submodule matches 'haed'.*head"):
        condition(pretrained(), RANGES, exclude="haed")


def test_an_included_backbone_learns_film_alone_also_at_fixed_weights():
    module, inputs = pretrained().eval().requires_grad_(False), torch.randn(5, 3)
    ranged = condition(module, RANGES, include="backbone")
    fixed = Conditioned(deepcopy(ranged), WeightSpace(terms={"a": Term(weight=2)}))
    for network in (ranged, fixed):
        assert_close(network(inputs), module(inputs))
        assert not torch.allclose(train(network).eval()(inputs), module(inputs), atol=0.01)
        for name, tensor in module.state_dict().items():
            assert torch.equal(network.module.state_dict()[name], tensor)
