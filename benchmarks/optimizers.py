"""Every optimizer under every schedule on California housing, and `lr: auto` beside a grid of seven rates.

In the comparison each pair gets the rate that validates best, found by walking from the rule's typical rate
in steps of 3×, and is then scored on the test rows over several seeds.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import job, read
from tests.support.runs import Run, fit, supervised
from yoto_engine.dataset.table import Table
from yoto_spec.errors import TrainingFailed

RULES = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "muon", "ftrl", "newton_cg"]
SCHEDULES = ["constant", "piecewise", "performance", "exponential", "power", "cosine"]
HOUSING = supervised("median_house_value", "squared_error")
STEPS = 800
# A Newton step costs a dozen gradients, so it gets fewer steps, on the larger batches that curvature needs.
NEWTON = {"steps": 40, "batch_size": 1024}
PLOT = Path(__file__).parents[1] / "docs/images/optimizers.png"


def attempt(table: Table, task: dict[str, Any], **settings: Any) -> Run | None:
    try:
        return fit(table, task, **settings)
    except TrainingFailed:
        return None


def tuned(table: Table, rule: str, kind: str, seeds: range) -> tuple[float, float]:
    """The best rate for a pair, and the test RMSE at it."""
    length = NEWTON if rule == "newton_cg" else {"steps": STEPS}
    steps = length["steps"]
    schedule: dict[str, Any] = {"kind": kind, "warmup": 0 if rule == "ftrl" else steps // 20}
    if kind == "piecewise":
        schedule |= {"boundaries": [steps // 2, 3 * steps // 4], "factors": [1, 0.1, 0.01]}
    typical = job(HOUSING, optimizer={"kind": rule}).optimizer.typical_lr
    # The moving average of the parameters would do a decay's work for it, and hide what is being compared.
    settings = length | {"schedule": schedule, "validate_every": steps // 20, "average": False}
    settings["split"] = {"folds": 1}  # or Adam and Muon alone would train several networks

    @cache
    def run(rung: int, seed: int) -> Run | None:
        return attempt(
            table,
            HOUSING | {"hidden": [64, 64]},
            optimizer={"kind": rule, "lr": typical * 3**rung, "weight_decay": 0},
            seed=seed,
            **settings,
        )

    def loss(rung: int) -> float:
        return found.validation_loss if (found := run(rung, seeds[0])) else math.inf

    rung = 0
    while (better := min((rung, rung + 1, rung - 1), key=loss)) != rung:
        rung = better
    scores = [found.on_test_rows()["rmse"] if (found := run(rung, seed)) else math.nan for seed in seeds]
    return typical * 3**rung, float(np.mean(scores))


def comparison(table: Table, seeds: range) -> Iterator[list[object]]:
    figure, axes = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    for row, rule in enumerate(RULES):
        results = [tuned(table, rule, kind, seeds) for kind in SCHEDULES[: 1 if rule == "ftrl" else None]]
        for index, (_, rmse) in enumerate(results):
            label = SCHEDULES[index] if row == 0 else None
            axes.scatter(
                rmse, row + (index - 2.5) / 10, color=f"C{index}", marker="osD^v*"[index], label=label
            )
        yield [
            rule,
            *(f"{rmse:,.0f} ({lr:.2g})" for lr, rmse in results),
            *["–"] * (len(SCHEDULES) - len(results)),
        ]
    axes.set(
        yticks=range(len(RULES)),
        yticklabels=RULES,
        xlabel="test RMSE on California housing, dollars (lower is better)",
    )
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.legend(title="schedule")
    figure.savefig(PLOT, dpi=110)


def rate_search(cases: dict[str, tuple[Table, dict[str, Any]]], seed: int) -> Iterator[list[object]]:
    for name, (table, task) in cases.items():
        runs = {
            lr: attempt(table, task, optimizer={"lr": lr}, seed=seed)
            for lr in (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1)
        }
        loss, best = min((run.validation_loss, lr) for lr, run in runs.items() if run)
        auto = fit(table, task, optimizer={"lr": "auto"}, seed=seed)
        (search,) = (report for report in auto.reports if report.type == "rate_search")
        alone = fit(table, task, optimizer={"lr": search.chosen}, seed=seed)
        yield [
            name,
            best,
            search.chosen,
            f"{auto.validation_loss / loss - 1:+.1%}",
            f"{auto.seconds / alone.seconds - 1:+.0%}",
        ]


if __name__ == "__main__":
    options = arguments(__doc__, seed=0, seeds=2)
    adult, bank, housing = (
        read(options.data / "tables" / f"{name}.csv") for name in ("adult", "bank", "housing")
    )
    jobs = {
        "Adult": (adult, supervised("income-per-year", "cross_entropy")),
        "bank": (bank, supervised("y", "cross_entropy")),
        "housing": (housing, HOUSING),
    }
    print_table(
        ["data", "the grid's best rate", "auto", "validation loss", "time"], rate_search(jobs, options.seed)
    )
    print_table(
        ["RMSE (rate)", *SCHEDULES], comparison(housing, range(options.seed, options.seed + options.seeds))
    )
