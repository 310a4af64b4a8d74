"""Small datasets, and models really trained on them. Each is made once per test run."""

import atexit
import csv
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from yoto_engine.dataset.table import Table
from yoto_engine.ingest.pipeline import ingest
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.job.spec import JobSpec
from yoto_spec.schema import parse

#: Three rows for the models trained on `shop()`, with a blank and an unseen category in the last.
SHOP_INPUTS = {"price": [2.5, 7.0, None], "stock": [10, 40, 25], "region": ["north", "south", "moon"]}

DEMAND = {
    "kind": "supervised",
    "inputs": ["price", "stock", "region"],
    "objectives": {
        "under": {"kind": "under", "column": "demand"},
        "over": {"kind": "over", "column": "demand"},
    },
}
CHURN = {
    "kind": "supervised",
    "inputs": ["price", "stock", "region"],
    "objectives": {
        "error": {"kind": "cross_entropy", "column": "churn"},
        "parity": {"kind": "parity_gap", "column": "churn", "group": "segment"},
    },
}


@cache
def _scratch():
    folder = Path(tempfile.mkdtemp(prefix="yoto-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def shop_columns(rows=2000, seed=0):
    """Demand is normal around `50 - 3·price + 10·[north]` with deviation 5.

    Churn rises with price and by segment.
    """
    random = np.random.default_rng(seed)
    segment = random.choice(["a", "b"], rows)
    price = (random.uniform(1, 7, rows) + 2 * (segment == "b")).round(2)
    region = random.choice(["north", "south", "east"], rows)
    return {
        "price": price,
        "stock": random.integers(0, 50, rows),
        "region": region,
        "segment": segment,
        "demand": (50 - 3 * price + 10 * (region == "north") + random.normal(0, 5, rows)).round(2),
        "churn": np.where(random.logistic(size=rows) < price - 6.5, "yes", "no"),
    }


def write_csv(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read(path, **options):
    """Any file or folder that can be uploaded, as a table."""
    target = Path(tempfile.mkdtemp(dir=_scratch())) / "data.parquet"
    return Table(
        target, ingest(path, target, filename=path.name, options=ReadOptions(**options), limits=Limits())
    )


def table_of(columns, **options):
    return read(write_csv(Path(tempfile.mkdtemp(dir=_scratch())) / "data.csv", columns), **options)


@cache
def shop():
    return table_of(shop_columns())


@cache
def digit_pixels():
    """scikit-learn's 8×8 digits as uint8, and their labels."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images * 255 / 16).astype(np.uint8), digits.target


@cache
def digits():
    pixels, labels = digit_pixels()
    np.savez(path := _scratch() / "digits.npz", images=pixels, labels=labels)
    return read(path)


def job(task, **settings):
    return parse(JobSpec, {"model": "model", "dataset": "data", "task": task, **settings})


def train(table, task, held_out=None, host=None, **settings):
    from yoto_engine.jobs import train as training
    from yoto_engine.training.callbacks import NullCallbacks

    return training.train(job(task, **settings), table, held_out or {}, host or NullCallbacks(), Limits())


@cache
def demand_bundle(seed=0):
    """`demand` from SHOP_INPUTS, with `under` from 0.1 to 10 and `over` at 1."""
    return train(shop(), DEMAND, steps=200, seed=seed, weights={"under": {"low": 0.1, "high": 10}})


@cache
def churn_bundle():
    """`churn` and `churn_probability` from SHOP_INPUTS, with `error` at 1 and `parity` from 0.01 to 1."""
    return train(shop(), CHURN)


@cache
def vae_bundle():
    """A VAE on 8×8 grey pictures with 8 latents, and `kl` from 0.125 to 128."""
    return train(digits(), {"kind": "vae", "latent": 8}, steps=300)
