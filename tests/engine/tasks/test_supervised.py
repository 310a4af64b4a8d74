"""Each objective against an answer that is known in closed form."""

from datetime import date, timedelta

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm

from tests.support.bundles import CHURN, digits, shop, shop_columns, table_of
from tests.support.runs import fit, supervised
from yoto_engine.tasks.supervised.knots import calendar
from yoto_spec.errors import InvalidInput

INPUTS = {"inputs": ["price", "stock", "region"], "hidden": [32, 32]}


@pytest.fixture(scope="module")
def large():
    return table_of(shop_columns(12_000))


def true_mean(rows):
    regions, labels = rows.labels("region")
    return 50 - 3 * rows.numbers("price") + 10 * (regions == labels.index("north"))


def test_under_and_over_give_the_quantile_of_their_ratio(large):
    trained = fit(
        large, supervised("demand", "under", over={"kind": "over", "column": "demand"}) | INPUTS, steps=300
    )
    for weight in (0.1, 1, 10):
        truth = true_mean(trained.parts.test) + 5 * norm.ppf(weight / (weight + 1))
        assert np.abs(trained.predict(error=weight)["demand"] - truth).mean() < 0.6


def test_quantiles_cover_their_level_never_cross_and_respect_a_bound(large):
    task = supervised("demand", "quantile") | INPUTS
    task["objectives"]["error"]["lower_bound"] = 20
    trained, levels = fit(large, task, steps=300), np.linspace(0.01, 0.99, 15)
    curves = np.array([trained.predict(error=level)["demand"] for level in levels])
    assert (np.diff(curves, axis=0) >= 0).all()
    assert curves.min() == 20
    coverage = (trained.parts.test.numbers("demand") <= curves).mean(1)
    assert coverage == pytest.approx(levels, abs=0.04)


def test_costs_move_the_decision_to_the_bayes_threshold_and_leave_the_probability_alone(large):
    costs = {
        kind: {"kind": kind, "column": "churn", "positive": "yes"}
        for kind in ("false_negative", "false_positive")
    }
    trained = fit(large, {"kind": "supervised", "objectives": costs} | INPUTS, steps=300)
    truth = expit(trained.parts.test.numbers("price") - 6.5)
    for weight in (0.25, 1, 10):
        outputs = trained.predict(false_negative=weight)
        probability = outputs["churn_probability"][:, 1]
        assert np.abs(probability - truth).mean() < 0.035
        assert (outputs["churn"] == (probability * weight > 1 - probability)).all()


@pytest.mark.parametrize("kind", ["parity_gap", "odds_gap"])
def test_a_gap_closes_across_three_groups_without_the_group_as_an_input(kind):
    random = np.random.default_rng(0)
    group, skill = random.integers(0, 3, 8000), random.normal(size=8000)
    hired = skill + group + random.logistic(size=8000) / 2 > 1
    table = table_of(
        {"group": group, "skill": skill, "postcode": group + random.normal(0, 0.3, 8000), "hired": hired}
    )
    task = supervised("hired", "cross_entropy", gap={"kind": kind, "column": "hired", "group": "group"})
    trained = fit(table, task | {"hidden": [32, 32]}, steps=300, weights={"gap": {"low": 0.01, "high": 2}})
    assert [port.name for port in trained.task.operations["predict"].inputs] == ["skill", "postcode"]
    free, fair = (trained.on_test_rows({"gap": weight}) for weight in (0.01, 2))
    assert fair[kind] < min(0.13, free[kind] / 2)
    assert free["accuracy"] > fair["accuracy"] > 0.62


def test_the_parity_metric_is_the_gap_in_the_decisions():
    trained = fit(shop(), CHURN | {"hidden": [8]}, steps=30, split={"test": 0.2})
    flagged, segments = trained.predict()["churn"], trained.parts.test.labels("segment")[0]
    expected = abs(flagged[segments == 0].mean() - flagged[segments == 1].mean())
    assert trained.on_test_rows()["parity_gap"] == pytest.approx(expected)


@pytest.mark.parametrize("sampling", ["range", "one_hot"])
def test_numbers_and_classes_together_with_half_of_each_blank(sampling):
    columns = shop_columns(6000)
    columns["demand"] = [value if row % 2 else "" for row, value in enumerate(columns["demand"])]
    columns["churn"] = ["" if row % 2 else value for row, value in enumerate(columns["churn"])]
    task = supervised("demand", "squared_error", left={"kind": "cross_entropy", "column": "churn"}) | INPUTS
    weights = {"left": {"low": 0.1, "high": 10}} if sampling == "range" else {}
    trained = fit(table_of(columns), task, steps=300, sampling=sampling, weights=weights)
    first, second = ({}, {}) if weights else ({"error": 1, "left": 0}, {"error": 0, "left": 1})
    assert trained.on_test_rows(first)["demand.rmse"] < 5.5
    assert trained.on_test_rows(second)["churn.accuracy"] > 0.76
    assert np.abs(trained.predict(**second)["demand"] - true_mean(trained.parts.test)).mean() < 1.5


def test_one_wild_target_does_not_move_the_median():
    x = np.random.default_rng(0).normal(size=900)
    y = 100 + 10 * x + np.random.default_rng(1).normal(size=900)
    y[::300] = 1e9
    trained = fit(table_of({"x": x, "y": y}), supervised("y", "quantile") | {"hidden": [32]}, steps=300)
    assert np.median(np.abs(trained.predict()["y"] - 100 - 10 * trained.parts.test.numbers("x"))) < 0.8


def test_a_row_weight_counts_in_training_and_in_the_metrics():
    heavy = np.arange(4000) % 2
    columns = {"noise": np.random.default_rng(0).random(4000), "y": 10 * heavy, "w": 1 + 8 * heavy}
    trained = fit(
        table_of(columns), supervised("y", "squared_error") | {"row_weight": "w", "hidden": []}, steps=200
    )
    assert trained.predict()["y"].mean() == pytest.approx(9, abs=0.3)
    assert trained.on_test_rows()["rmse"] == pytest.approx(3, abs=0.3)
    columns["w"] = columns["w"] + columns["noise"]  # too many values for the profile to list
    columns["w"][7] = -1
    with pytest.raises(InvalidInput, match="'w' is -1 in data row 8"):
        fit(table_of(columns), supervised("y", "squared_error") | {"row_weight": "w"})


def test_a_date_tells_the_weekday_even_in_weeks_that_training_never_saw():
    days = np.datetime64("2021-01-01") + np.arange(1000)
    table = table_of(
        {"day": days, "sales": np.where(np.is_busday(days), 100, 30), "till": [f"#{n}x" for n in range(1000)]}
    )
    trained = fit(
        table,
        supervised("sales", "squared_error") | {"hidden": [32]},
        steps=200,
        split={"kind": "time", "column": "day"},
    )
    assert trained.on_test_rows()["rmse"] < 3
    assert trained.task.notes() == ["Left out of the inputs, as identifiers or empty: till."]


def test_the_calendar_agrees_with_pythons():
    days = range(-40_000, 60_000, 7 * 4 + 1)
    dates = [date(1970, 1, 1) + timedelta(day) for day in days]
    found = calendar(torch.tensor(days, dtype=torch.float64)[:, None] + 13 / 24)[:, 1:]
    assert found.tolist() == [[13, each.weekday(), each.day, each.month] for each in dates]


def test_large_numbers_keep_their_small_differences():
    steps = np.arange(1000) % 50
    table = table_of({"stamp": 1.7e12 + steps + 0.5, "total": 9e11 + 2 * steps})
    assert (
        fit(table, supervised("total", "squared_error") | {"hidden": [16]}, steps=200).on_test_rows()["rmse"]
        < 2
    )


def test_pictures_with_labels():
    assert fit(digits(), supervised("label", "cross_entropy"), steps=300).on_test_rows()["accuracy"] > 0.93
