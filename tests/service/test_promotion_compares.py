"""Promotion compares two versions at what the presets aim for."""

from datetime import UTC, datetime
from functools import cache
from statistics import NormalDist

import numpy as np
import pytest

from tests.support import bundles
from tests.support.bundles import DEMAND, shop_columns, write_csv
from tests.support.stack import publish
from yoto_cli.stack.in_process import InProcess
from yoto_client import Client
from yoto_service.management.comparison import judge
from yoto_spec.errors import Conflict
from yoto_spec.model.fronts import Front, Measurement, Point, bounds
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Bundle
from yoto_spec.model.state import Preset

FEW_FLAGS = Goal.model_validate({"minimize": "flagged", "subject_to": {"recall": {"min": 0.8}}})
PRESETS = {"catch": Preset(name="catch", goal=FEW_FLAGS, updated_at=datetime.now(UTC))}
COVERED = {"minimize": "excess", "subject_to": {"coverage": {"min": 0.7}}}


def share(hits):
    value, error = hits.mean(), hits.std() / len(hits) ** 0.5
    interval = bounds(value, error, len(hits), NormalDist().inv_cdf(0.975))
    return Measurement(value=value, interval=interval, standard_error=error, trials=len(hits))


def front_of(scores, positive):
    points = [
        Point(
            weights={"missed": weight},
            losses={},
            loss_errors={},
            metrics={"recall": share(scores[positive] > cut), "flagged": share(scores > cut)},
        )
        for weight, cut in enumerate(np.linspace(4, -4, 33), 1)
    ]
    return Front(points=points, rows=len(scores), shares=["recall", "flagged"])


def refusals(rows, rate, new_signal):
    """How many of 40 promotions are refused, when the old classifier separates its classes by 2."""
    count = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        positive, common = random.random(rows) < rate, random.normal(size=rows)
        old, new = (
            front_of(signal * positive + 0.8 * common + 0.6 * random.normal(size=rows), positive)
            for signal in (2, new_signal)
        )
        count += bool(judge(PRESETS, old, new).objections)
    return count


@pytest.mark.parametrize(("rows", "rate"), [(300, 0.3), (5000, 0.01), (20_000, 0.3)])
def test_an_equally_good_version_is_seldom_refused_and_a_poor_one_nearly_always(rows, rate):
    assert refusals(rows, rate, new_signal=2) <= 2
    assert refusals(rows, rate, new_signal=0.5) >= 36


@pytest.fixture
def client(tmp_path):
    with Client("localhost", transport=InProcess(tmp_path)) as client:
        yield client


def trained_on(dataset, bundle):
    spec = bundle.manifest.spec.model_copy(update={"dataset": dataset.id})
    return Bundle(bundle.manifest.model_copy(update={"spec": spec}), bundle.files)


@pytest.mark.parametrize("preset", [{"goal": COVERED}, {"weights": {"under": 2}}])
def test_a_clearly_worse_version_needs_force(client, tmp_path, preset):
    dataset = client.upload(write_csv(tmp_path / "shop.csv", shop_columns()))
    good, poor = (trained_on(dataset, each) for each in (bundles.demand_bundle(), half_blind_bundle()))
    publish(tmp_path, "m", good, good, poor)
    client.set_preset("m", "p", **preset)
    assert "rows that neither learnt from" in client.promote("m", 2).notes[0]
    with pytest.raises(Conflict, match=r"from 2 to 3 would give worse answers: on [\d,]+ rows .* goes from"):
        client.promote("m", 3)
    assert client.promote("m", 3, force=True).version == 3


def test_a_version_from_a_truncated_file_is_judged_on_the_old_ones_rows(client, tmp_path):
    versions = []
    for name, columns in {"whole": shop_columns(), "cut": shop_columns(100, seed=1)}.items():
        dataset = client.upload(write_csv(tmp_path / f"{name}.csv", columns))
        bundle = (
            bundles.demand_bundle() if name == "whole" else bundles.train(bundles.table_of(columns), DEMAND)
        )
        versions.append(trained_on(dataset, bundle))
    publish(tmp_path, "m", *versions)
    client.set_preset("m", "p", weights={"under": 2})
    with pytest.raises(Conflict, match="on 2,000 rows that neither learnt from, the skill"):
        client.promote("m", 2)
    assert [each.front.rows for each in client.compare("m@1", "m@2").versions] == [2000, 2000]


@cache
def half_blind_bundle():
    """It has the good one's inputs, but learnt from rows in which the prices were shuffled."""
    columns = shop_columns()
    columns["price"] = np.random.default_rng(0).permutation(columns["price"])
    return bundles.train(bundles.table_of(columns), DEMAND, steps=200)


def test_a_version_that_learnt_from_shuffled_labels_needs_force(client, tmp_path):
    columns = shop_columns()
    columns["demand"] = np.random.default_rng(0).permutation(columns["demand"])
    publish(
        tmp_path, "m", bundles.demand_bundle(), bundles.train(bundles.table_of(columns), DEMAND, steps=50)
    )
    with pytest.raises(Conflict, match="predicts 'demand' no better than a constant"):
        client.promote("m", 2)


def test_a_promotion_says_when_there_are_no_rows_to_compare_on(client, tmp_path):
    publish(tmp_path, "m", bundles.demand_bundle(), bundles.demand_bundle())
    client.set_preset("m", "p", goal=COVERED)
    assert "not compared: some of their training data is gone" in client.promote("m", 2).notes[0]
