from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file, save
from torch import nn
from torch.testing import assert_close

from yoto_engine import condition
from yoto_spec.errors import InvalidInput

RANGES = {"a": (0.1, 10), "b": (1, 100)}
WEIGHTS = {"a": [0.1, 9], "b": [70, 2]}


def dense():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def trained(module, **patterns):
    network = condition(module, RANGES, **patterns)
    for name, parameter in network.named_parameters():
        if ".film." in name:
            nn.init.normal_(parameter, std=0.2)
    return network


@pytest.mark.parametrize("ranges", [RANGES, {"b": (1, 100), "fixed": 3, "a": (0.1, 10)}])
def test_they_give_the_same_outputs_whatever_the_order_of_the_terms(ranges):
    saved, inputs = trained(dense()), torch.randn(2, 3)
    network = condition(dense(), ranges)
    network.load_state_dict(load(save(saved.state_dict())))
    assert_close(network(inputs, weights=WEIGHTS), saved(inputs, weights=WEIGHTS))


@pytest.mark.parametrize(
    "ranges",
    [
        {"a": (0.1, 20), "b": (1, 100)},
        {"a": {"low": 0.1, "high": 10, "scale": "linear"}, "b": (1, 100)},
        {"c": (0.1, 10), "b": (1, 100)},
    ],
)
def test_they_are_refused_under_other_ranges(ranges):
    holder = nn.ModuleDict({"network": condition(dense(), ranges)})
    with pytest.raises(InvalidInput, match=r"trained for a from 0.1 to 10 \(log\), b from 1 to 100"):
        holder.load_state_dict(nn.ModuleDict({"network": trained(dense())}).state_dict(), strict=False)


def test_film_goes_where_it_was_saved():
    saved, network, inputs = trained(dense(), exclude="0"), trained(dense(), exclude="2"), torch.randn(2, 3)
    network.load_state_dict(saved.state_dict())
    assert_close(network(inputs, weights=WEIGHTS), saved(inputs, weights=WEIGHTS))


def test_a_layer_that_was_not_saved_keeps_its_film():
    state = {name: tensor for name, tensor in trained(dense()).state_dict().items() if ".2." not in name}
    missing, _ = condition(dense(), RANGES).load_state_dict(state, strict=False)
    assert "module.2.film.coefficients" in missing


class Mixed(nn.Module):
    """The first release put FiLM on other layers of this than today's rules do, and with a wider code."""

    def __init__(self):
        super().__init__()
        self.teacher = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)).requires_grad_(False)
        self.down, self.up = nn.Linear(8, 2, bias=False), nn.Linear(2, 8, bias=False)
        self.gru, self.norm = nn.GRU(8, 4, batch_first=True), nn.RMSNorm(4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.merged = nn.Linear(4, 3)

    def forward(self, x):
        steps = self.norm(self.gru(self.up(self.down(self.teacher(x))))[0])
        return self.merged(self.attention(steps, steps, steps)[0].flatten(0, 1)).view(len(x), -1)


def test_a_state_dict_of_the_first_release_gives_the_outputs_that_it_gave(monkeypatch):
    monkeypatch.setattr("yoto_engine.nn.placement._PARAMETER_ALLOWANCE", 0)
    stored = load_file(Path(__file__).with_name("state-dict-format-1.safetensors"))
    inputs, expected = stored.pop("inputs"), stored.pop("outputs")
    network = condition(Mixed(), RANGES).eval()
    assert network.conditioner.width < 32
    for _ in range(2):  # and again after it is saved in today's form
        network.load_state_dict(stored)
        assert_close(network(inputs, weights=WEIGHTS), expected)
        stored, network = network.state_dict(), condition(Mixed(), RANGES).eval()
