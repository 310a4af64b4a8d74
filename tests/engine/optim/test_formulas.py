"""Each first-order rule against answers that share no code with it."""

import json
from functools import partial

import numpy as np
import pytest
import torch

from yoto_engine.optim import FTRL, SGD, AdaGrad, Adam, Momentum, Nesterov, RMSProp

SHAPES = [(3, 4), (5,), (), (2, 3, 2, 2)]
SIZES = [int(np.prod(shape)) for shape in SHAPES]
RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=sum(SIZES))
GRADIENTS = RANDOM.normal(size=(70, sum(SIZES))) * np.logspace(-5, 0, sum(SIZES))
GRADIENTS[:, 7] = 0
RATES = RANDOM.uniform(0.01, 0.1, size=len(GRADIENTS))


def textbook_ftrl(theta, l1=0, **settings):
    """It starts from z = 0, and penalises vectors too."""
    return FTRL([{"params": theta, "l1": l1}], anchored=False, **settings)


def sgd(x, g, lr, t, state):
    return x - lr * g


def momentum(x, g, lr, t, state, beta=0.9):
    state["m"] = beta * state.get("m", 0) + lr * g
    return x - state["m"]


def nesterov(x, g, lr, t, state, beta=0.9):
    """The textbook form: step from the true point, then look ahead."""
    true = x + beta * state.get("m", 0)
    return momentum(true, g, lr, t, state, beta) - beta * state["m"]


def adagrad(x, g, lr, t, state, eps=1e-10, initial_accumulator=0):
    state["s"] = state.get("s", initial_accumulator) + g**2
    return x - lr * g / np.sqrt(state["s"] + eps)


def rmsprop(x, g, lr, t, state, beta=0.9, momentum=0, eps=1e-10, initial_accumulator=0):
    state["s"] = beta * state.get("s", initial_accumulator) + (1 - beta) * g**2
    state["m"] = momentum * state.get("m", 0) + lr * g / np.sqrt(state["s"] + eps)
    return x - state["m"]


def adam(x, g, lr, t, state, betas=(0.9, 0.999), eps=1e-8, eps_root=0):
    state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    state["s"] = betas[1] * state.get("s", 0) + (1 - betas[1]) * g**2
    m, s = state["m"] / (1 - betas[0] ** t), state["s"] / (1 - betas[1] ** t)
    return x - lr * m / (np.sqrt(s + eps_root) + eps)


def ftrl(x, g, lr, t, state, power=0.5, initial_accumulator=0.1, l1=0, l2=0, beta=0, shrinkage=0):
    old = state.get("n", initial_accumulator)
    n = state["n"] = old + g**2
    z = state["z"] = state.get("z", 0) + g + 2 * shrinkage * x - x * (n**power - old**power) / lr
    return np.where(abs(z) <= l1, 0, (np.sign(z) * l1 - z) / ((n**power + beta) / lr + 2 * l2))


def run(make, rates, dtype=torch.float64):
    def tensors(vector):
        parts = torch.tensor(vector, dtype=dtype).split(SIZES)
        return [part.reshape(shape).clone() for part, shape in zip(parts, SHAPES, strict=True)]

    theta = tensors(START)
    theta[-1] = theta[-1].contiguous(memory_format=torch.channels_last)
    rule = make(theta, lr=rates[0])
    for gradient, rate in zip(GRADIENTS, rates, strict=True):
        if rate != rates[0]:
            rule.set_lr(rate)
        for each, g in zip(theta, tensors(gradient), strict=True):
            each.grad = g
        rule.step()
    return torch.cat([each.flatten() for each in theta]).numpy()


@pytest.mark.parametrize("capturable", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize(
    ("rule", "formula", "settings"),
    [
        (SGD, sgd, {}),
        (Momentum, momentum, {}),
        (Momentum, momentum, {"beta": 0.5}),
        (Nesterov, nesterov, {}),
        (Nesterov, nesterov, {"beta": 0.5}),
        (AdaGrad, adagrad, {}),
        (AdaGrad, adagrad, {"eps": 0.01, "initial_accumulator": 0.1}),
        (RMSProp, rmsprop, {}),
        (RMSProp, rmsprop, {"beta": 0.8, "momentum": 0.5, "eps": 0.01, "initial_accumulator": 1}),
        (Adam, adam, {}),
        (Adam, adam, {"eps": 0, "eps_root": 1e-8}),
        (Adam, adam, {"betas": (0.5, 0.9), "eps": 0.01, "eps_root": 0.001}),
        (textbook_ftrl, ftrl, {}),
        (
            textbook_ftrl,
            ftrl,
            {"power": 0.3, "initial_accumulator": 0.4, "l1": 0.1, "l2": 0.2, "beta": 0.3, "shrinkage": 0.05},
        ),
    ],
)
def test_matches_its_formula_under_a_changing_rate(rule, formula, settings, dtype, tolerance, capturable):
    expected, state = START, {}
    for t, (g, rate) in enumerate(zip(GRADIENTS, RATES, strict=True), 1):
        expected = formula(expected, g, rate, t, state, **settings)
    found = run(partial(rule, capturable=capturable, **settings), RATES, dtype)
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def decaying(kind):
    return lambda theta, lr: kind([{"params": theta, "weight_decay": 0.1}], lr=lr)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGD, torch.optim.SGD),
        (decaying(SGD), decaying(torch.optim.SGD)),
        (Momentum, partial(torch.optim.SGD, momentum=0.9)),
        (Nesterov, partial(torch.optim.SGD, momentum=0.9, nesterov=True)),
        # torch has ε outside the root in these two, so both sides get a negligible one.
        (partial(AdaGrad, eps=1e-60), partial(torch.optim.Adagrad, eps=1e-30)),
        (
            partial(RMSProp, eps=1e-60, momentum=0.5),
            partial(torch.optim.RMSprop, alpha=0.9, eps=1e-30, momentum=0.5),
        ),
        (Adam, torch.optim.Adam),
        (decaying(Adam), decaying(torch.optim.AdamW)),
    ],
)
def test_matches_torch_at_a_constant_rate(ours, theirs):
    rates = [0.05] * len(GRADIENTS)
    np.testing.assert_allclose(run(ours, rates), run(theirs, rates), atol=1e-11, rtol=0)


def from_tensorflow(kind, given):
    match kind:
        case "ftrl":
            return partial(
                FTRL,
                power=-given["learning_rate_power"],
                initial_accumulator=given["initial_accumulator_value"],
                shrinkage=given["l2_shrinkage"],
                **{key: given[key] for key in ("l1", "l2", "beta")},
            )
        case "rmsprop":
            return partial(
                RMSProp,
                beta=given["decay"],
                momentum=given["momentum"],
                eps=given["epsilon"],
                initial_accumulator=given["initial_ms"],
            )
        case "momentum":
            return partial(Nesterov if given["nesterov"] else Momentum, beta=given["momentum"])


def test_matches_the_vectors_of_tensorflow_and_keras(shared_data):
    vectors = json.loads((shared_data / "reference/optimizer_vectors.json").read_text())["vectors"]
    applicable = [
        each for each in vectors if not any(map(each["hyperparameters"].get, ("centered", "amsgrad")))
    ]
    assert len(applicable) == len(vectors) - 2
    for vector in applicable:
        theta, given = torch.tensor(vector["initial"], dtype=torch.float64), vector["hyperparameters"]
        rule = from_tensorflow(vector["optimizer"], given)([theta], lr=given["learning_rate"])
        path = []
        for gradient in vector["grads_per_step"]:
            theta.grad = theta.new_tensor(gradient)
            rule.step()
            path.append(theta.tolist())
        for t, expected in vector["expected_after_step"].items():
            assert path[int(t) - 1] == pytest.approx(expected, abs=vector["suggested_atol"]), vector["name"]
