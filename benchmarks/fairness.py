"""Accuracy at a parity gap on Adult: one default run beside Fairlearn's reduction on boosted trees.

Both learn from adult.csv without the column `sex`, and are scored on adult.test. Each gives a set of points,
and its accuracy at a gap is read off the line through them in the same way.
"""

import time
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import read, train
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import COLUMNS, Array
from yoto_engine.inference.predictor import Predictor
from yoto_spec.model.goals import Goal, Limit, resolve
from yoto_spec.model.manifest import Port

TARGET = "income-per-year"
TASK = {
    "kind": "supervised",
    "ignore": ["fnlwgt"],
    "objectives": {
        "error": {"kind": "cross_entropy", "column": TARGET},
        "parity": {"kind": "parity_gap", "column": TARGET, "group": "sex"},
    },
}
GAPS = (0.02, 0.05, 0.10, 1.0)
BOUNDS = (0.005, 0.015, 0.035, 0.07, 0.1)
GOAL = Goal(maximize="accuracy", subject_to={"parity_gap": Limit(max=0.05)})


def adult(folder: Path) -> tuple[Table, Table]:
    training = read(folder / "adult.csv")
    return training, read(folder / "adult.test", columns=[column.name for column in training.profile.columns])


class Outcome(NamedTuple):
    gap: float
    #: Each row's chance of a right decision.
    right: Array


def outcome(table: Table, positive: Array) -> Outcome:
    """`positive` is each row's chance of a positive decision."""
    (rich, _), (sex, _) = table.labels(TARGET), table.labels("sex")
    gap = abs(positive[sex == 0].mean() - positive[sex == 1].mean())
    return Outcome(float(gap), np.where(rich == 1, positive, 1 - positive))


def right_at_gaps(points: list[Outcome]) -> Array:
    """`[gaps, rows]`, interpolated between the most accurate points up to each gap."""
    ordered = sorted(points, key=lambda point: point.gap)
    best = list(accumulate((point.right for point in ordered), partial(max, key=np.mean)))
    gaps = [point.gap for point in ordered]
    shares = [np.interp(GAPS, gaps, is_own, left=np.nan) for is_own in np.eye(len(gaps))]
    return np.transpose(shares) @ best


def ours(training: Table, test: Table, seed: int) -> tuple[Array, float, Outcome, list[Port]]:
    started = time.process_time()
    predictor = Predictor(train(training, TASK, seed=seed))
    seconds = time.process_time() - started
    front, ports = predictor.manifest.front, predictor.manifest.operations["predict"].inputs
    inputs = test.cells([port.name for port in ports], np.arange(test.rows))

    def at(weights: dict[str, float]) -> Outcome:
        return outcome(test, np.array(predictor.predict(inputs, weights)[TARGET]) == ">50K")

    curve = right_at_gaps([at(point.weights) for point in front.points])
    return curve, seconds, at(resolve(GOAL, front).weights), ports


def fairlearn(training: Table, test: Table, ports: list[Port]) -> tuple[Array, float]:
    x, test_x = (Rows.all(table).inputs(ports)[COLUMNS] for table in (training, test))
    (y, _), (sex, _) = training.labels(TARGET), training.labels("sex")
    trees = HistGradientBoostingClassifier(
        categorical_features=[port.type == "category" for port in ports], random_state=0
    )
    points = [outcome(test, trees.fit(x, y).predict(test_x))]
    started = time.process_time()
    for bound in BOUNDS:
        reduction = ExponentiatedGradient(trees, DemographicParity(difference_bound=bound))
        reduction.fit(x, y, sensitive_features=sex)
        # It decides at random among its classifiers; this is the expected outcome.
        mixture = sum(
            share * reduction.predictors_[index].predict(test_x)
            for index, share in reduction.weights_.items()
            if share
        )
        points.append(outcome(test, mixture))
    return right_at_gaps(points), time.process_time() - started


if __name__ == "__main__":
    options = arguments(__doc__, seeds=5)
    tables = adult(options.data / "tables")
    curves, times, goals, inputs = zip(*(ours(*tables, seed) for seed in range(options.seeds)), strict=True)
    held = sum(gap <= 0.05 for gap, _ in goals)
    print(f"The goal of a gap of at most 0.05 holds for {held} of {len(goals)} seeds,", end=" ")
    print(f"with a median accuracy of {np.median([goal.right.mean() for goal in goals]):.4f}.")
    their_curve, their_time = fairlearn(*tables, inputs[0])
    curve = np.mean(curves, axis=0)
    error = (curve - their_curve).std(axis=1) / curve.shape[1] ** 0.5
    print_table(
        ["", "CPU seconds", "gap 0.02", "0.05", "0.10", "unconstrained"],
        [
            ["yoto, one run (mean of the seeds)", float(np.mean(times)), *curve.mean(axis=1).tolist()],
            ["Fairlearn, five bounds", their_time, *their_curve.mean(axis=1).tolist()],
            ["standard error of the difference, paired by row", "", *error.tolist()],
        ],
    )
