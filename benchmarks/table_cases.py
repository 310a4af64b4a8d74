"""The public tables that the benchmarks use, and the tools that are compared on them."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

from tests.support.bundles import read
from yoto_engine.dataset.table import Table

PEERS = ("CatBoost", "LightGBM", "RealMLP")

_ENERGY = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}


@dataclass(frozen=True)
class Case:
    name: str
    file: str
    target: str = "target"
    has_classes: bool = True
    #: Identifiers, and other targets. No tool gets them.
    without: tuple[str, ...] = ()
    read_options: dict[str, Any] = field(default_factory=dict)

    def split(self, folder: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Three quarters of the rows, which every tool is given, and the quarter that scores it."""
        frame = pd.read_csv(folder / self.file, na_values=[" "], **self.read_options)
        frame = frame.dropna(axis=1, how="all").dropna(subset=self.target).drop(columns=list(self.without))
        if self.has_classes:
            frame[self.target] = "class " + frame[self.target].astype(str)
        frame = frame.sample(frac=1, random_state=seed)
        return frame[len(frame) // 4 :], frame[: len(frame) // 4]

    def loss(self, test: pd.DataFrame, predictions: Any, labels: Any = None) -> float:
        """Log loss of probabilities over `labels`, or RMSE."""
        truth = test[self.target].to_numpy()
        if not self.has_classes:
            return float(np.mean((predictions - truth) ** 2) ** 0.5)
        chosen = (np.asarray(predictions) * (truth[:, None] == np.asarray(labels, object))).sum(1)
        return float(-np.log(chosen.clip(1e-15)).mean())


def _suite(name: str, has_classes: bool = True) -> Case:
    return Case(name, f"suite/{name}.csv.xz", has_classes=has_classes)


#: The defaults were chosen on these.
TUNING = [
    _suite("banknote"),
    _suite("glass"),
    _suite("telco"),
    Case("Titanic", "tables/titanic.csv", "Survived", without=("PassengerId", "Name")),
    _suite("kin8nm", has_classes=False),
    _suite("power", has_classes=False),
    Case("housing", "tables/housing.csv", "median_house_value", has_classes=False),
    Case("energy Y1", "tables/ENB2012_data.csv", "Y1", False, ("Y2",), _ENERGY),
]
#: These played no part in any default.
UNSEEN = [
    _suite("breast"),
    _suite("ionosphere"),
    _suite("pima"),
    Case("bank", "tables/bank.csv", "y", read_options={"sep": ";"}),
    Case("penguins", "tables/penguins.csv", "species"),
    _suite("protein", has_classes=False),
    _suite("yacht", has_classes=False),
    Case("energy Y2", "tables/ENB2012_data.csv", "Y2", False, ("Y1",), _ENERGY),
]


def table_from(frame: pd.DataFrame) -> Table:
    """The frame as a dataset, by way of a CSV file."""
    with TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        return read(path)


def with_categories(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """The frames with each column of strings as a category, of the same type in all of them."""
    strings = frames[0].select_dtypes(exclude="number").columns
    filled = [frame.fillna(dict.fromkeys(strings, "")) for frame in frames]
    types = {name: pd.CategoricalDtype(pd.concat(filled)[name].unique()) for name in strings}
    return [frame.astype(types) for frame in filled]


def peer(tool: str, case: Case, folder: Path, seed: int) -> tuple[float, float]:
    """The test loss and CPU seconds of one of `PEERS`, with its default settings."""
    training, test = case.split(folder, seed)
    x, test_x = with_categories(training.drop(columns=case.target), test.drop(columns=case.target))
    if tool == "CatBoost":
        model = (CatBoostClassifier if case.has_classes else CatBoostRegressor)(
            cat_features=list(x.select_dtypes("category")),
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        )
    elif tool == "RealMLP":
        model = (RealMLP_TD_Classifier if case.has_classes else RealMLP_TD_Regressor)(
            n_threads=1, random_state=seed
        )
        medians = x.median(numeric_only=True)  # it takes no blank numbers
        x, test_x = x.fillna(medians), test_x.fillna(medians)
    else:
        model = (LGBMClassifier if case.has_classes else LGBMRegressor)(n_jobs=1, verbose=-1)
    started = time.process_time()
    model.fit(x, training[case.target])
    seconds = time.process_time() - started
    if case.has_classes:
        return case.loss(test, model.predict_proba(test_x), model.classes_), seconds
    return case.loss(test, model.predict(test_x)), seconds


def cached(cache: Path | None, key: str, measure: Callable[[], Any]) -> Any:
    """A peer's result, which is kept in the folder `cache` if one is given."""
    if cache is None:
        return measure()
    if not (path := cache / f"{key}.json").exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())
