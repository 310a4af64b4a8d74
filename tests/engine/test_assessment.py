from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.bundles import demand_bundle, job, shop, shop_columns, table_of, train
from tests.support.runs import supervised
from yoto_engine.assessment import evaluate, tune
from yoto_engine.bundle import restore
from yoto_engine.data.table import Table
from yoto_engine.front import measure_front
from yoto_engine.predictor import Predictor
from yoto_engine.training.job import parts_of
from yoto_spec.audits import AuditSpec, fixed_jobs, gap
from yoto_spec.datasets import Dataset
from yoto_spec.errors import InvalidInput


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


def test_on_its_own_dataset_only_the_test_rows_count():
    own = Dataset(**dict(shop().profile), id="data", name="data", created_at=datetime.now(UTC))
    assert evaluate(demand_bundle(), Table(shop().path, own), None)[""] == demand_bundle().manifest.front


def test_descent_finds_the_strength_that_validates_best():
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 1000))
    table = table_of({f"x{n}": column for n, column in enumerate(x)} | {"y": x[0] + random.normal(size=1000)})
    task = supervised("y", "squared_error", l2={"kind": "l2"}) | {"hidden": [32]}
    settings = {"steps": 300, "keep": "last", "validate_every": 300, "split": {"validation": 0.5}}
    bundle = train(table, task, weights={"l2": {"low": 1e-4, "high": 3}}, **settings)
    found, network = tune(bundle, table, {}, None), restore(bundle)
    rows = parts_of(job(task, **settings), table, {}).validation
    scan = [
        point.losses["error"]
        for point in measure_front(network, network.examples(rows), np.arange(len(rows))).points
    ]
    assert found.losses["error"] <= min(scan) * 1.001 < 0.95 * min(scan[0], scan[-1])
    with pytest.raises(InvalidInput, match="did you mean 'error'"):
        tune(bundle, table, {}, "eror")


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
