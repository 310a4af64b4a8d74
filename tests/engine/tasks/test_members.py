"""Cross-fitting, time splits and text, each on rows that the model has never seen."""

import numpy as np
import pytest
import torch

from tests.support.bundles import job, shop, shop_columns, table_of, train
from tests.support.runs import fit, supervised
from yoto_engine.inference.predictor import Predictor
from yoto_engine.jobs.validate import split_job
from yoto_engine.tasks.supervised.findings import findings
from yoto_engine.training.validation import Validation
from yoto_spec.model.goals import Goal, resolve

SMALL = {"hidden": [16]}
BY_DAY = {"kind": "time", "column": "day"}


@pytest.mark.parametrize(
    ("settings", "members", "test_rows"),
    [
        ({}, 5, 2000),
        ({"split": {"kind": "random"}}, 5, 2000),
        ({"split": {"test": 0.25}}, 5, 500),
        ({"split": {"folds": 3}}, 3, 2000),
        ({"split": {"validation": 0.1}}, 1, 300),
        ({"prune": {"share": 0.5}}, 1, 300),
        ({"optimizer": {"kind": "muon"}}, 5, 2000),
        ({"optimizer": {"kind": "momentum"}}, 1, 300),
        ({"edition": 1}, 1, 300),
    ],
)
def test_which_jobs_are_cross_fitted(settings, members, test_rows):
    parts = split_job(job(supervised("demand", "squared_error"), **settings), shop(), {})
    assert (parts.training.members, len(parts.test)) == (members, test_rows)
    if test_rows < 2000:
        assert not set(parts.test.index) & {*parts.training.index, *parts.validation.index}


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_no_row_trains_stops_or_calibrates_the_member_that_it_measures(optimizer):
    """Whatever the targets of one fold are, its member comes out the same."""
    columns, task = (
        shop_columns(400),
        supervised("demand", "quantile") | {"inputs": ["price"], "hidden": [16, 16]},
    )
    settings = {"steps": 60, "weights": {"error": 0.5}, "optimizer": {"kind": optimizer}}
    first = fit(table_of(columns), task, **settings)
    fold = first.parts.training.fold
    columns["demand"][fold == 0] = np.random.default_rng(0).permutation(columns["demand"][fold == 0])
    second = fit(table_of(columns), task, keep="last", **settings)
    same_stop = fit(table_of(shop_columns(400)), task, keep="last", **settings)
    ours, theirs = (run.task.trunk.layers[0].layer.weight.chunk(5) for run in (same_stop, second))
    torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=1e-4)
    assert not torch.allclose(ours[1], theirs[1], atol=1e-3)

    def judged(shift):
        examples = first.task.examples(first.parts.validation)
        examples.truths[0].target.value[examples.member == 0] += shift
        _, by_member = Validation(first.task, examples, 1000).losses_by_member()
        first.task.calibrate([examples])
        return torch.stack(by_member).flatten(1), first.task.heads[0].member_calibration.clone()

    for plain, shifted in zip(judged(0), judged(5), strict=True):
        torch.testing.assert_close(plain[0], shifted[0])
        assert not torch.allclose(plain[1], shifted[1])


def test_a_step_at_which_one_member_has_blown_up_is_not_its_best():
    task = fit(shop(), supervised("churn", "cross_entropy") | SMALL, steps=20).task
    rows = split_job(job(supervised("churn", "cross_entropy")), shop(), {}).validation
    validation = Validation(task, task.examples(rows), 1000)
    _, before = validation.losses_by_member()
    task.trunk.layers[-1].layer.bias.detach().chunk(5)[3][0] += 10
    _, after = validation.losses_by_member()
    assert validation.overall(after[3]) > 2 * validation.overall(before[3])


def test_quantiles_from_300_rows_cover_their_level_on_new_rows():
    new, coverages = table_of(shop_columns(4000, seed=99)), []
    task = supervised("demand", "quantile") | {"inputs": ["price", "stock", "region"], "hidden": [32]}
    for seed in range(6):
        trained = fit(table_of(shop_columns(300, seed)), task, steps=100, seed=seed)
        quantiles = [trained.predict(new, error=level)["demand"] for level in (0.05, 0.9, 0.95)]
        coverages.append((new.numbers("demand") <= quantiles).mean(1))
    assert np.mean(coverages, axis=0) == pytest.approx([0.05, 0.9, 0.95], abs=0.015)


def test_a_goal_holds_for_new_customers_when_each_has_several_rows():
    def customers(count, seed):
        random = np.random.default_rng(seed)
        traits, customer = random.normal(size=(4, count)), np.repeat(np.arange(count), 6)
        left = traits[0] + random.logistic(size=count) > 1
        columns = {
            f"trait {n}": each[customer] + random.normal(0, 0.01, 6 * count) for n, each in enumerate(traits)
        }
        return table_of(
            columns | {"customer_id": customer + 10**5 * seed, "left": left[customer].astype(int)}
        )

    errors = {
        kind: {"kind": kind, "column": "left", "positive": 1} for kind in ("false_negative", "false_positive")
    }
    task, split = (
        {"kind": "supervised", "objectives": errors} | SMALL,
        {"kind": "group", "column": "customer_id"},
    )
    trained, new = fit(customers(600, 0), task, steps=100, split=split), customers(2000, 1)
    weights = resolve(
        Goal(maximize="precision", subject_to={"recall": {"min": 0.8}}), trained.front()
    ).weights
    assert 0.8 <= trained.predict(new, **weights)["left"][new.numbers("left") == 1].mean() < 0.92
    assert "split is by its groups: customer_id" in trained.task.notes()[0]


@pytest.mark.soak
@pytest.mark.parametrize("rows", [300, 1500])
def test_goals_on_cross_fitted_fronts_hold_as_often_as_they_say(rows):
    errors = {
        kind: {"kind": kind, "column": "churn", "positive": "yes"}
        for kind in ("false_negative", "false_positive")
    }
    task = {"kind": "supervised", "objectives": errors, "ignore": ["demand"]}
    new, held = table_of(shop_columns(30_000, seed=999)), []
    actual = new.labels("churn")[0] == 1
    for seed in range(20):
        trained = fit(table_of(shop_columns(rows, seed)), task, seed=seed)
        weights = resolve(
            Goal(maximize="precision", subject_to={"recall": {"min": 0.8}}), trained.front()
        ).weights
        held.append(trained.predict(new, **weights)["churn"][actual].mean() >= 0.8)
    assert np.mean(held) >= 0.9


def monthly_sales(months):
    month = np.arange(months)
    noise = np.random.default_rng(0).normal(0, 0.01, months)
    sales = 100 * np.exp(0.01 * month + 0.2 * (month % 12 == 11) + noise)
    return {"day": (np.datetime64("2000-01") + month).astype("datetime64[D]"), "sales": sales}


def test_a_time_split_measures_on_rolling_origins_and_serves_a_model_of_all_rows():
    parts = split_job(
        job(supervised("sales", "squared_error"), split=BY_DAY), table_of(monthly_sales(120)), {}
    )
    learners = parts.training.learners()
    assert learners[:, -1].all()
    for member in range(4):
        measuring = parts.test.index[parts.test.member == member]
        assert np.flatnonzero(learners[:, member]).tolist() == [*range(measuring.min())]
    assert parts.test.index.tolist() == [*range(90, 120)]


def test_a_forecast_follows_trend_and_season():
    sales = monthly_sales(144)
    past = table_of({name: values[:120] for name, values in sales.items()})
    bundle = train(past, supervised("sales", "quantile") | SMALL, steps=300, split=BY_DAY)
    future = Predictor(bundle).predict({"day": sales["day"][120:]}, {"error": 0.5})["sales"]
    assert np.abs(future / sales["sales"][120:] - 1).mean() < 0.04
    assert bundle.manifest.runtime == "onnx"
    assert "before" in bundle.manifest.front.method
    assert [(each.kind, each.columns) for each in bundle.manifest.findings.concerns] == [("shift", ["sales"])]


def test_a_count_gets_no_negative_forecast_at_any_default_level():
    random = np.random.default_rng(0)
    rate = random.random(600) * 2
    task = supervised("sold", "under", over={"kind": "over", "column": "sold"}) | SMALL
    trained = fit(table_of({"rate": rate, "sold": random.poisson(rate)}), task, steps=80)
    assert trained.predict(error=0.001)["sold"].min() == 0
    assert trained.on_test_rows({"error": 1000})["coverage"] > 0.995


def test_text_is_an_input_and_an_identifier_is_not():
    random = np.random.default_rng(0)
    happy, words = random.integers(2, size=600), [f"word{n}" for n in range(50)]
    reviews = [
        " ".join(
            [*random.choice(words, 4), "not good" if not each else "good", *random.choice(words, 4), "not"]
        )
        for each in happy
    ]
    table = table_of({"ticket": [f"T-{n}x" for n in range(600)], "review": reviews, "happy": happy})
    bundle = train(table, supervised("happy", "cross_entropy") | SMALL, steps=100)
    texts = ["word1 word7 GOOD word3 not", "word1 word7 Not good word3 not", None]
    assert Predictor(bundle).predict({"review": texts})["happy"][:2].tolist() == [1, 0]
    assert bundle.manifest.runtime == "onnx"
    assert list(bundle.manifest.findings.importance) == ["review"]


def findings_of(columns):
    trained = fit(table_of(columns), supervised("churn", "cross_entropy", ("demand",)) | SMALL, steps=100)
    return findings(
        trained.task, trained.parts.test, trained.task.examples(trained.parts.test), trained.front()
    )


def test_findings_rank_the_inputs_and_raise_no_false_concern():
    found = findings_of(shop_columns())
    assert next(iter(found.importance)) == "price"
    assert abs(found.importance["stock"]) < 0.02 < found.skill["churn"].interval[0]
    assert not found.concerns


def test_findings_name_a_leak_and_a_model_that_is_no_better_than_a_constant():
    columns, random = shop_columns(), np.random.default_rng(0)
    reason = np.where(columns["churn"] == "yes", random.choice(["price", "service"], 2000), "")
    (leak,) = findings_of(columns | {"reason": reason}).concerns
    assert (leak.kind, leak.columns) == ("leak", ["reason", "churn"])
    (useless,) = findings_of(columns | {"churn": random.permutation(columns["churn"])}).concerns
    assert (useless.kind, useless.columns) == ("constant", ["churn"])
