from copy import deepcopy
from statistics import NormalDist

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import Dataset, TensorDataset, random_split

from yoto_engine import condition, fit
from yoto_spec.errors import InvalidInput

PINBALL = {"under": lambda out, y: (y - out).relu().sum(1), "over": lambda out, y: (out - y).relu().sum(1)}
UNDER = {"under": (0.1, 10)}
X = torch.rand(4000, 1, generator=torch.Generator().manual_seed(0))
Y = 3 * X + torch.randn(4000, 1, generator=torch.Generator().manual_seed(1))
FEW = TensorDataset(X[:100], Y[:100])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def quick(module=None, losses=PINBALL, train=FEW, weights=UNDER, **settings):
    module = module or nn.Linear(1, 1)
    return fit(module, losses, train, weights, **{"steps": 10, "validate_every": 10} | settings)


def assert_quantiles(model):
    """At weights u and 1 the optimum is the quantile u / (u + 1)."""
    for under in (0.1, 1, 9):
        offset = (model.predict(X[:200], {"under": under}) - 3 * X[:200]).mean()
        assert offset == pytest.approx(NormalDist().inv_cdf(under / (under + 1)), abs=0.2)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 1))
    return fit(module, PINBALL, TensorDataset(X, Y), weights=UNDER, steps=400)


def test_a_dict_of_losses_finds_every_quantile_and_meets_a_goal(model):
    assert_quantiles(model)
    assert [model.front.points[end].weights["under"] for end in (0, -1)] == [0.1, 10]
    goal = {"minimize": "over", "subject_to": {"under": {"max": 0.5}}}
    chosen = model.resolve(goal)
    assert 0.2 < chosen.losses["under"] < 0.5
    assert_close(model.predict(X[:5], goal=goal), model.predict(X[:5], chosen.weights))


def test_predictions_take_arrays_lists_and_a_weight_per_row(model):
    weights = np.geomspace(0.1, 10, 600)
    together = model.predict(X[:600].double().numpy(), {"under": weights})
    assert_close(together[-1:], model.predict(X[599:600].tolist(), {"under": 10}))
    with pytest.raises(InvalidInput, match="outside the trained range"):
        model.predict(X, {"under": 11})


def test_batch_norm_is_right_at_every_weight_however_slow_its_average():
    norms = [nn.BatchNorm1d(16, momentum=0.001) for _ in range(2)]
    module = nn.Sequential(
        nn.Linear(1, 16), norms[0], nn.ReLU(), nn.Linear(16, 16), norms[1], nn.Linear(16, 1)
    )
    before = deepcopy(module.state_dict())
    model = fit(module, PINBALL, TensorDataset(X, Y), UNDER, steps=500, validate_every=500)
    assert_quantiles(model)
    assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert model.network.module[1].momentum == 0.001


class Augmented(Dataset):
    def __init__(self, rows):
        self.rows, self.read = rows, []

    def __len__(self):
        return self.rows

    def __getitem__(self, row):
        self.read.append(row)
        return np.random.default_rng(len(self.read)).random(1), np.ones(1)


def test_every_step_reads_the_dataset_afresh():
    seen, dataset = [], Augmented(20)
    module = nn.Linear(1, 1)
    module.register_forward_pre_hook(lambda layer, args: seen.extend(args[0].tolist() * layer.training))
    quick(module, train=dataset, validation=FEW, test=FEW)
    assert len({value for (value,) in seen}) == 10 * 20


def test_a_large_dataset_is_read_only_as_far_as_needed():
    dataset = Augmented(1_000_000)
    quick(train=dataset, validation=0.0001, test=0.0001, batch_size=8)
    assert len(dataset.read) < 200 + 10 * 8 + 20


def test_tensors_subsets_items_and_workers_give_one_model():
    module, (subset, _) = nn.Linear(1, 1), random_split(FEW, [80, 20])
    ways = [(subset, 0), (list(subset), 0), (list(subset), 1)]
    first, *others = (quick(module, train=each, workers=workers).predict(X[:5]) for each, workers in ways)
    assert_close(others, [first] * 2)


def test_nested_items_and_shares():
    class Both(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs["a"] + inputs["b"])

    model = quick(
        Both(1, 2),
        {"error": nn.CrossEntropyLoss(reduction="none"), "size": lambda out, _: out.square().sum(1)},
        [({"a": x, "b": x}, int(x > 0.5)) for x in X[:100]],
        {"size": {"low": 0, "high": 1, "scale": "linear"}},
        metrics={"accuracy": lambda out, label: out.argmax(1) == label},
        test=0.4,
    )
    assert model.front.rows == 40
    assert model.front.points[0].metrics["accuracy"].trials is not None
    assert model.predict({"a": X[:3], "b": X[:3]}).shape == (3, 2)


class Pair(nn.Linear):
    def forward(self, a, b):
        return super().forward(a - b)


class Wrapper(Pair):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


@pytest.mark.parametrize(("kind", "pack"), [(Pair, lambda a, b: (a, b)), (Pair, dict), (Wrapper, dict)])
def test_inputs_are_unpacked_where_forward_asks_for_their_parts(kind, pack):
    model = quick(kind(1, 1), train=[(pack(b=x, a=y), y) for x, y in FEW])
    assert_close(model.predict(pack(b=X[:3], a=Y[:3])), model.network(Y[:3], X[:3]))


def test_an_input_alone_is_its_own_target_even_if_the_module_overwrites_it():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(1, 1))
    model = quick(module, train=list(-X[:100]), metrics={"target": lambda _, target: target[:, 0]})
    assert model.front.points[0].metrics["target"].value < -0.2


def test_a_conditioned_module_keeps_what_it_learnt_about_the_same_ranges(model):
    still = {"optimizer": {"kind": "sgd", "lr": 1e-9}}
    assert_quantiles(quick(model.network, weights=None, **still))
    for module in (model.network, condition(nn.Linear(1, 1))):
        other = quick(module, weights={"over": (1, 2)}, **still)
        assert_close(other.predict(X[:3], {"over": 1}), other.predict(X[:3], {"over": 2}))


def test_fixed_weights_give_an_ordinary_network_and_settings_apply():
    reports = []
    model = quick(nn.Linear(1, 1), weights={}, report=reports.append, prune={"threshold": 1e-6})
    assert list(model.network.state_dict()) == ["module.weight", "module.bias"]
    assert (len(model.front.points), reports[0].steps) == (1, 15)


FLAT = TensorDataset(X[:100], Y[:100, 0])


def test_sound_losses_on_flat_targets_pass_for_no_broadcast():
    losses = {
        "error": lambda out, y: (out.squeeze(1) - y).square(),
        "spread": lambda out, _: (out - out.mean()).square()[:, 0],
        "ranking": lambda out, y: ((out.T - out) * (y[:, None] - y).sign()).relu().mean(1),
    }
    assert quick(losses=losses, train=FLAT, weights={"spread": (0.1, 1)}).front.points


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"losses": {"under": lambda out, y: 1.0}}, "loss under has no gradient"),
        ({"losses": {"under": lambda out, y: out - y}}, "shape \\[64, 1\\] .*reduce the other axes"),
        ({"losses": {"under": lambda out, y: (out > y).float()[:, 0]}}, "loss under has no gradient"),
        ({"train": TensorDataset(X, Y.log())}, "loss under is not finite on the held-out"),
        ({"train": FLAT}, "compares each output with every target"),
        ({"metrics": {"gap": lambda out, y: out - y}}, "metric gap has shape"),
        ({"weights": {"undr": 1}}, "did you mean 'under'"),
        ({"weights": {"under": (2, 1)}}, "weights.under: low"),
        ({"step": 1}, "did you mean 'steps'"),
        ({"test": 2}, "test: "),
        ({"train": TensorDataset(X, X, X)}, "train: each item must be"),
        ({"train": [("text", 1)] * 30}, "train: each item must be"),
    ],
)
def test_mistakes_are_refused_with_the_fix(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        quick(**arguments)
