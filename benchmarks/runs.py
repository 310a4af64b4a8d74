"""Training runs for the benchmarks: the product's own, stopped before the front and the export."""

import gzip
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tests.support.bundles import job, read
from yoto_engine.data.table import Table
from yoto_engine.scoring import same_noise, score
from yoto_engine.splits import Parts
from yoto_engine.tasks.task import Task
from yoto_engine.training.hosts import Unattended
from yoto_engine.training.job import prepare
from yoto_engine.training.run import run
from yoto_spec.limits import Limits
from yoto_spec.progress import Report

#: Where Debian's package dataset-fashion-mnist puts its files.
FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_arrays(rows: int = 60_000) -> dict[str, Any]:
    pixels, labels = (
        gzip.decompress((FASHION / f"train-{part}-ubyte.gz").read_bytes())
        for part in ("images-idx3", "labels-idx1")
    )
    return {
        "images": np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)[:rows],
        "labels": np.frombuffer(labels, np.uint8, offset=8)[:rows],
    }


def fashion(rows: int = 60_000) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "fashion.npz", **fashion_arrays(rows))
        return read(path)


def supervised(column: str, kind: str, ignore: tuple[str, ...] = (), **more: Any) -> dict[str, Any]:
    """A task with the term `error` on one column, and any `more` objectives."""
    return {
        "kind": "supervised",
        "ignore": ignore,
        "objectives": {"error": {"kind": kind, "column": column}, **more},
    }


@dataclass
class Run:
    task: Task[Any, Any]
    parts: Parts
    validation_loss: float
    seconds: float
    reports: list[Report]

    def on_test_rows(self, weights: dict[str, float] | None = None) -> dict[str, float]:
        rows, point = self.parts.test, self.task.space.middle | (weights or {})
        scores = score(
            self.task, self.task.examples(rows), point, 4096, torch.zeros(len(rows), dtype=torch.int64)
        )
        return {
            name: float(each.value(each.parts[0]))
            for name, each in {**scores.losses, **scores.metrics}.items()
        }


def fit(table: Table, task: dict[str, Any], **settings: Any) -> Run:
    spec, host = job(task, **settings), Unattended()
    network, parts = prepare(spec, table, {}, Limits())
    training, validation = network.examples(parts.training), network.examples(parts.validation)
    started = time.process_time()
    with same_noise(network.device, spec.seed):
        loss = run(network, spec, training, validation, host)
    return Run(network, parts, loss, time.process_time() - started, host.reports)
