"""One model for a range is nearly as good as one for each weight, and each part of the recipe is needed."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from yoto_engine import Conditioner, fit
from yoto_engine.jobs.fit.task import StepTask


def take_out(monkeypatch, part):
    defaults, encode = StepTask.defaults, Conditioner.forward
    if part == "conditioning":
        monkeypatch.setattr(Conditioner, "forward", lambda *given: 0 * encode(*given) + 0.1)
        monkeypatch.setattr("yoto_engine.jobs.fit.probe._check_effect", lambda _: None)
    else:
        off = {"balancing": {"balancing": 0}, "opening": {"opening": (0, 0)}}[part]
        monkeypatch.setattr(StepTask, "defaults", lambda *given: replace(defaults(*given), **off))


def dense(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = dense(20, 64, 40), dense(20, 64, 20)

    def forward(self, x):
        centre, log_variance = self.encoder(x).chunk(2, dim=1)
        copy = self.decoder(centre + torch.randn_like(centre) * (log_variance / 2).exp())
        return copy, (centre.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2


def fit_vae():
    def step(network, batch):
        copy, kl = network(batch[0])
        return {"error": (copy - batch[0]).square().sum(1), "kl": kl}

    torch.manual_seed(1)
    data = TensorDataset(torch.randn(8000, 20) * torch.logspace(0, -1, 20).sqrt())
    settings = {"validation": 0.03, "test": 0.1, "steps": 1000, "validate_every": 1000, "lr": 0.01, "seed": 1}
    return fit(Vae(), step, data, {"kl": (0.05, 3)}, **settings)


def test_a_vae_nears_fixed_ones_of_half_its_steps_but_not_without_the_opening_range(monkeypatch):
    audit = fit_vae().audit(steps=500, validate_every=500)
    assert audit.mean_gap < 0.025
    assert audit.worst_gap < 0.055

    take_out(monkeypatch, "opening")
    low = fit_vae().front.points[0]
    assert (low.losses["error"] + 0.05 * low.losses["kl"]) / audit.points[0].fixed - 1 > 0.055


@pytest.mark.parametrize("without", [None, "balancing", "conditioning"])
def test_small_weights_reach_their_optimum_only_with_the_whole_recipe(monkeypatch, without):
    """Under λ(f − y)² + f², the least loss is y² · λ / (1 + λ)."""

    def step(network, batch):
        output = network(batch[0])
        return {"error": (output - batch[1]).square().sum(1), "size": output.square().sum(1)}

    if without:
        take_out(monkeypatch, without)
    torch.manual_seed(0)
    x = torch.randn(4000, 2)
    y = (2 * x[:, :1]).sin() + x[:, 1:].abs()
    settings = {"test": TensorDataset(x[:500], y[:500]), "steps": 300, "validate_every": 300, "lr": 0.03}
    model = fit(dense(2, 24, 1), step, TensorDataset(x, y), {"error": (0.001, 3)}, **settings)
    gaps = []
    for point in model.front.points[:6]:
        weight = point.weights["error"]
        least = y[:500].square().mean().item() * weight / (1 + weight)
        gaps.append((weight * point.losses["error"] + point.losses["size"]) / least - 1)
    assert (max(gaps) < 0.04) == (without is None)
