"""`fit` and `measure`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.jobs.fit.audit import Baseline, copy_values
from yoto_engine.jobs.fit.data import Source, open_source, reader_for
from yoto_engine.jobs.fit.fitted import Fitted
from yoto_engine.jobs.fit.probe import find_terms, probe_step
from yoto_engine.jobs.fit.session import WANTED_BATCHES, Listener, Settings, split, train_task
from yoto_engine.jobs.fit.steps import LossesStep, Step, StepFunction, as_step
from yoto_engine.jobs.fit.task import BATCH_SIZE, StepTask
from yoto_engine.nn.conditioning import Conditioned, Ranges
from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.devices import choose_device
from yoto_engine.nn.nests import to_device
from yoto_engine.task.trainable import Batched, count_rows
from yoto_engine.tasks.custom.objective import Measure
from yoto_spec.errors import InvalidInput, suggest
from yoto_spec.job.progress import Report
from yoto_spec.job.spec import Training
from yoto_spec.job.weights import Term, WeightSpace
from yoto_spec.model.fronts import Front


def fit(
    module: nn.Module,
    losses: StepFunction | Mapping[str, Measure],
    train: Any,
    weights: Ranges | None = None,
    *,
    metrics: Mapping[str, Measure] | None = None,
    validation: Any = None,
    test: Any = None,
    workers: int = 0,
    report: Callable[[Report], object] | None = None,
    **settings: Any,
) -> Fitted:
    """Train a copy of `module` for all of its weights at once, and measure what each achieves.

    `module` comes from `condition`, or is an ordinary one with its ranges in `weights`. `losses` is a
    function `step(network, batch)` that returns named losses, or a dict of functions `(output, target)`;
    `metrics` take the same arguments. `train` is a loader or a dataset, and so are `validation` and `test`,
    unless they are shares of `train`. `workers` processes read a dataset. `report` hears of the progress.

    `settings` are a job's, such as `steps`, and `lr`, `accumulate`, `replayable` and `bfloat16`. `optimizer`
    may also be a torch optimizer's class, or a function that makes one for some parameters.
    """
    step, listener = as_step(losses, metrics), Listener(report)
    parsed = Settings.of({"weights": weights, **settings})
    job = parsed.job
    if isinstance(train, DataLoader) and (job.batch_size or workers):
        raise InvalidInput(
            "batch_size and workers are for a dataset; a DataLoader has its own, so set them there"
        )
    reader = reader_for(train, job.batch_size or BATCH_SIZE, workers)

    def source(data: Any, name: str) -> Source:
        return open_source(data, name, reader, isinstance(step, LossesStep), _batch_axis(module))

    with same_noise(device := torch.device(choose_device(job.device)), job.seed):
        whole = source(train, "train")
        task = _make_task(copy_module(module).to(device), step, whole, job, listener)
        held_out = {
            name: each if isinstance(each, float | int | None) else source(each, name)
            for name, each in (("validation", validation), ("test", test))
        }
        exact_batches = bool(task.traits.batch_level)
        parts = split(whole, held_out, job.seed, exact_batches)
        # Plain losses of single examples need no gradients, so a few batches fit where one did with them.
        is_plain = isinstance(step, LossesStep) and task.space.ranges and not isinstance(train, DataLoader)
        at_once = 4 if is_plain else 1
        validating = parts["validation"].store(exact_batches, at_once)
    with same_noise(device):  # as in `measure`, should the test loader shuffle
        testing = parts["test"].store(exact_batches, at_once)
    _check_held_out(task, testing, listener, whole.batch_size)
    task.check_finite(validating)
    baseline = Baseline(
        description="The fixed models were trained as this one was, from the same start.",
        start=copy_module(task.network).cpu(),
        outside=copy_values(task.traits.outside.trained),
        settings=parsed,
        train=parts["train"],
        validation=validating,
    )
    if task.traits.shared_because:
        listener.note(f"Each batch trains at one λ, and not each example: {task.traits.shared_because}.")
    if task.traits.outside.trained:
        count = sum(each.numel() for each in task.traits.outside.trained)
        listener.note(
            f"{count:,} parameters of the losses train too, in place; freeze them if they should not."
        )
    if task.traits.outside.untrained:
        listener.note(
            "The step uses parameters outside the network that look like a teacher's, and they stay as they "
            "are. To train them, make the step an nn.Module that holds them."
        )
    train_task(task, parsed, parts["train"], validating, listener)
    return Fitted(task, testing, _measure_front(task, testing, listener), listener.notes, baseline)


def measure(
    network: nn.Module,
    step: StepFunction | Mapping[str, Measure],
    loader: Any,
    *,
    metrics: Mapping[str, Measure] | None = None,
    report: Callable[[Report], object] | None = None,
) -> Fitted:
    """Measure a copy of a network from `condition` that was trained in any loop, as `fit` would have.

    `loader` must hold examples that played no part in the training. All of them are measured.
    """
    conditioned = _unwrapped(network)
    own_step, listener = as_step(step, metrics), Listener(report)
    device = next(conditioned.parameters()).device
    reader = reader_for(loader, BATCH_SIZE, workers=0)
    # The caller may be in inference mode, as Lightning's hooks are, and a step may need gradients.
    with torch.inference_mode(False):
        with same_noise(device):
            source = open_source(
                loader, "loader", reader, isinstance(own_step, LossesStep), _batch_axis(conditioned)
            )
            task = _make_task(copy_module(conditioned), own_step, source, Training(), listener)
        with same_noise(device):
            test = source.store(bool(task.traits.batch_level))
        _check_held_out(task, test, listener, source.batch_size)
        return Fitted(task, test, _measure_front(task, test, listener), listener.notes)


def _unwrapped(network: nn.Module) -> Conditioned:
    """Take a network out of the wrappers that `DistributedDataParallel` and `torch.compile` put around it."""
    while not isinstance(network, Conditioned):
        children = list(network.children()) if isinstance(network, nn.Module) else []
        if not isinstance(network, DistributedDataParallel) and len(children) != 1:
            raise InvalidInput(
                "network: give the network that condition returned, or a wrapper around it alone"
            )
        network = children[0]
    return network


def _batch_axis(module: nn.Module) -> int:
    return (module.batch_axis or 0) if isinstance(module, Conditioned) else 0


def _make_task(module: nn.Module, step: Step, source: Source, job: Training, listener: Listener) -> StepTask:
    """Condition `module` on the step's terms, unless it is already, and probe the step."""
    device = next(module.parameters(), torch.empty(0)).device
    batch = to_device(source.first(), device)
    if step.module is not None:
        step.module.to(device)
    batch_axis = _batch_axis(module) if isinstance(step, LossesStep) else None
    if isinstance(module, Conditioned) and not job.weights and "sampling" not in job.model_fields_set:
        network, space = module, module.space
    else:
        given = job.weights
        if isinstance(module, Conditioned) and not given and job.sampling == "range":
            given = {name: term.weight for name, term in module.space.terms.items()}
        # With its terms yet to be found, one-hot sampling has no ranges to condition on.
        space = WeightSpace(terms={name: Term(weight=weight) for name, weight in given.items()})
        network = Conditioned(module, space, batch_axis)
    terms = find_terms(network, step, batch, space.terms)
    for name in space.terms:
        if name not in terms:
            raise InvalidInput(f"weights.{name}: the losses have no such term; {suggest(name, terms)}")
    if job.sampling == "one_hot":
        space = WeightSpace.of(dict.fromkeys(terms, Term()), job.weights, "one_hot")
    else:
        every = WeightSpace.of({name: space.terms.get(name, Term()) for name in terms}, {})
        space = WeightSpace(terms=every.terms, sampling=space.sampling)
    network = Conditioned(network, space, batch_axis)
    task = StepTask(network, step, probe_step(network, step, batch))
    if idle := network.idle_layers():
        listener.note(f"{len(idle)} layers cannot follow the weights; network.summary() says which, and why.")
    return task


def _check_held_out(task: StepTask, test: Batched, listener: Listener, batch_size: int) -> None:
    """Look for faults in the test examples before they cost any training."""
    task.check_finite(test)
    if not task.traits.batch_level:
        return
    name, largest = min(task.traits.batch_level), max(map(count_rows, test.batches))
    if largest < batch_size:
        listener.note(
            f"{name} is a value of the whole batch, and is measured on batches of {largest} where "
            f"training has {batch_size}."
        )
    if len(test.batches) < WANTED_BATCHES["test"]:
        listener.note(
            f"{name} is a value of the whole batch, and its error is estimated from only {len(test.batches)} "
            f"of them, so intervals and goals may be overconfident; test on {WANTED_BATCHES['test']} or more."
        )


def _measure_front(task: StepTask, test: Batched, listener: Listener) -> Front:
    """Measure the front, and report each metric that it lacks and each weight that makes no difference."""
    front, ranges = task.front(test), task.space.ranges
    for name in task.traits.metrics:
        if missing := sum(name not in point.metrics for point in front.points):
            listener.note(
                f"The metric {name} is left out at {missing} of {len(front.points)} points, where it has no "
                "examples or is not finite for some batch. For a mean over some examples, return their "
                "values, as in hits[is_positive], in place of a mean or a ratio."
            )
    for term, span in ranges.items():
        if len(ranges) == 1 or task.space.sampling == "one_hot":
            is_flat = front.single_point
        else:
            ends = [task.space.middle | {term: end} for end in (span.low, span.high)]
            is_flat = task.front(test, ends).single_point
        if is_flat:
            listener.note(
                f"The weight {term} has no effect: from {span.low:g} to {span.high:g}, no loss or metric "
                "moves by more than its noise. The terms may not conflict; otherwise widen the range or "
                "train longer."
            )
    return front
