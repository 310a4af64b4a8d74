"""One conditioned model beside a sweep of fixed ones, by the product's own audit."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import itemgetter

import torch

from benchmarks.reporting import print_table
from yoto_engine.dataset.table import Table
from yoto_engine.jobs.train import train
from yoto_engine.training.callbacks import NullCallbacks
from yoto_spec.config.limits import Limits
from yoto_spec.errors import TrainingFailed
from yoto_spec.job.optimizers import AdamConfig
from yoto_spec.job.progress import Validated
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.audits import AuditSpec, fixed_jobs, gap
from yoto_spec.model.manifest import Bundle


class Sweep:
    """The jobs of one quality benchmark, all on the same data."""

    def __init__(self, data: Table, held_out: Mapping[str, Table] | None = None):
        self.data, self.held_out = data, held_out or {}

    def best(self, contests: Iterable[Sequence[JobSpec]]) -> list[Bundle]:
        """From each group of jobs, the model with the lowest validation loss."""
        # On a GPU several run at once, so that it has work while one exports or compiles.
        with ProcessPoolExecutor(8 if torch.cuda.is_available() else 1, get_context("spawn")) as pool:
            results = [pool.map(self._train, rivals) for rivals in contests]
            return [min(filter(None, each), key=itemgetter(1))[0] for each in results]

    def fixed(self, parent: Bundle, points: int, steps: int, rates: Sequence[float]) -> list[Bundle]:
        """At each λ, the fixed model whose rate validates best."""
        audits = [AuditSpec(points=points, steps=steps, optimizer=AdamConfig(lr=lr)) for lr in rates]
        return self.best(zip(*(fixed_jobs(parent.manifest, audit) for audit in audits), strict=True))

    def _train(self, spec: JobSpec) -> tuple[Bundle, float] | None:
        try:
            bundle = train(spec, self.data, self.held_out, host := NullCallbacks(), Limits())
        except TrainingFailed as error:
            print(f"{spec.weights}: {error}", file=sys.stderr)
            return None
        return bundle, min(report.loss for report in host.reports if isinstance(report, Validated))


def print_gaps(conditioned: Mapping[str, Bundle], fixed: Sequence[Bundle]) -> None:
    points = [each.manifest.front.points[0] for each in fixed]
    ranges = next(iter(conditioned.values())).manifest.space.ranges
    rows = []
    for name, model in conditioned.items():
        gaps = [gap(model.manifest, point).gap for point in points]
        rows.append([name, *(f"{each:+.1%}" for each in (*gaps, sum(gaps) / len(gaps), max(gaps)))])
    labels = [", ".join(f"{point.weights[term]:.3g}" for term in ranges) for point in points]
    print_table([", ".join(ranges), *labels, "mean", "worst"], rows)
