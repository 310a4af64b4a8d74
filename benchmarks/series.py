"""Forecasts with a time split, beside LightGBM's quantile regression on the same rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.metrics import mean_pinball_loss

from benchmarks.reporting import arguments, print_table
from benchmarks.table_cases import table_from, with_categories
from tests.support.bundles import train
from tests.support.runs import supervised
from yoto_engine.formats.ports import Array
from yoto_engine.inference.predictor import Predictor

MONTHS = ("2012-03", "2012-05", "2012-07", "2012-09", "2012-11")


def series(folder: Path, name: str, time: str, target: str, date_format: str) -> pd.DataFrame:
    """A series with its columns called `day` and `y`."""
    frame = pd.read_csv(folder / f"series/{name}.csv.xz").rename(columns={time: "day", target: "y"})
    return frame.assign(day=pd.to_datetime(frame.day, format=date_format))


def ours(past: pd.DataFrame, future: pd.DataFrame, levels: Sequence[float]) -> list[Array]:
    bundle = train(table_from(past), supervised("y", "quantile"), split={"kind": "time", "column": "day"})
    inputs = future.assign(day=future.day.astype(str)).to_dict("list")
    return [np.asarray(Predictor(bundle).predict(inputs, {"error": level})["y"]) for level in levels]


def trees(past: pd.DataFrame, future: pd.DataFrame, levels: Sequence[float]) -> list[Array]:
    """They get the date as a number, and as its weekday, day of the month and month."""

    def features(frame: pd.DataFrame) -> pd.DataFrame:
        day = frame.day.dt
        more = {"dow": day.day_of_week, "dom": day.day, "moy": day.month, "day": frame.day.astype("int64")}
        return frame.drop(columns="y").assign(**more)

    x, future_x = with_categories(features(past), features(future))
    models = (LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbose=-1) for level in levels)
    return [model.fit(x, past.y).predict(future_x) for model in models]


def contest(
    name: str, past: pd.DataFrame, future: pd.DataFrame, levels: Sequence[float]
) -> Iterator[list[object]]:
    for level, *both in zip(levels, ours(past, future, levels), trees(past, future, levels), strict=True):
        losses = [float(mean_pinball_loss(future.y, each, alpha=level)) for each in both]
        yield [name, level, *losses, *(f"{np.mean(future.y <= each):.0%}" for each in both)]


def quantiles(folder: Path) -> Iterator[list[object]]:
    bikes = series(folder, "bikes", "dteday", "cnt", "%m/%d/%y")
    for month in MONTHS:
        future = bikes[bikes.day.dt.to_period("M") == month]
        yield from contest(f"bikes, {month}", bikes[bikes.day < month], future, [0.9])
    m5 = series(folder, "m5", "ds", "y", "%Y-%m-%d")
    is_late = m5.day > m5.day.max() - pd.Timedelta(days=56)
    yield from contest("m5, the last 56 days", m5[~is_late], m5[is_late], [0.5, 0.9])


def retail(folder: Path) -> float:
    """The mean error of the median forecast, as a share, over the last 24 months."""
    sales = series(folder, "retail", "ds", "y", "%Y-%m-%d")
    (forecast,) = ours(sales[:-24], sales[-24:], [0.5])
    return float(np.abs(forecast / sales.y[-24:] - 1).mean())


if __name__ == "__main__":
    data = arguments(__doc__).data
    print(f"On retail, the next 24 months are off by {retail(data):.1%} on average.")
    print_table(["rows", "level", "pinball loss", "LightGBM's", "coverage", "LightGBM's"], quantiles(data))
