"""Default table models beside CatBoost, LightGBM and RealMLP with their defaults, on the same rows."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, mean_pinball_loss
from sklearn.pipeline import make_pipeline

from benchmarks.reporting import command_line, print_table
from benchmarks.table_cases import PEERS, TUNING, UNSEEN, Case, cached, peer, table_from, with_categories
from tests.support.bundles import table_of, train
from tests.support.runs import supervised
from yoto_engine.inference.predictor import Predictor
from yoto_engine.training.heap import keep_freed_memory

LEVELS = (0.05, 0.5, 0.95, 0.99)
PARTS = ("tuning", "unseen", "quantiles", "text", "rare")


def predict(predictor: Predictor, frame: pd.DataFrame, **weights: float) -> dict[str, Any]:
    return predictor.predict(frame.astype(object).where(frame.notna(), None).to_dict("list"), weights)


def ours(case: Case, folder: Path, seed: int) -> tuple[float, float]:
    """The test loss, and the CPU seconds of the whole job."""
    training, test = case.split(folder, seed)
    table, kind = table_from(training), "cross_entropy" if case.has_classes else "squared_error"
    started = time.process_time()
    bundle = train(table, supervised(case.target, kind), seed=seed)
    seconds = time.process_time() - started
    port = bundle.manifest.operations["predict"].outputs[-1]
    return case.loss(test, predict(Predictor(bundle), test)[port.name], port.labels), seconds


def fixed_weights(cases: list[Case], folder: Path, splits: int, cache: Path | None) -> Iterator[list[object]]:
    for case in cases:
        results = [np.mean([ours(case, folder, seed) for seed in range(splits)], axis=0)]
        for tool in PEERS:
            runs = (
                cached(cache, f"{tool} {case.name} {seed}", partial(peer, tool, case, folder, seed))
                for seed in range(splits)
            )
            results.append(np.mean(list(runs), axis=0))
        losses, seconds = np.transpose(results).tolist()
        metric = "log loss" if case.has_classes else "RMSE"
        yield [
            case.name,
            metric,
            *losses,
            f"{losses[0] / losses[1] - 1:+.1%}",
            *(f"{s:.1f}" for s in seconds),
        ]


def quantiles(folder: Path, splits: int) -> Iterator[list[object]]:
    case, scores = next(case for case in TUNING if case.name == "housing"), []
    for seed in range(splits):
        training, test = case.split(folder, seed)
        predictor = Predictor(train(table_from(training), supervised(case.target, "quantile"), seed=seed))
        x, test_x = with_categories(training.drop(columns=case.target), test.drop(columns=case.target))
        for level in LEVELS:
            trees = LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbose=-1)
            own = predict(predictor, test, error=level)[case.target]
            both = own, trees.fit(x, training[case.target]).predict(test_x)
            losses = [mean_pinball_loss(test[case.target], each, alpha=level) for each in both]
            scores.append([*losses, np.mean(test[case.target] <= own)])
    means = np.reshape(scores, (splits, len(LEVELS), -1)).mean(0).tolist()
    for level, (own_loss, their_loss, coverage) in zip(LEVELS, means, strict=True):
        yield [level, own_loss, their_loss, f"{own_loss / their_loss - 1:+.1%}", f"{coverage:.1%}"]


def text(folder: Path, splits: int) -> Iterator[list[object]]:
    case = Case("tweets", "tables/tweets.csv.xz", "airline_sentiment", without=("negativereason",))
    for seed in range(splits):
        training, test = case.split(folder, seed)
        predictor = Predictor(
            train(table_from(training), supervised(case.target, "cross_entropy"), seed=seed)
        )
        linear = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10, max_iter=1000))
        both = (
            predict(predictor, test)[case.target],
            linear.fit(training.text, training[case.target]).predict(test.text),
        )
        yield [seed, *(f"{np.mean(each == test[case.target]):.1%}" for each in both)]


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


def rare_positives(splits: int) -> Iterator[list[object]]:
    for kind in ("number", "category"):
        scores = []
        for seed in range(splits):
            rows = pd.DataFrame(payments(seed))
            training, test = rows[len(rows) // 4 :], rows[: len(rows) // 4]
            table = table_of(training.to_dict("list"), types={"merchant": kind})
            predictor = Predictor(train(table, supervised("fraud", "cross_entropy"), seed=seed))
            chunks = (test[start : start + 10_000] for start in range(0, len(test), 10_000))
            own = np.concatenate([predict(predictor, chunk)["fraud_probability"] for chunk in chunks])
            x = rows.drop(columns="fraud").astype({"merchant": "category" if kind == "category" else int})
            trees = LGBMClassifier(n_jobs=1, verbose=-1).fit(x.loc[training.index], training.fraud)
            both = own, trees.predict_proba(x.loc[test.index])
            scores.append([average_precision_score(test.fraud, each[:, 1]) for each in both])
        yield [kind, *np.mean(scores, axis=0).tolist()]


def main() -> None:
    parser = command_line(__doc__, splits=3)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' results between runs")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    keep_freed_memory()  # as a worker does
    columns = ["metric", "yoto", *PEERS, "against CatBoost", "CPU seconds", *(f"{each}'s" for each in PEERS)]
    for part, cases in {"tuning": TUNING, "unseen": UNSEEN}.items():
        if part in options.only:
            print_table(
                [f"{part} table", *columns], fixed_weights(cases, options.data, options.splits, options.cache)
            )
    if "quantiles" in options.only:
        header = [
            "level on housing",
            "pinball loss, one model",
            "four LightGBM models",
            "difference",
            "coverage",
        ]
        print_table(header, quantiles(options.data, options.splits))
    if "text" in options.only:
        print_table(
            ["split of tweets", "accuracy", "TF-IDF and logistic regression"],
            text(options.data, options.splits),
        )
    if "rare" in options.only:
        print_table(["merchant read as", "average precision", "LightGBM's"], rare_positives(options.splits))


if __name__ == "__main__":
    main()
