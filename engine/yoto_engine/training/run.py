"""A whole run: find a rate if need be, train, and prune if asked; from the start or from a checkpoint."""

from dataclasses import replace

import torch

from yoto_engine.evaluation.scoring import chunks
from yoto_engine.nn.conditioning import follow_saved
from yoto_engine.nn.weights import Weights
from yoto_engine.task.trainable import Batched, Examples, Trainable, count_rows
from yoto_engine.training.batches import Stream, keep_on_device
from yoto_engine.training.checkpoint import Checkpoint, Snapshot
from yoto_engine.training.loop import Diverged, Loop
from yoto_engine.training.norms import settle_norms, step_that_fixes_norms
from yoto_engine.training.opening import with_opening_ends
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner
from yoto_engine.training.rate_search import search_rate
from yoto_engine.training.validation import Validation
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Note, Started, TrainingCallbacks
from yoto_spec.job.spec import Training

_ROWS_CHECKED = 3


def run(
    task: Trainable, job: Training, training: Examples, held_out: Examples, callbacks: TrainingCallbacks
) -> float:
    """Train a task in place with a job's settings, and return its validation loss."""
    rows = count_rows(training)
    return run_plan(task, TrainingPlan.of(job, task.defaults(rows), rows), training, held_out, callbacks)


def run_plan(
    task: Trainable,
    plan: TrainingPlan,
    training: Examples | Stream,
    held_out: Examples | Batched,
    callbacks: TrainingCallbacks,
) -> float:
    """Train a task in place, and return its validation loss."""
    _check_losses(task, held_out)
    stages = _Stages(task, plan, training, held_out, callbacks)
    loss = stages.run()
    if step_that_fixes_norms(task, plan) is None:
        settle_norms(task, plan, stages.training)
    task.eval().calibrate(batch for _, batch in chunks(held_out, plan.chunk, task.device))
    if not stages.validation.has_learnt(loss):
        callbacks.report(
            Note(message="Training did not lower the validation loss; check the inputs and the rate.")
        )
    return loss


class _Stages:
    """The search for a rate, the training and the pruning. A checkpoint skips those that are over."""

    def __init__(
        self,
        task: Trainable,
        plan: TrainingPlan,
        training: Examples | Stream,
        held_out: Examples | Batched,
        callbacks: TrainingCallbacks,
    ):
        self.task, self.plan, self.callbacks = task, plan, callbacks
        self.checkpoint = Checkpoint.first_whole(callbacks.checkpoints())
        if self.checkpoint:
            follow_saved(task, self.checkpoint.task_state())  # its FiLM may be on other layers than today's
        self.training = keep_on_device(training, task.device)
        self.validation = Validation(task, keep_on_device(held_out, task.device), plan.chunk)

    def run(self) -> float:
        resumed = self.checkpoint.state if self.checkpoint else None
        self.callbacks.report(
            Started(
                steps=self.plan.all_steps,
                device=self.task.device.type,
                batch_size=self.plan.batch_size,
                resumed_from=resumed.step if resumed else None,
            )
        )
        is_searched = self.plan.lr is None
        if resumed:
            self.plan = replace(self.plan, lr=resumed.lr)
        elif is_searched:
            search = search_rate(self.task, self.plan, self.training, self.validation, self.callbacks)
            self.callbacks.report(search)
            self.plan = replace(self.plan, lr=search.chosen)
        if resumed and resumed.pruned:
            return self._prune()
        if self.plan.finds_opening:
            self.task.space = with_opening_ends(self.task, self.plan, self.training, self.validation)
        loss = self._train_lowering_rate() if is_searched or self.plan.lr_is_guess else self._train()
        return self._prune() if self.plan.prune else loss

    def _train(self) -> float:
        loop = self._loop(self.plan)
        loss = loop.run()
        if self.validation.is_hopeless(loss):
            term = self.validation.worst_term(self.validation.losses())
            cause = "ended far above its start on the validation rows"
            if not self.plan.keep_best:
                cause += " (if its training loss fell, the model overfitted: set keep to best)"
            raise Diverged(self.plan.steps, term, cause, loop.state.lr)
        return loss

    def _train_lowering_rate(self) -> float:
        """Train at a rate that we chose, and start again at a third of it while the run diverges."""
        start = Snapshot(self.task)
        while True:
            try:
                return self._train()
            except Diverged:
                assert self.plan.lr is not None
                lr = self.plan.lr / 3
                if lr < self.plan.typical_lr / 1000:
                    raise
            self.callbacks.report(Note(message=f"Training diverged, and starts again at the rate {lr:.3g}."))
            self.plan = replace(self.plan, lr=lr)
            start.restore()
            torch.manual_seed(self.plan.seed)

    def _prune(self) -> float:
        assert self.plan.prune is not None
        pruner = Pruner(self.task, self.plan.prune, self.plan.steps_after)
        if self.plan.steps_after:
            return self._loop(self.plan.fine_tuning(), pruner).run()
        pruner.before(0)
        return self.validation.overall(self.validation.losses())

    def _loop(self, plan: TrainingPlan, pruner: Pruner | None = None) -> Loop:
        """Set up a stage's loop. The first one carries on from the checkpoint."""
        loop = Loop(self.task, plan, self.training, self.validation, self.callbacks, pruner)
        if self.checkpoint:
            loop.resume(self.checkpoint)
            self.checkpoint = None
        return loop


@torch.no_grad()
def _check_losses(task: Trainable, examples: Examples | Batched) -> None:
    """Refuse a loss that is already a mean over its batch: it would train, and λ would do nothing."""
    _, batch = next(chunks(examples, _ROWS_CHECKED, task.device))
    rows = count_rows(batch)
    losses = task.eval().losses(batch, Weights.repeat(task.space, task.space.middle, rows, task.device))
    for term in task.space.terms:
        if term not in losses:
            raise InvalidInput(f"the task gives no loss for its term {term}; return one under that name")
        shape = list(losses[term].shape)
        if shape != [rows]:
            fix = "reduce the other axes" if shape else "do not average over the batch (reduction='none')"
            raise InvalidInput(
                f"the loss {term} has shape {shape} for {rows} examples, and needs one value each; "
                f"{fix}, as in loss.flatten(1).mean(1)"
            )
