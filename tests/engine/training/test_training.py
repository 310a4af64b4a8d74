from dataclasses import dataclass, field

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.support.bundles import CHURN, DEMAND, digits, job, shop
from tests.support.runs import fit, supervised
from yoto_engine.jobs.train import prepare
from yoto_engine.optim import build
from yoto_engine.task.trainable import Defaults, count_rows
from yoto_engine.training.balancing import Balancer
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner
from yoto_engine.training.run import run
from yoto_engine.training.step import TrainStep
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TrainingFailed
from yoto_spec.job.progress import Interrupted, RateSearch
from yoto_spec.job.spec import JobSpec, Pruning

SMALL = DEMAND | {"hidden": [16]}
SIZED = SMALL | {"objectives": DEMAND["objectives"] | {"size": {"kind": "size"}, "l2": {"kind": "l2"}}}
VAE = {"kind": "vae", "width": 4, "latent": 4}
RULES = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "muon", "ftrl", "newton_cg"]
SCHEDULES = [
    {"kind": "constant", "warmup": 0.5, "unit": "epochs"},
    {"kind": "piecewise", "boundaries": [10, 25], "factors": [1, 0.5, 0.1]},
    {"kind": "performance", "patience": 1, "min_delta": 1, "every": 4},
    {"kind": "exponential", "r": 30},
    {"kind": "power"},
]


@dataclass
class Stopping(NullCallbacks):
    """Stops a run every so many steps, once any search for a rate is over, and keeps its checkpoints."""

    every: int = 17
    asked: int = 0
    saved: list = field(default_factory=list)

    def should_stop(self):
        self.asked += any(report.type == "validation" for report in self.reports)
        return self.asked % self.every == self.every - 1

    def save_checkpoint(self, step, checkpoint):
        self.saved.append(checkpoint)

    def checkpoints(self):
        return reversed(self.saved)


def of_type(reports, kind):
    return [report for report in reports if report.type == kind]


def zeros(task):
    flat = torch.cat([parameter.flatten() for parameter in task.parameters()])
    return float((flat == 0).double().mean())


@pytest.mark.parametrize(
    ("table", "task", "settings"),
    [
        *((shop, SMALL, {"optimizer": {"kind": rule}}) for rule in RULES),
        *((shop, SMALL, {"schedule": schedule}) for schedule in SCHEDULES),
        (shop, SMALL, {"prune": {"share": 0.8, "finetune_steps": 40}}),
        (
            shop,
            SMALL,
            {"optimizer": {"l1": 0.01, "clip_norm": 1}, "early_stopping": {"patience": 5, "min_delta": 9}},
        ),
        (shop, SIZED | {"dropout": 0.1}, {}),
        (digits, VAE, {}),
    ],
    ids=lambda value: str(value)[:40] if isinstance(value, dict) and "kind" not in value else "",
)
def test_a_resumed_run_ends_exactly_like_an_uninterrupted_one(table, task, settings):
    settings = {"steps": 40, "validate_every": 5, **settings}
    whole, host = fit(table(), task, **settings), Stopping()
    while True:
        try:
            resumed = fit(table(), task, host=host, **settings)
            break
        except Interrupted:
            torch.manual_seed(len(host.saved))
    assert of_type(host.reports, "started")[-1].resumed_from > 0
    torch.testing.assert_close(resumed.task.state_dict(), whole.task.state_dict(), rtol=0, atol=0)


def test_a_broken_checkpoint_costs_only_the_steps_since_the_one_before():
    host = Stopping(every=10**6)
    whole = fit(shop(), SMALL, host=host, steps=30, checkpoint_every=10)
    host.saved[-1] = host.saved[-1][:-1] + bytes([host.saved[-1][-1] ^ 1])
    resumed = fit(shop(), SMALL, host=host, steps=30)
    assert of_type(host.reports, "started")[-1].resumed_from == 20
    assert resumed.validation_loss == whole.validation_loss


@pytest.mark.parametrize("rule", RULES)
def test_any_optimizer_without_a_rate_comes_close_to_the_noise_floor(rule):
    settings = {"steps": 40, "batch_size": 512} if rule == "newton_cg" else {"steps": 300}
    trained = fit(shop(), SMALL, optimizer={"kind": rule}, validate_every=20, **settings)
    assert trained.on_test_rows()["rmse"] < 5.8  # the noise is 5, and the target's own deviation 9.2


def test_the_rate_search_keeps_its_curves_and_picks_its_best_trial():
    (search,) = of_type(fit(shop(), SMALL, steps=400, optimizer={"lr": "auto"}).reports, "rate_search")
    assert 0.1 < search.chosen / min(search.trials, key=lambda trial: trial.loss).lr <= 1
    assert len(search.trials) >= 3
    assert sum(len(trial.curve) for trial in search.trials) <= 400 / 4


def test_a_searched_rate_that_diverges_is_lowered(monkeypatch):
    monkeypatch.setattr("yoto_engine.training.run.search_rate", lambda *_: RateSearch(trials=[], chosen=30))
    trained = fit(
        shop(), supervised("demand", "squared_error") | {"hidden": [16]}, steps=100, optimizer={"kind": "sgd"}
    )
    assert "starts again at the rate 10" in of_type(trained.reports, "note")[0].message


def test_a_run_that_learns_nothing_says_so():
    trained = fit(
        shop(), supervised("stock", "squared_error") | {"inputs": ["price"], "hidden": [8]}, steps=40
    )
    assert "did not lower the validation loss" in of_type(trained.reports, "note")[0].message


def test_a_run_that_diverges_names_the_step_the_term_and_a_fix():
    task = {"kind": "supervised", "objectives": {"fit": {"kind": "squared_error", "column": "demand"}}}
    host = Stopping(every=10**6)
    with pytest.raises(TrainingFailed, match=r"at step [2-5]: the term fit blew up. Lower optimizer.lr"):
        fit(shop(), task, host=host, optimizer={"kind": "sgd", "lr": 1e3}, checkpoint_every=5)
    assert not host.saved


def test_given_steps_are_run_in_full_and_the_best_of_them_is_kept():
    def validations(**settings):
        trained = fit(shop(), DEMAND, steps=200, split={"validation": 0.9, "test": 0.05}, **settings)
        return trained.validation_loss, of_type(trained.reports, "validation")

    kept, seen = validations()
    assert (seen[-1].step, kept) == (200, min(report.loss for report in seen))
    assert validations(keep="last")[0] == seen[-1].loss > kept
    assert validations(early_stopping={"patience": 3})[1][-1].step < 200


def test_validation_counts_only_once_the_range_is_open():
    assert of_type(fit(digits(), VAE, steps=20, validate_every=1).reports, "validation")[0].step == 4
    assert (
        of_type(fit(digits(), VAE, steps=20, validate_every=1, recipe="paper").reports, "validation")[0].step
        == 1
    )


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({"prune": {"share": 0.9}}, 0.9),
        ({"prune": {"share": 0.3, "finetune_steps": 0}}, 0.3),
        ({"prune": {"threshold": 0.1}}, 0.5),
        ({"optimizer": {"l1": 2e-3, "weight_decay": 0}}, 0.8),
        ({"optimizer": {"kind": "ftrl", "l1": 2e-3, "lr": 0.3}}, 0.5),
    ],
)
def test_each_route_to_sparsity_gives_exact_zeros_and_a_model_that_works(settings, least):
    trained = fit(shop(), DEMAND | {"hidden": [64, 32]}, steps=300, **settings)
    assert zeros(trained.task) >= least
    assert trained.on_test_rows()["rmse"] < 5.8


def test_balancing_finds_the_typical_loss_at_each_weight_whatever_its_sign():
    torch.manual_seed(0)
    balancer = Balancer(ranges=1, terms=2)
    for _ in range(50):
        positions = torch.rand(256, 1) * 2 - 1
        losses = torch.cat([5 + 3 * positions, -torch.ones(256, 1)], 1)
        factors = torch.cat([torch.ones(256, 1), 100**positions], 1)
        typical = balancer.typical(positions, losses * (0.5 + torch.rand(256, 1)), factors)
    torch.testing.assert_close(typical, (losses.abs() * factors).sum(1), rtol=0.15, atol=0)


def test_a_loss_that_is_already_a_mean_is_refused_with_the_fix():
    spec = job(SMALL)
    task, parts = prepare(spec, shop(), {}, Limits())
    losses, examples = task.losses, task.examples(parts.training)
    task.losses = lambda *arguments: {name: loss.mean() for name, loss in losses(*arguments).items()}
    with pytest.raises(InvalidInput, match=r"the loss under has shape \[\].*reduction='none'"):
        run(task, spec, examples, examples, NullCallbacks())


@pytest.mark.parametrize(("table", "config"), [(shop, CHURN), (shop, SIZED), (digits, VAE)])
def test_a_step_never_reads_a_value_back_from_the_device(table, config):
    """Fake tensors have no values, so anything that would make the host wait for a GPU raises."""
    spec = job(config)
    task, parts = prepare(spec, table(), {}, Limits())
    batch = task.examples(parts.training[:600])
    plan = TrainingPlan.of(spec, task.defaults(600), count_rows(batch))
    step = TrainStep(task, plan, 0.01, [batch], 1e9, Pruner(task, Pruning(share=0.5), 10), capturable=True)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        step()
        with pytest.raises(RuntimeError, match="_local_scalar_dense"):
            mode.from_tensor(step.totals).sum().item()
    assert all(parameter.grad is not None for parameter in task.parameters())


@pytest.mark.parametrize(
    ("optimizer", "decay"),
    [
        (None, 0.1),
        ({"lr": 0.01}, 0.1),
        ({"kind": "adam", "weight_decay": 0}, 0),
        ({"weight_decay": 0.5}, 0.5),
        ({"kind": "sgd", "lr": 0.1}, 0),
    ],
)
def test_adam_keeps_the_tasks_weight_decay_unless_the_job_gives_one(optimizer, decay):
    stored = JobSpec.model_validate_json(job(SMALL, optimizer=optimizer).model_dump_json())
    plan = TrainingPlan.of(stored, Defaults(steps=10, batch_size=4, weight_decay=0.1), 100)
    rule = build(plan.optimizer, [("weight", weight := torch.ones(1, 1, requires_grad=True))], 0.1)
    rule.minimize(lambda: 0 * weight.sum())
    assert weight.item() == pytest.approx(1 - 0.1 * decay)


@pytest.mark.parametrize(("lr", "scales"), [(None, {"head": 10}), ("auto", {"head": 10}), (0.01, {})])
def test_a_search_for_the_rate_keeps_the_tasks_multiples_of_it(lr, scales):
    defaults = Defaults(steps=10, batch_size=4, lr_scales={"head": 10})
    assert TrainingPlan.of(job(SMALL, optimizer={"lr": lr}), defaults, 100).lr_scales == scales
