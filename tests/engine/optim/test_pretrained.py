import pytest
import torch
from torch import nn

from yoto_engine.optim.pretrained import default_rates, is_pretrained


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Linear(3, 2),
        lambda: nn.Sequential(nn.Conv2d(16, 16, 3), nn.Linear(16, 16), nn.Embedding(5000, 16, padding_idx=0)),
        lambda: nn.LSTM(32, 64, 2),
        lambda: nn.TransformerEncoderLayer(64, 4, 128),
    ],
)
def test_a_new_network_is_not_taken_for_a_pretrained_one(build):
    assert not is_pretrained(build())


@pytest.mark.parametrize(("inputs", "rate"), [(4, 0.01), (300, 0.005), (2000, 0.002)])
def test_a_new_network_gets_a_rate_that_falls_with_its_width(inputs, rate):
    assert default_rates(nn.Linear(inputs, 32)) == (rate, {})


def test_a_trained_network_gets_a_rate_in_proportion_to_its_weights_and_a_new_head_a_higher_one():
    body, x = nn.Linear(64, 64), torch.randn(256, 64)
    optimizer = torch.optim.Adam(body.parameters(), 0.005)
    for _ in range(30):
        optimizer.zero_grad()
        (body(x) - x[:, :4].repeat(1, 16)).square().mean().backward()
        optimizer.step()
    lr, scales = default_rates(nn.Sequential(body, nn.Linear(64, 3)))
    assert lr == pytest.approx(0.002 * body.weight.std().item(), rel=0.5)
    assert scales == {"1.weight": 0.001 / lr, "1.bias": 0.001 / lr}
