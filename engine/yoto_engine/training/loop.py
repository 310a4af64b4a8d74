"""The training loop: steps, with validation, reports and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from yoto_engine.schedules import Schedule
from yoto_engine.task.protocol import Batch, Task, count_rows
from yoto_engine.training.acceleration import Accelerated
from yoto_engine.training.batches import Batches
from yoto_engine.training.checkpoint import Checkpoint, TrainState, random_state, set_random_state
from yoto_engine.training.heap import keep_freed_memory
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner
from yoto_engine.training.step import TrainStep
from yoto_engine.training.validation import Validation
from yoto_spec.errors import TrainingFailed
from yoto_spec.job.progress import Interrupted, Note, Progress, TrainingCallbacks, Validated

_CHECKPOINT_SECONDS = 15.0
# A large model is saved less often, so that saving takes at most about this share of the time.
_CHECKPOINT_SHARE = 0.03


class Diverged(TrainingFailed):
    def __init__(self, step: int, term: str, what: str, lr: float):
        super().__init__(
            f"training diverged at step {step}: the term {term} {what}. "
            f"Lower optimizer.lr (it is {lr:g}; try {lr / 10:g} or auto), or set optimizer.clip_norm"
        )


class Loop:
    """Takes a task through the steps of one plan, and leaves it with the parameters worth keeping."""

    def __init__(
        self,
        task: Task[Any, Any],
        plan: TrainingPlan,
        examples: Batch,
        validation: Validation,
        host: TrainingCallbacks,
        pruner: Pruner | None = None,
    ):
        assert plan.lr is not None
        keep_freed_memory()
        self.task, self.plan, self.validation, self.host = task, plan, validation, host
        self.place = TrainState(step=plan.steps_before, lr=plan.lr, pruned=pruner is not None)
        self.schedule = Schedule(plan.schedule, plan.lr, plan.steps, count_rows(examples) // plan.batch_size)
        self.batches = Batches(examples, plan.batch_size, plan.seed, task.device)
        capturable = task.replayable and task.device.type == "cuda"
        self.step = TrainStep(
            task, plan, plan.lr, self.batches.current, validation.ceiling, pruner, capturable
        )
        self.best = {name: tensor.clone() for name, tensor in task.state_dict().items()}
        self._taken = 0
        self._reported = (0, time.monotonic())
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def resume(self, checkpoint: Checkpoint) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(checkpoint.tensors[name])
        set_random_state(checkpoint.tensors, self.task.device)
        self.place = checkpoint.place
        self.schedule.state = checkpoint.place.schedule
        self._taken = checkpoint.place.step - self.plan.steps_before
        self._reported = (self._taken, time.monotonic())
        self.step.steps_before_divergence.fill_(self._taken)

    def run(self) -> float:
        """Train, and return the validation loss of the parameters that were kept."""
        plan = self.plan
        validate_every = self.schedule.check_every or plan.validate_every
        self.task.train()
        while self._taken < plan.steps and not self._is_stale():
            if self.host.should_stop():
                self._save()
                raise Interrupted
            self.advance()
            validates = self._taken % validate_every == 0 or self._taken == plan.steps
            if validates or time.monotonic() - self._reported[1] >= plan.report_seconds:
                self._report()
            if validates:
                self._validate()
            if (
                self._taken % plan.checkpoint_every == 0
                if plan.checkpoint_every
                else time.monotonic() > self._next_checkpoint
            ):
                self._save()
        if self._taken < plan.steps:
            self.host.report(
                Note(message=f"Stopped early at step {self._now}: the validation loss no longer fell.")
            )
        self.task.load_state_dict(self.best)
        assert self.place.best_loss is not None
        return self.place.best_loss

    def advance(self) -> None:
        self._prepare(self._taken)
        self._take_step()
        self._taken += 1

    @property
    def _now(self) -> int:
        return self.plan.steps_before + self._taken

    @cached_property
    def _take_step(self) -> Callable[[], None]:
        left = self.plan.steps - self._taken
        return Accelerated(self.step, left, self.host) if self.step.replayable else self.step

    def _prepare(self, step: int) -> None:
        """Put all that depends on the step's number where the step reads it."""
        self.batches.load(step)
        if self.step.pruner:
            self.step.pruner.before(step)
        self.step.rule.set_lr(self.schedule.rate(step))
        if self.step.sampler.opens:
            self.step.sampler.opening.fill_(self.plan.openness(step))
        if self.step.averages:
            # Early on the window is a fifth of the steps so far, so that the start is soon forgotten.
            self.step.averaging.fill_(1 / max(min(self.plan.average_over * self.plan.steps, step / 5), 1))

    def _report(self) -> None:
        """The one place where the host waits for the device."""
        sound, terms = self.step.steps_before_divergence.tolist(), list(self.task.space.terms)
        if min(sound) < self._taken:
            term = terms[sound.index(min(sound))]
            raise Diverged(self.plan.steps_before + min(sound) + 1, term, "blew up", self.place.lr)
        (then, started), now = self._reported, time.monotonic()
        if steps := self._taken - then:
            pace = steps / max(now - started, 1e-9)
            progress = Progress(
                step=self._now,
                steps=self.plan.all_steps,
                losses=dict(zip(terms, (self.step.totals / steps).tolist(), strict=True)),
                lr=self.schedule.rate(self._taken - 1),
                steps_per_second=pace,
                eta_seconds=(self.plan.all_steps - self._now) / pace,
            )
            self.host.report(progress)
            self.step.totals.zero_()
            self._reported = (self._taken, now)

    def _validate(self) -> None:
        # While part of a range is closed, or weights have yet to be zeroed, this is not yet the job's model.
        is_opening = self.step.sampler.opens and self.plan.openness(self._taken) < 1
        if is_opening or (self.step.pruner and self._taken <= self.step.pruner.last_step):
            return
        with self._averaged():
            losses = self.validation.losses()
            loss = self.validation.overall(losses)
            if not math.isfinite(loss):
                raise Diverged(self._now, self.validation.worst_term(losses), "is not finite", self.place.lr)
            best = math.inf if self.place.best_loss is None else self.place.best_loss
            margin = self.plan.early_stopping.min_delta if self.plan.early_stopping else 0
            update: dict[str, object] = {"waited": 0 if loss < best - margin else self.place.waited + 1}
            if loss < best or not self.plan.keep_best:
                update["best_loss"] = loss
                for name, tensor in self.task.state_dict().items():
                    self.best[name].copy_(tensor)
        self.place = self.place.model_copy(update=update)
        self.schedule.observe(loss)
        terms = dict(zip(self.task.space.terms, losses.mean(0).tolist(), strict=True))
        self.host.report(Validated(step=self._now, loss=loss, losses=terms))
        self.task.train()

    def _is_stale(self) -> bool:
        return self.plan.early_stopping is not None and self.place.waited >= self.plan.early_stopping.patience

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Inside, the task has the averaged parameters, though with the exact zeros of the current ones."""
        current = [
            (each.detach(), each.detach().clone()) for each in self.task.parameters() if self.step.averages
        ]
        for (parameter, _), average in zip(current, self.step.averages, strict=True):
            torch.mul(average, parameter != 0, out=parameter)
        try:
            yield
        finally:
            for parameter, saved in current:
                parameter.copy_(saved)

    def _tensors(self) -> dict[str, Tensor]:
        return self.step.tensors() | {f"best/{name}": tensor for name, tensor in self.best.items()}

    def _save(self) -> None:
        self._report()  # a run that has diverged must not be saved
        started = time.monotonic()
        place = self.place.model_copy(update={"step": self._now, "schedule": self.schedule.state})
        self.host.save_checkpoint(
            self._now, Checkpoint(place, self._tensors() | random_state(self.task.device)).encode()
        )
        took = time.monotonic() - started
        self._next_checkpoint = started + max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)
