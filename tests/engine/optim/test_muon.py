"""Muon's own formula. What it shares with the other rules is tested with them."""

import pytest
import torch
from torch.testing import assert_close

from yoto_engine.optim import Adam, Muon


def after(make, shape, steps=4):
    generator = torch.Generator().manual_seed(0)
    theta = torch.zeros(shape)
    optimizer = make([theta])
    for _ in range(steps):
        theta.grad = torch.randn(shape, generator=generator)
        optimizer.step()
    return theta


@pytest.mark.parametrize("capturable", [False, True])
@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 4, 3, 3)])
def test_matches_torchs_muon_on_the_flattened_matrix(shape, capturable):
    ours = after(lambda theta: Muon(theta, 0.01, capturable=capturable), shape).flatten(1)
    settings = {"lr": 0.01, "momentum": 0.9, "weight_decay": 0, "adjust_lr_fn": "match_rms_adamw"}
    theirs = after(lambda theta: torch.optim.Muon(theta, **settings), ours.shape)
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # torch's iterates in bfloat16


@pytest.mark.parametrize("shape", [(30,), (2, 30), (30, 1), (500, 8), (10_001, 16)])
def test_is_adam_for_vectors_heads_inputs_and_vocabularies(shape):
    assert_close(after(Muon, shape), after(Adam, shape))


def test_stacked_members_learn_nothing_from_each_other():
    gradients = torch.randn(3, 20, 30, generator=torch.Generator().manual_seed(0))
    stacked, apart = torch.zeros(60, 30), [torch.zeros(20, 30) for _ in gradients]
    stacked.grad = gradients.flatten(0, 1)
    for theta, gradient in zip(apart, gradients, strict=True):
        theta.grad = gradient
    Muon([{"params": [stacked], "members": 3}]).step()
    Muon(apart).step()
    assert_close(stacked, torch.cat(apart))


def test_a_matrix_without_a_gradient_stays_and_l1_gives_exact_zeros():
    theta = torch.ones(16, 16, requires_grad=True)
    Muon([theta]).minimize(lambda: 0 * theta.sum())
    assert theta.eq(1).all()
    rule = Muon([theta], l1=0.3)
    for step in range(300):
        rule.set_lr(0.05 * (1 - step / 300))
        rule.minimize(lambda: (theta - torch.eye(16)).square().sum() / 2)
    assert torch.equal(theta != 0, torch.eye(16, dtype=torch.bool))
