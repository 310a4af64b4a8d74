"""The training loop: steps, with validation, reports and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from yoto_engine.nn.weights import Weights
from yoto_engine.schedules import Schedule
from yoto_engine.task.trainable import WHOLE_BATCH, Examples, Trainable, count_rows
from yoto_engine.training.acceleration import Accelerated
from yoto_engine.training.batches import Stream, open_feed
from yoto_engine.training.checkpoint import Checkpoint, Snapshot, TrainState, random_state, set_random_state
from yoto_engine.training.norms import learning_norms, settle_norms, step_that_fixes_norms
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner
from yoto_engine.training.step import TrainStep
from yoto_engine.training.validation import Validation
from yoto_spec.errors import InvalidInput, TrainingFailed
from yoto_spec.job.progress import Interrupted, Note, Progress, TrainingCallbacks, Validated

_CHECKPOINT_SECONDS = 15.0
# A large model is saved less often, so that saving takes at most about this share of the time.
_CHECKPOINT_SHARE = 0.03
_BATCHES_BLAMED = 100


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
        task: Trainable,
        plan: TrainingPlan,
        examples: Examples | Stream,
        validation: Validation,
        callbacks: TrainingCallbacks,
        pruner: Pruner | None = None,
    ):
        assert plan.lr is not None
        self.task, self.plan, self.examples = task, plan, examples
        self.validation, self.callbacks = validation, callbacks
        start_loss = validation.overall(validation.untrained) if plan.keeps_start and not pruner else None
        self.state = TrainState(
            step=plan.steps_before,
            lr=plan.lr,
            pruned=pruner is not None,
            best_loss=start_loss,
            edition=plan.edition,
        )
        self.schedule = Schedule(plan.schedule, plan.lr, plan.steps, plan.steps_per_epoch)
        self._fix_norms_at = step_that_fixes_norms(task, plan)
        # A recorded graph would not notice that the norms change their mode.
        capturable = task.replayable and task.device.type == "cuda" and self._fix_norms_at is None
        self.feed = open_feed(examples, plan, task.device, in_place=capturable)
        self.step = TrainStep(task, plan, plan.lr, self.feed.current, validation.ceiling, pruner, capturable)
        self.best = Snapshot(task)
        #: Of several members each keeps its own best parameters, which had these validation losses.
        self._best_of_members = torch.full((task.members,), math.inf, dtype=torch.float64)
        #: The steps that this loop has taken.
        self._taken = 0
        self._last_report = (0, time.monotonic())
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.copy_into(self._tensors())
        set_random_state(checkpoint.tensors, self.task.device)
        self.state = checkpoint.state
        self.schedule.state = checkpoint.state.schedule
        self._taken = checkpoint.state.step - self.plan.steps_before
        self._last_report = (self._taken, time.monotonic())
        self.step.steps_before_divergence.fill_(self._taken)

    def run(self) -> float:
        """Train, and return the validation loss of the parameters that were kept."""
        plan = self.plan
        validate_every = self.schedule.check_every or plan.validate_every
        self._set_training_mode()
        while self._taken < plan.steps and not self._is_out_of_patience():
            if self.callbacks.should_stop():
                self._save()
                raise Interrupted
            self.advance()
            validates = self._taken % validate_every == 0 or self._taken == plan.steps
            if validates or time.monotonic() - self._last_report[1] >= plan.report_seconds:
                self._report()
            if validates and self._is_final_form():
                self._validate()
            if self._is_checkpoint_due():
                self._save()
        if self._taken < plan.steps:
            self.callbacks.report(
                Note(message=f"Stopped early at step {self._now}: the validation loss no longer fell.")
            )
        self.best.restore()
        assert self.state.best_loss is not None
        return self.state.best_loss

    def advance(self) -> None:
        """Take one step."""
        self._prepare(self._taken)
        self._take_step()
        self._taken += 1

    @property
    def _now(self) -> int:
        """The steps of the whole run so far."""
        return self.plan.steps_before + self._taken

    @cached_property
    def _take_step(self) -> Callable[[], None]:
        left = self.plan.steps - self._taken
        return Accelerated(self.step, left, self.callbacks) if self.step.replayable else self.step

    def _prepare(self, step: int) -> None:
        """Put all that depends on the step's number where the step reads it."""
        if step == self._fix_norms_at:
            settle_norms(self.task, self.plan, self.examples)
            self._set_training_mode()
        self.feed.load(step)
        if self.step.pruner:
            self.step.pruner.before(step)
        self.step.optimizer.set_lr(self.schedule.rate(step))
        if self.step.sampler.opens:
            self.step.sampler.opening.fill_(self.plan.openness(step))
        if self.step.averages:
            # Early on the window is a fifth of the steps so far, so that the start is soon forgotten.
            self.step.averaging.fill_(1 / max(min(self.plan.average_over * self.plan.steps, step / 5), 1))

    def _set_training_mode(self) -> None:
        self.task.train()
        if self._fix_norms_at is not None and self._taken >= self._fix_norms_at:
            for norm in learning_norms(self.task):
                norm.eval()

    def _report(self) -> None:
        """Report progress, or raise `Diverged`. This is the one place that waits for the device."""
        good_steps, terms = self.step.steps_before_divergence.tolist(), list(self.task.space.terms)
        if min(good_steps) < self._taken:
            term = terms[good_steps.index(min(good_steps))]
            if self.task.rows_per_draw == WHOLE_BATCH and self.step.totals.isnan().any():
                self._blame_batches(min(good_steps))
            raise Diverged(self.plan.steps_before + min(good_steps) + 1, term, "blew up", self.state.lr)
        (reported_step, reported_at), now = self._last_report, time.monotonic()
        if steps := self._taken - reported_step:
            pace = steps / max(now - reported_at, 1e-9)
            progress = Progress(
                step=self._now,
                steps=self.plan.all_steps,
                losses=dict(zip(terms, (self.step.totals / steps).tolist(), strict=True)),
                lr=self.schedule.rate(self._taken - 1),
                steps_per_second=pace,
                eta_seconds=(self.plan.all_steps - self._now) / pace,
            )
            self.callbacks.report(progress)
            self.step.totals.zero_()
            self._last_report = (self._taken, now)

    @torch.no_grad()
    def _blame_batches(self, good_steps: int) -> None:
        """Refuse a loss that some batch makes NaN even with sound parameters, since no rate would help."""
        self.best.restore()
        task = self.task.eval()
        # A stream does not repeat the batch that failed, so look for long enough to meet another like it.
        for step in range(min(2 * good_steps + _BATCHES_BLAMED, self.plan.steps)):
            self.feed.load(step)
            for batch in self.feed.current:
                weights = Weights.repeat(task.space, task.space.middle, count_rows(batch), task.device)
                for term, loss in task.losses(batch, weights).items():
                    if loss.isnan().any():
                        raise InvalidInput(
                            f"the loss {term} is NaN on some training batches, whatever the rate. A mean of "
                            "no examples is NaN: return loss[mask] in place of loss[mask].mean(). "
                            "Otherwise look for NaN in the data, and for a division by zero"
                        )

    def _is_final_form(self) -> bool:
        """Whether the network could be the job's model: ranges open, weights pruned and norms fixed."""
        is_opening = self.step.sampler.opens and self.plan.openness(self._taken) < 1
        is_pruning = self.step.pruner is not None and self._taken <= self.step.pruner.last_step
        awaits_norms = self._fix_norms_at is not None and self._taken <= self._fix_norms_at
        return not (is_opening or is_pruning or awaits_norms)

    def _validate(self) -> None:
        with self._averaged():
            losses, by_member = self.validation.losses_by_member()
            loss = self.validation.overall(losses)
            if not math.isfinite(loss):
                raise Diverged(self._now, self.validation.worst_term(losses), "is not finite", self.state.lr)
            best = math.inf if self.state.best_loss is None else self.state.best_loss
            margin = self.plan.early_stopping.min_delta if self.plan.early_stopping else 0
            update: dict[str, object] = {"waited": 0 if loss < best - margin else self.state.waited + 1}
            if loss < best or not self.plan.keep_best:
                update["best_loss"] = loss
            if self.task.members > 1 and self.plan.keep_best:
                self._keep_best_members(by_member)
            elif "best_loss" in update:
                self.best.update()
        self.state = self.state.model_copy(update=update)
        self.schedule.observe(loss)
        terms = dict(zip(self.task.space.terms, losses.mean(0).tolist(), strict=True))
        self.callbacks.report(Validated(step=self._now, loss=loss, losses=terms))
        self._set_training_mode()

    def _keep_best_members(self, by_member: list[Tensor]) -> None:
        for member, losses in enumerate(by_member):
            if (loss := self.validation.overall(losses)) < self._best_of_members[member]:
                self._best_of_members[member] = loss
                for name, parameter in self.task.named_parameters():
                    kept, current = self.best.tensors[name], parameter.detach()
                    kept.chunk(len(by_member))[member].copy_(current.chunk(len(by_member))[member])

    def _is_out_of_patience(self) -> bool:
        return self.plan.early_stopping is not None and self.state.waited >= self.plan.early_stopping.patience

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Give the task its averaged parameters inside the block. Those that are exactly zero stay zero."""
        current = [parameter.clone() for parameter in self.step.averaged]
        for parameter, average in zip(self.step.averaged, self.step.averages, strict=True):
            parameter.copy_(torch.where(parameter == 0, parameter, average))
        try:
            yield
        finally:
            for parameter, saved in zip(self.step.averaged, current, strict=True):
                parameter.copy_(saved)

    def _tensors(self) -> dict[str, Tensor]:
        best = {f"best/{name}": tensor for name, tensor in self.best.tensors.items()}
        of_members = {"best of members": self._best_of_members} if self.task.members > 1 else {}
        return self.step.tensors() | best | of_members

    def _is_checkpoint_due(self) -> bool:
        if self.plan.checkpoint_every:
            return self._taken % self.plan.checkpoint_every == 0
        return time.monotonic() > self._next_checkpoint

    def _save(self) -> None:
        if not self.plan.saves_checkpoints:
            return
        self._report()  # a run that has diverged must not be saved
        started = time.monotonic()
        state = self.state.model_copy(update={"step": self._now, "schedule": self.schedule.state})
        checkpoint = Checkpoint(state, self._tensors() | random_state(self.task.device))
        self.callbacks.save_checkpoint(self._now, checkpoint.encode())
        took = time.monotonic() - started
        self._next_checkpoint = started + max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)
