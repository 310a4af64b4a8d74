"""Milliseconds per training step, beside the loop that a PyTorch tutorial teaches.

Both train the same network on the same batches' worth of rows, with one λ per example. The plain loop takes
its rows from a DataLoader, runs eagerly in float32, reads its loss every step and updates with
torch.optim.Adam. On a GPU the networks have their full size, ours is timed in a short run and in one long
enough to compile, and there is an expert's loop: data on the device, channels last, bfloat16 where the task
allows it, fused Adam, and torch.compile with its own CUDA graphs.
"""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import replace
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import codec, style, vae
from benchmarks.reporting import arguments, print_table
from benchmarks.timing import ROUNDS, in_turns, milliseconds
from tests.support.bundles import job, read
from tests.support.fashion import fashion
from tests.support.runs import supervised
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.scoring import take_rows
from yoto_engine.jobs.train import prepare
from yoto_engine.nn.nests import map_tensors, tensors_in
from yoto_engine.nn.weights import Weights
from yoto_engine.task.trainable import Examples, Trainable, count_rows
from yoto_engine.training.batches import keep_on_device
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.heap import keep_freed_memory
from yoto_engine.training.loop import Loop
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.validation import Validation
from yoto_spec.config.limits import Limits
from yoto_spec.job.spec import JobSpec

Stepper = Callable[[], object]
Trainer = Callable[[Trainable, Examples, TrainingPlan], Stepper]
#: A job, its data and its other datasets.
Case = tuple[JobSpec, Table, dict[str, Table]]


def weighted_loss(task: Trainable, batch: Examples) -> torch.Tensor:
    positions = torch.rand(count_rows(batch), len(task.space.ranges), device=task.device) * 2 - 1
    weights = Weights.at(task.space, positions)
    return (
        torch.stack([weights[term] * loss for term, loss in task.losses(batch, weights).items()])
        .sum(0)
        .mean()
    )


def plain(task: Trainable, examples: Examples, plan: TrainingPlan) -> Stepper:
    loader = DataLoader(TensorDataset(*tensors_in(examples)), plan.batch_size, shuffle=True, drop_last=True)
    batches = (batch for _ in range(10**9) for batch in loader)
    optimizer = torch.optim.Adam(task.train().parameters(), 1e-3)

    def step() -> float:
        optimizer.zero_grad()
        tensors = iter(next(batches))
        loss = weighted_loss(task, map_tensors(lambda _: next(tensors).to(task.device), examples))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def expert(task: Trainable, examples: Examples, plan: TrainingPlan) -> Stepper:
    resident = keep_on_device(examples, task.device)
    task.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(task.parameters(), 1e-3, fused=True)
    weighted_loss(task, take_rows(resident, slice(2)))  # loads what it needs
    compiled = torch.compile(weighted_loss, mode="reduce-overhead", dynamic=False)

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        rows = torch.randint(count_rows(resident), (plan.batch_size,), device=task.device)
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=task.autocast):
            loss = compiled(task, map_tensors(lambda tensor: tensor[rows], resident))
        loss.backward()
        optimizer.step()

    return step


def ours(task: Trainable, examples: Examples, plan: TrainingPlan, steps: int) -> Stepper:
    keep_freed_memory()  # as a worker does
    resident = keep_on_device(examples, task.device)
    validation = Validation(task, take_rows(resident, slice(8)), 8)
    loop = Loop(task, replace(plan, steps=steps, lr=1e-3), resident, validation, NullCallbacks())
    task.train()
    return loop.advance


def cases(data: Path, full: bool) -> dict[str, Case]:
    adult, housing = (read(data / "tables" / name) for name in ("adult.csv", "housing.csv"))
    parity = {"kind": "parity_gap", "column": "income-per-year", "group": "sex"}
    over = {"kind": "over", "column": "median_house_value"}
    photos = read(data / "images/photos/train")
    return {
        "Adult, error and parity": (
            job(supervised("income-per-year", "cross_entropy", parity=parity)),
            adult,
            {},
        ),
        "housing, under and over": (
            job(supervised("median_house_value", "under", over=over), optimizer={"kind": "adam"}),
            housing,
            {},
        ),
        "VAE": (job(**vae.FULL[0]) if full else job({"kind": "vae"}), fashion(10_000), {}),
        "codec": (job(**(codec.FULL if full else codec.SMALL)[0]), photos, {}),
        "style": (job(**(style.FULL if full else style.SMALL)), photos, style.paintings(data / "images")),
    }


_step: Stepper


def start(case: Case, trainer: Trainer, steps: int) -> float:
    """Set up this process's loop, and give the seconds that its first steps take."""
    global _step
    task, parts = prepare(*case, Limits())
    plan = TrainingPlan.of(case[0], task.defaults(len(parts.training)), len(parts.training))
    _step = trainer(task, task.examples(parts.training), plan)
    return milliseconds(_step, steps) * steps / 1000


def time_steps(steps: int) -> float:
    return milliseconds(_step, steps)


def main(data: Path, steps: int) -> None:
    on_gpu = torch.cuda.is_available()
    mine: dict[str, Trainer] = {"yoto-serve": partial(ours, steps=(ROUNDS + 1) * steps)}
    rivals: dict[str, Trainer] = {"plain loop": plain}
    if on_gpu:
        mine["in a long run"], rivals["expert loop"] = partial(ours, steps=10**8), expert

    # Each loop has a process. The expert's frees cuBLAS's workspaces, which other CUDA graphs may be using.
    jobs, trainers, rows = cases(data, on_gpu), (mine | rivals).values(), []
    loops = {name: [ProcessPoolExecutor(1, get_context("spawn")) for _ in trainers] for name in jobs}
    first_steps = {
        name: [
            loop.submit(start, case, each, steps) for loop, each in zip(loops[name], trainers, strict=True)
        ]
        for name, case in jobs.items()
    }
    wait(chain(*first_steps.values()))
    for name, own in loops.items():
        slowest = max(each.result() for each in first_steps[name][: len(mine)])
        times = in_turns([lambda loop=loop: loop.submit(time_steps, steps).result() for loop in own])
        best = times[len(mine) - 1]
        ratios = [f"{each:.2f} ({each / best:.2f}×)" for each in times[len(mine) :]]
        rows.append([name, *times[: len(mine)], *ratios, *[f"{slowest:.0f}"] * on_gpu])
    print_table(["job", *mine, *rivals, *["seconds to compile"] * on_gpu], rows)


if __name__ == "__main__":
    options = arguments(__doc__, steps=40)
    main(options.data, options.steps)
