"""The product's own training runs, stopped before the front and the export."""

import time
from dataclasses import dataclass
from typing import Any

import torch

from tests.support.bundles import job
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import Parts
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import same_noise, score
from yoto_engine.jobs.train import prepare, with_checkpoint_edition
from yoto_engine.jobs.validate import error_blocks, settled
from yoto_engine.nn.weights import Weights
from yoto_engine.task.protocol import Task
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.run import run
from yoto_spec.config.limits import Limits
from yoto_spec.job.progress import Report
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front


def supervised(column: str, kind: str, ignore: tuple[str, ...] = (), **more: Any) -> dict[str, Any]:
    """A task with the term `error` on one column, and any `more` objectives."""
    return {
        "kind": "supervised",
        "ignore": ignore,
        "objectives": {"error": {"kind": kind, "column": column}, **more},
    }


@dataclass
class Run:
    spec: JobSpec
    task: Task[Any, Any]
    parts: Parts
    validation_loss: float
    seconds: float
    reports: list[Report]

    def on_test_rows(self, weights: dict[str, float] | None = None) -> dict[str, float]:
        rows, point = self.parts.test, self.task.space.middle | (weights or {})
        (scores,) = score(
            self.task, self.task.examples(rows), [point], 4096, torch.zeros(len(rows), dtype=torch.int64)
        )
        return {
            name: float(each.value(each.parts[0]))
            for name, each in {**scores.losses, **scores.metrics}.items()
        }

    def front(self) -> Front:
        rows = self.parts.test
        return measure_front(self.task, self.task.examples(rows), error_blocks(self.spec, self.parts, rows))

    def predict(self, table: Table | None = None, /, **weights: float) -> dict[str, Any]:
        """The served network's own outputs, by default on the test rows: class indices, and not labels."""
        rows, (operation, *_) = self.parts.test if table is None else Rows.all(table), self.task.operations
        inputs = {name: torch.from_numpy(array) for name, array in self.task.sample_inputs(rows).items()}
        point = Weights.repeat(self.task.space, self.task.space.middle | weights, len(rows), self.task.device)
        return {name: each.detach().numpy() for name, each in self.task.run(operation, inputs, point).items()}


def fit(table: Table, task: dict[str, Any], host: NullCallbacks | None = None, **settings: Any) -> Run:
    spec, host = job(task, **settings), host or NullCallbacks()
    spec = settled(with_checkpoint_edition(spec, host), table.profile)
    network, parts = prepare(spec, table, {}, Limits())
    training, validation = network.examples(parts.training), network.examples(parts.validation)
    started = time.process_time()
    with same_noise(network.device, spec.seed):
        loss = run(network, spec, training, validation, host)
    return Run(spec, network, parts, loss, time.process_time() - started, host.reports)
