"""Drift scores, against the thresholds of the alert rules."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.bundles import churn_bundle, shop_columns
from tests.support.serving import Server
from yoto_engine.evaluation.baseline import distribution
from yoto_engine.inference.predictor import Predictor
from yoto_service.inference import drift

(RULES,) = yaml.safe_load((Path(__file__).parents[2] / "deploy/alerts.yml").read_text())["groups"]
THRESHOLDS = {
    rule["alert"]: float(rule["expr"].split()[-1]) for rule in RULES["rules"] if "Drift" in rule["alert"]
}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(churn_bundle())


def rows(number, seed, **changes):
    columns = shop_columns(number, seed)
    return {name: changes.get(name, np.asarray)(columns[name]) for name in ("price", "stock", "region")}


def alerts(predictor, calls, weights=None):
    """What is past its threshold after each call."""
    monitor = drift.DriftMonitor(predictor.manifest, predictor.manifest.baseline)
    for inputs in calls:
        call = predictor.prepare(inputs, weights or {})
        monitor.observe(call, *predictor.run([call]))
        scores = monitor.scores()
        yield {name for name, score in scores.inputs.items() if score > THRESHOLDS["YotoInputDrift"]} | {
            name for name, score in scores.decisions.items() if abs(score) > THRESHOLDS["YotoDecisionDrift"]
        }


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"price": lambda dollars: dollars * 100}, {"price", "churn"}),
        ({"stock": lambda values: np.full(len(values), np.nan)}, {"stock"}),
        ({"region": lambda values: np.where(values == "north", "N", values)}, {"region"}),
    ],
)
def test_a_change_is_seen_within_a_thousand_rows_of_a_long_history(predictor, change, expected):
    history = [rows(1000, seed) for seed in range(1, 21)]
    seen = list(alerts(predictor, history + [rows(100, seed, **change) for seed in range(21, 31)]))
    assert (seen[19], seen[-1]) == (set(), expected)


def test_a_busy_model_counts_its_newest_rows(predictor, monkeypatch):
    monkeypatch.setattr(drift, "_SHARE_OF_TIME", 1e-9)
    monitor = drift.DriftMonitor(predictor.manifest, predictor.manifest.baseline)
    changed = [rows(100, seed, price=lambda dollars: dollars * 100) for seed in range(10)]
    for inputs in [rows(50_000, 11), *(rows(500, seed) for seed in range(12, 20)), *changed]:
        call = predictor.prepare(inputs)
        monitor.observe(call, *predictor.run([call]))
        assert monitor._waiting_rows <= 1000
    assert monitor.scores().inputs["price"] > THRESHOLDS["YotoInputDrift"]


def test_at_most_one_of_a_hundred_runs_without_drift_raises_an_alert(predictor):
    def run(seed):
        weights = {"parity": 10 ** np.random.default_rng(seed).uniform(-2, 0)}
        return any(alerts(predictor, [rows(250, 1000 + 8 * seed + call) for call in range(8)], weights))

    assert sum(map(run, range(100))) <= 1


def test_a_change_of_unit_shows_in_an_input_that_is_mostly_zero():
    def amounts(seed, number):
        random = np.random.default_rng(seed)
        return np.where(random.random(number) < 0.9, 0, random.uniform(100, 1000, number))

    def score(values):
        counts = drift._InputCounts({"gain": distribution(amounts(0, 5000))})
        counts.add(values[:, None], 1)
        return counts.scores(len(values))["gain"]

    assert score(amounts(1, 500)) == 0
    assert score(100 * amounts(1, 500)) > THRESHOLDS["YotoInputDrift"]


def test_a_server_shows_drift_in_its_replies_and_metrics(tmp_path):
    with Server(tmp_path, {"m": churn_bundle()}) as server:
        reply = server.client.predict("m", rows(1000, 1, price=lambda dollars: dollars * 100))
        assert reply.outside["price"] == 1000
        families = text_string_to_metric_families(server.http.get("/metrics").text)
    scores = {
        sample.labels.get("input") or sample.labels["output"]: sample.value
        for family in families
        for sample in family.samples
        if family.name.endswith("_drift")
    }
    assert (scores["stock"], scores["region"]) == (0, 0)
    assert scores["price"] > THRESHOLDS["YotoInputDrift"]
    assert scores["churn"] > THRESHOLDS["YotoDecisionDrift"]
