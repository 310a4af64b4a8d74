"""Default table models beside scikit-learn's histogram gradient boosting, on the same test rows.

The trees also get the validation rows to train on.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import average_precision_score, mean_pinball_loss

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import job, read, table_of, train
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import COLUMNS
from yoto_engine.inference.predictor import Predictor
from yoto_engine.jobs.validate import split_job

# The file, its target, the objective, the columns to ignore, and how many splits to average over.
CASES = [
    ("bank.csv", "y", "cross_entropy", [], 5),
    ("titanic.csv", "Survived", "cross_entropy", [], 10),
    ("penguins.csv", "species", "cross_entropy", [], 10),
    ("housing.csv", "median_house_value", "squared_error", [], 3),
    ("ENB2012_data.csv", "Y1", "squared_error", ["Y2"], 5),
    ("ENB2012_data.csv", "Y2", "squared_error", ["Y1"], 5),
]
LEVELS = (0.05, 0.5, 0.95, 0.99)


class Contest:
    """One split of a table: our model trained on it, and the same rows ready for the trees."""

    def __init__(self, table: Table, target: str, kind: str, ignore: list[str], seed: int):
        task = {
            "kind": "supervised",
            "ignore": ignore,
            "objectives": {"loss": {"kind": kind, "column": target}},
        }
        self.predictor = Predictor(train(table, task, seed=seed))
        ports = self.predictor.manifest.operations["predict"]
        test = split_job(job(task, seed=seed), table, {}).test.index
        rest = np.setdiff1d(np.arange(table.rows), test)
        x, y = Rows.all(table).inputs(ports.inputs)[COLUMNS], Rows.all(table).read(ports.outputs[0])
        self.x, self.y, self.test_x, self.test_y = x[rest], y[rest], x[test], y[test]
        self.inputs = table.cells([port.name for port in ports.inputs], test)
        # The trees take at most 255 categories in a column; one with more stays a number for them.
        native = [port.type == "category" and len(port.labels or ()) <= 255 for port in ports.inputs]
        self.settings: dict[str, Any] = {"categorical_features": native, "random_state": seed}

    def classifier(self) -> Any:
        return HistGradientBoostingClassifier(**self.settings).fit(self.x, self.y)

    def regression(self, **settings: Any) -> Any:
        return (
            HistGradientBoostingRegressor(**self.settings, **settings)
            .fit(self.x, self.y)
            .predict(self.test_x)
        )


def fixed_weights(folder: Path, first_seed: int) -> Iterator[list[object]]:
    for name, target, kind, ignore, splits in CASES:
        table, scores = read(folder / name), []
        for seed in range(first_seed, first_seed + splits):
            contest = Contest(table, target, kind, ignore, seed)
            outputs, truth = contest.predictor.predict(contest.inputs), contest.test_y
            if kind == "cross_entropy":
                both = (
                    np.argmax(outputs[f"{target}_probability"], 1),
                    contest.classifier().predict(contest.test_x),
                )
                scores.append([np.mean(each == truth) for each in both])
            else:
                scores.append(
                    [np.mean((each - truth) ** 2) ** 0.5 for each in (outputs[target], contest.regression())]
                )
        ours, trees = np.mean(scores, axis=0).tolist()
        if kind == "cross_entropy":
            yield [f"{name} {target}", splits, "accuracy", ours, trees, f"{100 * (ours - trees):+.1f} points"]
        else:
            yield [f"{name} {target}", splits, "RMSE", ours, trees, f"{ours / trees - 1:+.1%}"]


def quantiles(folder: Path, first_seed: int, splits: int = 3) -> Iterator[list[object]]:
    table, target = read(folder / "housing.csv"), "median_house_value"
    contests = [Contest(table, target, "quantile", [], first_seed + split) for split in range(splits)]
    for level in LEVELS:
        scores = []
        for contest in contests:
            ours = np.asarray(contest.predictor.predict(contest.inputs, {"loss": level})[target])
            both = ours, contest.regression(loss="quantile", quantile=level)
            losses = [mean_pinball_loss(contest.test_y, each, alpha=level) for each in both]
            scores.append([*losses, np.mean(contest.test_y <= ours)])
        mine, trees, covered = np.mean(scores, axis=0).tolist()
        tail = covered / level if level <= 0.5 else (1 - covered) / (1 - level)
        yield [level, mine, trees, f"{mine / trees - 1:+.1%}", f"{tail:.2f}×"]


def payments(seed: int, rows: int = 500_000, merchants: int = 50_000) -> dict[str, Any]:
    """0.3% are fraud, by their amount, hour and distance, and by a few bad merchants."""
    random = np.random.default_rng(seed)
    merchant = random.permutation(merchants)[(merchants * random.random(rows) ** 2).astype(int)]
    amount, distance = random.lognormal(3, 1, rows).round(2), random.exponential(10, rows).round(1)
    hour, age = random.integers(0, 24, rows), random.integers(18, 90, rows)
    risk = 1.5 * np.log(amount) + 2 * (hour < 5) + 3 * (distance > 30) * (age > 60)
    risk += 3 * (random.random(merchants) < 0.02)[merchant] + random.logistic(size=rows)
    fraud = (risk > np.quantile(risk, 0.997)).astype(int)
    return {
        "merchant": merchant,
        "amount": amount,
        "distance": distance,
        "hour": hour,
        "age": age,
        "fraud": fraud,
    }


def rare_positives(first_seed: int, seeds: int = 3) -> Iterator[list[object]]:
    for kind in ("number", "category"):
        scores = []
        for seed in range(first_seed, first_seed + seeds):
            table = table_of(payments(seed), types={"merchant": kind})
            contest = Contest(table, "fraud", "cross_entropy", [], seed)
            mine = np.asarray(contest.predictor.predict(contest.inputs)["fraud_probability"])
            both = mine, contest.classifier().predict_proba(contest.test_x)
            scores.append([average_precision_score(contest.test_y, each[:, 1]) for each in both])
        ours, trees = np.mean(scores, axis=0).tolist()
        yield [kind, ours, trees, f"{ours / trees - 1:+.1%}"]


if __name__ == "__main__":
    options = arguments(__doc__, seed=0)
    print_table(
        ["data", "splits", "metric", "yoto", "trees", "difference"],
        fixed_weights(options.data / "tables", options.seed),
    )
    print_table(
        ["level", "pinball loss, one model", "four tree models", "difference", "tail's share"],
        quantiles(options.data / "tables", options.seed),
    )
    print_table(
        ["merchant read as", "average precision", "trees", "difference"], rare_positives(options.seed)
    )
