from functools import partial
from itertools import pairwise, product

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from yoto_engine.optim import Adam, NewtonCG

SIZE = 20


def correlated(generator, condition):
    """A matrix whose square has this condition number, along no axis."""
    rotation, _ = torch.linalg.qr(torch.randn(SIZE, SIZE, dtype=torch.float64, generator=generator))
    return torch.logspace(0, -0.5, SIZE, base=condition, dtype=torch.float64)[:, None] * rotation


def quadratic():
    generator = torch.Generator().manual_seed(0)
    root, best = correlated(generator, 1e4), torch.randn(SIZE, dtype=torch.float64, generator=generator)
    return lambda theta: (root @ (theta - best)).square().sum() / 2


def logistic():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(300, SIZE, dtype=torch.float64, generator=generator) @ correlated(generator, 1e3)
    y = torch.bernoulli((3 * x[:, 0] - 2 * x[:, 1]).sigmoid(), generator=generator)
    return lambda theta: binary_cross_entropy_with_logits(x @ theta, y)


def minimum(loss):
    """By Newton's method on the whole Hessian."""
    theta = torch.zeros(SIZE, dtype=torch.float64)
    for _ in range(8):
        hessian = torch.autograd.functional.hessian(loss, theta)
        theta = theta - torch.linalg.solve(hessian, torch.autograd.functional.jacobian(loss, theta))
    return loss(theta).item()


def cost(make, loss, goal, budget):
    """The passes needed to reach the goal, or None. Each gradient, Hessian product and trial loss is one."""
    theta, backward, forward = torch.zeros(SIZE, dtype=torch.float64, requires_grad=True), [], []
    theta.register_hook(backward.append)
    rule = make([theta])
    for steps in range(1, budget + 1):
        rule.minimize(lambda: forward.append(None) or loss(theta))
        if (passes := len(backward) + len(forward) - steps) > budget:
            break
        if loss(theta.detach()) < goal:
            return passes
    return None


@pytest.mark.parametrize("problem", [quadratic, logistic])
def test_needs_fewer_gradients_than_adam_at_any_setting_of_a_grid(problem):
    loss = problem()
    best, start = minimum(loss), loss(torch.zeros(SIZE, dtype=torch.float64)).item()
    goal = best + 1e-8 * (start - best)
    newton = cost(NewtonCG, loss, goal, budget=300)
    assert newton is not None
    # The best of these for the logistic regression is inside the grid, at lr=1 and β₁=0.9.
    for lr, beta in product([0.03, 0.1, 0.3, 1, 3], [0.8, 0.9, 0.95]):
        assert cost(partial(Adam, lr=lr, betas=(beta, 0.999)), loss, goal, budget=newton) is None


def test_adam_is_a_working_rival():
    loss = logistic()
    assert cost(partial(Adam, lr=1), loss, minimum(loss) + 1e-8, budget=400) is not None


def test_never_climbs_through_negative_curvature_or_undefined_ground():
    def loss():
        x, y = theta
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2 + 0 * (y + 0.5).log()

    theta = torch.tensor([-0.2, 1.5], dtype=torch.float64, requires_grad=True)
    rule = NewtonCG([theta], damping=1e-6)
    losses = [rule.minimize(loss).item() for _ in range(100)]
    assert all(later <= earlier + 1e-12 for earlier, later in pairwise(losses))
    assert theta.tolist() == pytest.approx([1, 1])


def test_takes_the_share_of_the_step_that_the_rate_and_the_clip_allow():
    a, b, unused = (torch.zeros(1, requires_grad=True) for _ in range(3))
    rule = NewtonCG([{"params": [a, unused]}, {"params": [b], "lr": 0.5}], damping=1e-9, clip_norm=1)
    rule.minimize(lambda: ((a - 3) ** 2 + (b - 4) ** 2).sum() / 2)
    assert (a.item(), b.item(), unused.item()) == pytest.approx((0.6, 0.4, 0))
