"""Objectives beyond the plain losses: focal, costs in money, fairness, and the metrics."""

from typing import Literal

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support.bundles import job, shop, shop_columns, table_of
from tests.support.runs import fit, supervised
from yoto_engine.jobs.validate import check_job
from yoto_engine.tasks.supervised.objectives import build_objective
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job import objectives
from yoto_spec.model.goals import Goal, resolve

SMALL = {"inputs": ["price", "stock", "region"], "hidden": [16]}
HELD_OUT = {"split": {"test": 0.4}}


def costs(column, missed=None, alarm=None, **more):
    return {
        "kind": "supervised",
        "objectives": {
            "missed": {"kind": "false_negative", "column": column, "positive": True, "cost": missed},
            "alarm": {"kind": "false_positive", "column": column, "positive": True, "cost": alarm},
            **more,
        },
    }


@pytest.mark.parametrize("kind", objectives.KINDS)
def test_every_kind_has_a_loss(kind):
    config = objectives.KINDS[kind].model_construct(kind=kind)
    assert build_objective(config).config is config


def test_a_kind_without_a_loss_raises():
    class Hinge(objectives.OnClasses):
        kind: Literal["hinge"]

    with pytest.raises(InvalidInput, match="no loss is registered for the kind 'hinge'"):
        build_objective(Hinge(kind="hinge", column="y"))


def test_the_focal_loss_is_its_formula_and_its_probabilities_are_calibrated():
    loss = build_objective(objectives.Focal(kind="focal", column="y")).loss(torch.tensor([0.9, 0.2]).log())
    assert loss.tolist() == pytest.approx([-(0.1**2) * np.log(0.9), -(0.8**2) * np.log(0.2)], rel=1e-4)
    found = fit(shop(), supervised("churn", "focal") | SMALL, steps=100).on_test_rows()
    assert found["error"] < found["log_loss"] / 2
    assert found["accuracy"] > 0.76
    assert found["calibration_error"] < 0.04


def test_a_new_objective_is_a_partner_without_being_listed_as_one():
    gap = {"kind": "parity_gap", "column": "churn", "group": "segment"}
    assert "gap" in check_job(job(supervised("churn", "focal", gap=gap)), shop().profile, {}, Limits()).terms


def test_the_metrics_agree_with_scikit_learn():
    trained = fit(shop(), supervised("churn", "cross_entropy") | SMALL, steps=60, **HELD_OUT)
    actual, probability = trained.parts.test.labels("churn")[0], trained.predict()["churn_probability"][:, 1]
    found, bins = trained.on_test_rows(), (probability * 10).astype(int)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(actual, probability), abs=1e-3)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(actual, probability), rel=1e-4)
    assert found["skill"] == pytest.approx(metrics.d2_log_loss_score(actual, probability), abs=2e-3)
    error = np.abs(np.bincount(bins, probability - actual)).sum() / len(actual)
    assert found["calibration_error"] == pytest.approx(error, rel=1e-3)

    trained = fit(shop(), supervised("demand", "quantile") | SMALL, steps=60, **HELD_OUT)
    actual, predicted = trained.parts.test.numbers("demand"), trained.predict(error=0.9)["demand"]
    found = trained.on_test_rows({"error": 0.9})
    assert found["pinball"] == pytest.approx(
        metrics.mean_pinball_loss(actual, predicted, alpha=0.9), rel=1e-4
    )
    assert found["skill"] == pytest.approx(metrics.d2_pinball_score(actual, predicted, alpha=0.9), abs=0.02)


def test_the_least_cost_lies_at_the_ratio_of_the_costs():
    table = table_of(shop_columns(20_000))  # the cost is flat near its least, so few rows would misplace it
    trained = fit(table, costs("churn", missed=500, alarm=100) | SMALL, steps=100, **HELD_OUT)
    best = resolve(Goal(minimize="cost"), trained.front())
    assert 2.5 < best.weights["missed"] < 10
    flagged, actual = trained.predict(**best.weights)["churn"], trained.parts.test.labels("churn")[0]
    paid = 500 * np.mean(flagged < actual) + 100 * np.mean(flagged > actual)
    assert best.metrics["cost"].value == pytest.approx(paid, rel=1e-4)


def test_the_default_range_holds_the_ratio_of_the_costs():
    space = check_job(job(costs("churn", missed=5000, alarm=2)), shop().profile, {}, Limits())
    assert space.resolve({"missed": 5000, "alarm": 2}) == {"missed": 2500, "alarm": 1}


def test_a_cost_column_among_the_inputs_gives_each_row_its_own_threshold():
    trained = fit(shop(), costs("churn", missed="stock", alarm=10) | SMALL, steps=100, **HELD_OUT)
    stock, actual = trained.parts.test.numbers("stock"), trained.parts.test.labels("churn")[0]
    weight = trained.parts.training.numbers("stock").mean() / 10
    outputs = trained.predict(missed=weight)
    flagged, probability = outputs["churn"], outputs["churn_probability"][:, 1]
    assert np.mean(flagged == (probability * stock > (1 - probability) * 10)) > 0.995
    paid = np.mean(stock * (flagged < actual) + 10 * (flagged > actual))
    assert trained.on_test_rows({"missed": weight})["cost"] == pytest.approx(paid, rel=1e-4)


@pytest.fixture(scope="module")
def applicants():
    """Two columns of groups, both of which the inputs hint at, and one group of five people."""
    rows = 30_000  # a gap in recall needs some hundreds of positive test rows in each group
    random = np.random.default_rng(0)
    sex, area, skill = random.integers(2, size=rows), random.integers(2, size=rows), random.normal(size=rows)
    return table_of(
        {
            "sex": np.array(["f", "m"])[sex],
            "area": np.where(np.arange(rows) < 5, "isle", np.array(["north", "south"])[area]),
            "skill": skill,
            "hobby": sex + random.normal(0, 0.3, rows),
            "postcode": area + random.normal(0, 0.3, rows),
            "hired": skill + sex + area / 2 + random.logistic(size=rows) / 2 > 1.25,
        }
    )


def test_a_gap_over_several_columns_closes_and_leaves_the_probability_alone(applicants):
    gap = {"kind": "opportunity_gap", "column": "hired", "group": ["sex", "area"]}
    trained = fit(applicants, supervised("hired", "cross_entropy", gap=gap) | {"hidden": [32]}, steps=200)
    free, fair = (trained.on_test_rows({"gap": weight}) for weight in (0.01, 1))
    recalls = [fair[f"recall[sex+area:{sex}+{area}]"] for sex in "fm" for area in ("north", "south")]
    assert fair["opportunity_gap"] == pytest.approx(np.ptp(recalls))
    assert fair["opportunity_gap"] < free["opportunity_gap"] / 2
    assert fair["positive_rate"] > 0.7 * free["positive_rate"]
    assert fair["parity_ratio"] > free["parity_ratio"]
    assert fair["calibration_error"] == free["calibration_error"] < 0.03
    assert "isle" in trained.task.notes()[0]


@pytest.mark.soak
def test_a_goal_across_costs_and_two_gaps_does_not_flag_everyone(applicants):
    gaps = {name: {"kind": "parity_gap", "column": "hired", "group": name} for name in ("sex", "area")}
    trained = fit(applicants, costs("hired", **gaps) | {"hidden": [32]})
    limits = {"recall": {"min": 0.6}, "parity_gap.sex": {"max": 0.15}, "parity_gap.area": {"max": 0.15}}
    found = resolve(Goal(maximize="precision", subject_to=limits), trained.front())
    assert found.metrics["positive_rate"].value < 0.4
    assert found.metrics["recall"].value < 0.7
    assert not found.notes


def test_a_ranged_l2_needs_no_settings():
    columns = shop_columns(100)
    task = supervised("demand", "squared_error", l2={"kind": "l2"}) | {"hidden": [16]}
    trained = fit(table_of(columns), task | {"inputs": ["price"]}, split={"folds": 1})
    validations = [report for report in trained.reports if report.type == "validation"]
    assert validations[-1].step == trained.reports[0].steps
    assert trained.validation_loss == validations[-1].loss
