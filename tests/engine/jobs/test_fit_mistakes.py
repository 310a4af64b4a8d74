"""Steps and networks as notebooks have them: each gets the right figure, or a refusal with the cause."""

from copy import deepcopy

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from tests.support.saved import plain
from yoto_engine import condition, fit, load, measure
from yoto_spec.errors import InvalidInput

X = torch.randn(320, 2, generator=torch.Generator().manual_seed(0))
Y = X.sum(1)
RANGES = {"size": (0.1, 10)}
LOADER = DataLoader(TensorDataset(X, Y), batch_size=16)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step_with(**values):
    """A step with more values, each a function of the output [n, 1] and the target [n]."""

    def step(network, batch):
        out, y = network(batch[0]), batch[1]
        usual = {"error": (out[:, 0] - y).square(), "size": out.square().sum(1)}
        return usual | {name: value(out, y) for name, value in values.items()}

    return step


def quick(step, module=None, train=LOADER, **settings):
    return fit(condition(module or nn.Linear(2, 1), RANGES), step, train, **{"steps": 4} | settings)


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    "value",
    [
        lambda out, y: (out - y).relu().sum(1),
        lambda out, y: (2 * y[:, None] - out[:, 0]).abs().mean(),
        lambda out, y: ((out > 0) == (y > 0)).float().mean(),
        mse_loss,
    ],
)
def test_each_output_against_every_target_is_refused(value):
    with pytest.raises(InvalidInput, match=r"every target.*\[16, 1\] and \[16\]"):
        quick(step_with(more=value))


def test_pairs_that_are_meant_pass():
    step = step_with(
        ranking=lambda out, y: ((out - out[:, 0].detach()) * (y[:, None] > y)).relu().mean(),
        declared=lambda out, y: (out - y[None, :]).abs().mean(),
        grid=lambda out, y: (out - torch.linspace(0, 1, 16)).abs().mean(1),
    )
    assert {"ranking", "declared", "grid"} < quick(step).space.terms.keys()


def test_a_selection_is_pooled_over_batches():
    step = step_with(recall=lambda out, y: (out[:, 0] > 0)[y > 2], missed=lambda out, y: out[y > 2, 0].abs())
    assert not all((y > 2).any() for _, y in LOADER)
    model = measure(quick(step).network, step, LOADER)
    point = model.front.points[-1]
    out = model.predict(X, point.weights)[Y > 2, 0]
    assert point.metrics["recall"].value == pytest.approx((out > 0).float().mean().item())
    assert point.losses["missed"] == pytest.approx(out.abs().mean().item(), rel=1e-5)


def test_a_selection_may_depend_on_the_output():
    def step(network, batch):
        error = network(batch[0])[:, 0] - batch[1]
        return {"size": -error[error < 0], "over": error[error >= 0]}

    model = measure(quick(step).network, step, LOADER)
    point = model.front.points[0]
    error = model.predict(X, point.weights)[:, 0] - Y
    assert point.losses["over"] == pytest.approx(error[error >= 0].mean().item(), rel=1e-5)


def test_a_metric_that_is_left_out_gets_a_note():
    model = quick(step_with(recall=lambda out, y: (out[:, 0] > 0)[y > 9].float().mean()))
    assert any("metric recall is left out" in note for note in model.notes)


@pytest.mark.parametrize("train", [LOADER, LOADER.dataset])
def test_a_mean_of_no_examples_is_not_blamed_on_the_rate(train):
    step, reports = step_with(missed=lambda out, y: out[y > 2].abs().mean()), []
    positives = TensorDataset(X[:32], Y[:32] + 9)
    size = {} if train is LOADER else {"batch_size": 16}
    with pytest.raises(InvalidInput, match=r"missed is NaN on some training batches"):
        quick(
            step, None, train, steps=40, validation=positives, test=positives, report=reports.append, **size
        )
    assert "diverged" not in str(reports)


class Caching(nn.Linear):
    def forward(self, x):
        self.posterior = torch.distributions.Normal(super().forward(x), 1.0)
        return self.posterior.mean


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.spectral_norm, lambda _: Caching(2, 4)])
def test_a_module_that_holds_computed_tensors_is_copied(wrap):
    module = nn.Sequential(wrap(nn.Linear(2, 4)), nn.Linear(4, 1)).eval()
    expected = module(X)
    network = condition(module, RANGES)
    assert_close(network(X, weights={"size": 1}), expected)
    model = fit(network, step_with(), LOADER, steps=4)
    assert_close(model.network.fold({"size": 2}, X)(X), model.predict(X, {"size": 2}))


def test_a_teacher_keeps_its_statistics():
    teacher = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    before = deepcopy(teacher.state_dict())
    quick(step_with(taught=lambda out, y: (out - teacher(y[:, None].expand(-1, 2))).square().sum(1)))
    assert_close(teacher.state_dict(), before)
    assert teacher[1].training
    assert teacher[1].track_running_stats


def test_inputs_in_the_wrong_form_are_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"TensorDataset\(x, y\)"):
        quick(step_with(), train=(X, Y))
    model = plain()[0]
    for inputs in (["text"], pd.DataFrame(X.numpy())):
        with pytest.raises(InvalidInput, match="give tensors or arrays"):
            model.predict(inputs)
    with pytest.raises(FileNotFoundError, match="nowhere'"):
        model.save(tmp_path / "nowhere" / "a.zip")


def test_a_saved_model_takes_a_frame():
    saved, x = load(plain()[1]), X[:3].numpy()
    assert_close(saved.predict(pd.DataFrame({"input": list(x)}))["output"], saved.predict(x))
    assert_close(saved.predict(pd.DataFrame(x)), saved.predict(x))
