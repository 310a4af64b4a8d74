"""A whole run: find a rate if need be, train, and prune if asked; from the start or from a checkpoint."""

from dataclasses import replace
from typing import Any

import torch

from yoto_engine.evaluation.scoring import chunks
from yoto_engine.nn.weights import Weights
from yoto_engine.task.protocol import Batch, Task, count_rows
from yoto_engine.training.batches import place
from yoto_engine.training.checkpoint import Checkpoint
from yoto_engine.training.loop import Diverged, Loop
from yoto_engine.training.norms import settle_norms
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner
from yoto_engine.training.rate_search import search_rate
from yoto_engine.training.validation import Validation
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Note, Started, TrainingCallbacks
from yoto_spec.job.spec import Training


def run(
    task: Task[Any, Any], job: Training, training: Batch, held_out: Batch, host: TrainingCallbacks
) -> float:
    """Train a task in place, and return its validation loss."""
    rows = count_rows(training)
    plan = TrainingPlan.of(job, task.defaults(rows), rows)
    training = place(training, task.device)
    _check_losses(task, held_out)
    validation = Validation(task, place(held_out, task.device), plan.chunk)
    checkpoint = Checkpoint.first_whole(host.checkpoints())
    resumed_from = checkpoint.place.step if checkpoint else None
    host.report(
        Started(
            steps=plan.all_steps,
            device=task.device.type,
            batch_size=plan.batch_size,
            resumed_from=resumed_from,
        )
    )

    lr = checkpoint.place.lr if checkpoint else plan.lr
    if lr is None:
        host.report(search := search_rate(task, plan, training, validation, host))
        lr = search.chosen
    is_searched, plan = plan.lr is None, replace(plan, lr=lr)
    start = {name: tensor.clone() for name, tensor in task.state_dict().items() if is_searched}

    def train(stage: TrainingPlan, pruner: Pruner | None = None) -> float:
        loop = Loop(task, stage, training, validation, host, pruner)
        if checkpoint and (checkpoint.place.pruned, checkpoint.place.lr) == (loop.place.pruned, stage.lr):
            loop.resume(checkpoint)
        loss = loop.run()
        if pruner is None and validation.is_hopeless(loss):
            term = validation.worst_term(validation.losses())
            cause = "ended far above its start on the validation rows"
            if not plan.keep_best:
                cause += " (if its training loss fell, the model overfitted: set keep to best)"
            raise Diverged(plan.steps, term, cause, loop.place.lr)
        return loss

    while not (checkpoint and checkpoint.place.pruned):
        try:
            loss = train(plan := replace(plan, lr=lr))
            break
        except Diverged:
            # A rate that the search chose is ours to correct.
            if not is_searched or (lr := lr / 3) < plan.typical_lr / 1000:
                raise
            host.report(Note(message=f"Training diverged, and starts again at the rate {lr:.3g}."))
            task.load_state_dict(start)
            torch.manual_seed(plan.seed)
    if job.prune is not None:
        pruner = Pruner(task, job.prune, plan.steps_after)
        if plan.steps_after:
            loss = train(plan.fine_tuning(), pruner)
        else:
            pruner.before(0)
            loss = validation.overall(validation.losses())
    settle_norms(task, plan, training)
    task.eval().calibrate(batch for _, batch in chunks(held_out, plan.chunk, task.device))
    if not validation.has_learnt(loss):
        host.report(
            Note(message="Training did not lower the validation loss; check the inputs and the rate.")
        )
    return loss


@torch.no_grad()
def _check_losses(task: Task[Any, Any], examples: Batch) -> None:
    """A loss that is already a mean over its batch would train without complaint, and λ would do nothing."""
    batch = {name: tensor[:3].to(task.device) for name, tensor in examples.items()}
    rows = count_rows(batch)
    losses = task.eval().losses(batch, Weights.repeat(task.space, task.space.middle, rows, task.device))
    for term in task.space.terms:
        if term not in losses:
            raise InvalidInput(f"the task gives no loss for its term {term}; return one under that name")
        if (shape := tuple(losses[term].shape)) != (rows,):
            fix = "do not average over the batch (reduction='none')" if not shape else "reduce the other axes"
            raise InvalidInput(
                f"the loss {term} has shape {list(shape)} for {rows} examples, and needs one value each; "
                f"{fix}, as in loss.flatten(1).mean(1)"
            )
