import numpy as np
import pytest

from tests.support.bundles import churn_bundle, demand_bundle, job, shop, shop_columns, table_of, train
from tests.support.runs import supervised
from yoto_engine.evaluation.front import measure_front
from yoto_engine.export.bundle import restore
from yoto_engine.inference.predictor import Predictor
from yoto_engine.jobs.evaluate import evaluate
from yoto_engine.jobs.tune import tune
from yoto_engine.jobs.validate import split_job
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_engine.task.trainable import Trainable
from yoto_engine.tasks.supervised import Supervised
from yoto_spec.errors import InvalidInput
from yoto_spec.model.audits import AuditSpec, fixed_jobs, gap


def test_a_newer_dataset_is_measured_overall_and_by_a_column():
    columns = shop_columns(900, seed=1)
    columns["demand"] += 20 * (columns["segment"] == "b")
    fronts = evaluate(demand_bundle(), table_of(columns), by="segment")
    errors = Predictor(demand_bundle()).predict(columns, {"under": 10})["demand"] - columns["demand"]
    for name, rows in {
        "": slice(None),
        "a": columns["segment"] == "a",
        "b": columns["segment"] == "b",
    }.items():
        assert fronts[name].points[-1].metrics["rmse"].value == pytest.approx(
            np.mean(errors[rows] ** 2) ** 0.5, rel=1e-4
        )


def test_rows_that_the_model_learnt_from_never_count_whatever_file_they_are_in():
    bundle, old, new = demand_bundle(), shop_columns(), shop_columns(50, seed=1)
    history = [Ancestor(bundle.manifest.spec, shop(), {})]
    assert evaluate(bundle, shop(), None, [history])[""] == bundle.manifest.front
    grown = table_of({name: np.concatenate([new[name], old[name]]) for name in reversed(old)})
    assert evaluate(bundle, grown, None, [history])[""].rows == bundle.manifest.front.rows + 50


def test_a_gap_is_never_reported_between_groups_that_are_not_there():
    columns = shop_columns(300, seed=1)
    for segments, message in [
        (["A", "bee"], "'segment' is 'bee' in data row 2"),
        (["a", "a"], "term parity"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            evaluate(churn_bundle(), table_of(columns | {"segment": segments * 150}), None)
    fronts = evaluate(churn_bundle(), table_of(columns), by="segment")
    assert fronts[""].points[0].metrics["parity_gap"].value > 0.2
    assert all(point.metrics["parity_gap"].interval[0] >= 0 for point in fronts[""].points)
    assert not {"parity_gap", "parity"} & {*fronts["a"].points[0].metrics, *fronts["a"].points[0].losses}


def test_few_rows_do_not_make_a_front_one_point():
    assert not evaluate(churn_bundle(), table_of(shop_columns(25, seed=1)), None)[""].single_point


def test_descent_finds_the_strength_that_validates_best():
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 1000))
    table = table_of({f"x{n}": column for n, column in enumerate(x)} | {"y": x[0] + random.normal(size=1000)})
    task = supervised("y", "squared_error", l2={"kind": "l2"}) | {"hidden": [32]}
    settings = {"steps": 300, "keep": "last", "validate_every": 300, "split": {"validation": 0.5}}
    bundle = train(table, task, weights={"l2": {"low": 1e-4, "high": 3}}, **settings)
    history = [Ancestor(bundle.manifest.spec, table, {})]
    found, network = tune(bundle, history, None), restore(bundle)
    rows = split_job(job(task, **settings), table, {}).validation
    scan = [
        point.losses["error"]
        for point in measure_front(network, network.examples(rows), np.arange(len(rows))).points
    ]
    assert found.losses["error"] <= min(scan) * 1.001 < 0.95 * min(scan[0], scan[-1])
    with pytest.raises(InvalidInput, match="did you mean 'error'"):
        tune(bundle, history, "eror")


def test_an_audit_fixes_the_ends_and_the_middle_and_compares_weighted_losses():
    manifest = demand_bundle().manifest
    jobs = fixed_jobs(manifest, AuditSpec(steps=50))
    assert [(each.weights["under"], each.steps, each.seed) for each in jobs] == [
        (0.1, 50, 0),
        (1, 50, 0),
        (10, 50, 0),
    ]
    last = manifest.front.points[-1]
    better = last.model_copy(update={"losses": {term: loss / 1.25 for term, loss in last.losses.items()}})
    assert gap(manifest, better).gap == pytest.approx(0.25)


def test_running_the_network_once_for_all_weights_changes_no_figure(monkeypatch):
    shared = evaluate(demand_bundle(), shop(), None)
    monkeypatch.setattr(Supervised, "scorer", Trainable.scorer)
    assert evaluate(demand_bundle(), shop(), None) == shared
