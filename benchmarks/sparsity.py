"""The routes to a sparse or small model, and tuning `l2` by gradient beside a grid of separate runs."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import read, table_of, train
from tests.support.fashion import fashion_arrays
from tests.support.runs import fit, supervised
from yoto_engine.dataset.table import Table
from yoto_engine.jobs.tune import descend

ROUTES: dict[str, dict[str, Any]] = {
    "dense": {"split": {"folds": 1}},
    "`prune: {share: 0.9}`": {"prune": {"share": 0.9}},
    "`optimizer: {l1: 0.00003}`": {"optimizer": {"l1": 3e-5}},
    "`optimizer: {kind: ftrl, l1: 0.0003}`": {"optimizer": {"kind": "ftrl", "l1": 3e-4}},
}
INCOME = ("income-per-year", "cross_entropy", ("fnlwgt",))


def routes(adult: Table, seeds: range) -> Iterator[list[object]]:
    for name, settings in ROUTES.items():
        models = [train(adult, supervised(*INCOME), seed=seed, **settings).manifest for seed in seeds]
        accuracy = np.mean([model.front.points[0].metrics["accuracy"].value for model in models])
        zeros, size = np.mean([(model.size.sparsity, model.size.bytes) for model in models], axis=0)
        yield [name, f"{zeros:.1%}", f"{accuracy:.2%}", f"{size:,.0f}"]


def sizes(adult: Table, seed: int) -> Iterator[list[object]]:
    front = train(adult, supervised(*INCOME, size={"kind": "size"}), seed=seed).manifest.front
    for point in front.points[::10]:
        metrics = point.metrics
        yield [
            point.weights["size"],
            f"{metrics['parameters'].value:,.0f}",
            f"{metrics['accuracy'].value:.2%}",
        ]


def tuning(seeds: range) -> Iterator[list[object]]:
    """1,000 Fashion-MNIST pictures to train on, as a table of 14×14 pixels, with no early stopping."""
    arrays = fashion_arrays(5000)
    pixels = arrays["images"].reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)
    table = table_of(
        {"label": arrays["labels"], **{f"pixel {index}": column for index, column in enumerate(pixels.T)}}
    )
    task = supervised("label", "cross_entropy", l2={"kind": "l2"})
    settings = {"split": {"validation": 0.2, "test": 0.6}}
    grids, tuned = [], []
    for seed in seeds:
        one = fit(table, task, seed=seed, **settings)
        started = time.process_time()
        weights = descend(one.task, one.task.examples(one.parts.validation), "error")
        tuned.append(
            [weights["l2"], one.on_test_rows(weights)["error"], one.seconds + time.process_time() - started]
        )
        strengths = [one.task.space.ranges["l2"].at(share) for share in np.linspace(0, 1, 6)]
        runs = [
            fit(table, task, seed=seed, weights={"l2": strength}, keep="last", steps=800, **settings)
            for strength in strengths
        ]
        best = min(
            runs,
            key=lambda run: [each for each in run.reports if each.type == "validation"][-1].losses["error"],
        )
        grids.append(
            [best.task.space.middle["l2"], best.on_test_rows()["error"], sum(run.seconds for run in runs)]
        )
    yield ["one run, then descent on λ", *np.mean(tuned, axis=0).tolist()]
    yield ["the best of six runs", *np.mean(grids, axis=0).tolist()]


if __name__ == "__main__":
    options = arguments(__doc__, seed=0, seeds=3)
    data, each_seed = (
        read(options.data / "tables/adult.csv"),
        range(options.seed, options.seed + options.seeds),
    )
    print_table(["route", "zeros", "accuracy", "bytes"], routes(data, each_seed))
    print_table(["`size` weight", "parameters", "accuracy"], sizes(data, options.seed))
    print_table(["", "chosen `l2`", "test loss", "CPU seconds"], tuning(each_seed))
