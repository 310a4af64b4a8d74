"""Milliseconds per training step, beside the loop that a PyTorch tutorial teaches.

Both train the same network on the same batches' worth of rows, with one λ per example. The plain loop takes
its rows from a DataLoader, runs eagerly in float32, reads its loss every step and updates with
torch.optim.Adam. On a GPU there is also an expert's loop: data on the device, bfloat16 where the task allows
it, fused Adam and torch.compile.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, StackDataset

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import job, read
from tests.support.fashion import fashion
from tests.support.runs import supervised
from yoto_engine.data.table import Table
from yoto_engine.sampling import Weights
from yoto_engine.scoring import Validation
from yoto_engine.tasks.task import Batch, Task, count_rows
from yoto_engine.training.batches import place
from yoto_engine.training.hosts import Unattended
from yoto_engine.training.job import prepare
from yoto_engine.training.loop import Loop
from yoto_engine.training.plan import Plan
from yoto_spec.limits import Limits

ROUNDS = 7
Stepper = Callable[[], object]


def weighted_loss(task: Task[Any, Any], batch: Batch) -> torch.Tensor:
    positions = torch.rand(count_rows(batch), len(task.space.ranges), device=task.device) * 2 - 1
    weights = Weights.at(task.space, positions)
    return (
        torch.stack([weights[term] * loss for term, loss in task.losses(batch, weights).items()])
        .sum(0)
        .mean()
    )


def plain(task: Task[Any, Any], examples: Batch, plan: Plan) -> Stepper:
    loader = DataLoader(StackDataset(**examples), plan.batch_size, shuffle=True, drop_last=True)
    batches = (batch for _ in range(10**9) for batch in loader)
    optimizer = torch.optim.Adam(task.train().parameters(), 1e-3)

    def step() -> float:
        optimizer.zero_grad()
        loss = weighted_loss(task, {name: tensor.to(task.device) for name, tensor in next(batches).items()})
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def expert(task: Task[Any, Any], examples: Batch, plan: Plan) -> Stepper:
    resident = place(examples, task.device)
    optimizer = torch.optim.Adam(task.train().parameters(), 1e-3, fused=True)
    compiled = torch.compile(weighted_loss, mode="reduce-overhead")

    def step() -> None:
        rows = torch.randint(count_rows(resident), (plan.batch_size,), device=task.device)
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=task.autocast):
            loss = compiled(task, {name: tensor[rows] for name, tensor in resident.items()})
        loss.backward()
        optimizer.step()

    return step


def ours(task: Task[Any, Any], examples: Batch, plan: Plan) -> Stepper:
    resident = place(examples, task.device)
    validation = Validation(task, {name: tensor[:64] for name, tensor in resident.items()}, 64)
    loop = Loop(task, replace(plan, steps=10**6, lr=1e-3), resident, validation, Unattended())
    task.train()
    return loop.advance


def milliseconds(steppers: list[Stepper], steps: int) -> list[float]:
    """The loops take turns, so that a busy moment hits them alike. The first round warms them up."""
    rounds: list[list[float]] = [[] for _ in steppers]
    for _ in range(ROUNDS + 1):
        for step, times in zip(steppers, rounds, strict=True):
            started = time.perf_counter()
            for _ in range(steps):
                step()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append((time.perf_counter() - started) * 1000 / steps)
    return [statistics.median(times[1:]) for times in rounds]


def compare(
    cases: dict[str, tuple[Table, dict[str, Any]]], loops: list[Any], steps: int
) -> Iterator[list[object]]:
    for name, (table, config) in cases.items():
        steppers, spec = [], job(config)
        for loop in loops:
            task, parts = prepare(spec, table, {}, Limits())
            plan = Plan.of(spec, task.defaults(len(parts.training)), len(parts.training))
            steppers.append(loop(task, task.examples(parts.training), plan))
        mine, *others = milliseconds(steppers, steps)
        yield [name, plan.batch_size, mine, *(f"{each:.2f} ({each / mine:.2f}×)" for each in others)]


if __name__ == "__main__":
    options = arguments(__doc__, steps=60)
    adult, housing = (read(options.data / "tables" / name) for name in ("adult.csv", "housing.csv"))
    parity = {"kind": "parity_gap", "column": "income-per-year", "group": "sex"}
    over = {"kind": "over", "column": "median_house_value"}
    jobs = {
        "Adult, error and parity": (adult, supervised("income-per-year", "cross_entropy", parity=parity)),
        "housing, under and over": (housing, supervised("median_house_value", "under", over=over)),
        "Fashion-MNIST, VAE": (fashion(), {"kind": "vae"}),
    }
    rivals = [ours, plain, expert] if torch.cuda.is_available() else [ours, plain]
    print_table(
        ["job", "batch", "yoto", "plain loop", "expert loop"][: len(rivals) + 2],
        compare(jobs, rivals, options.steps),
    )
