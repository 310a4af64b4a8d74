"""Finding the λ that validates best, by gradient descent on λ (Lorraine and Duvenaud, 2018)."""

from typing import Any

import torch
from torch import Tensor

from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import chunks, same_noise
from yoto_engine.export.bundle import restore_unchanged
from yoto_engine.jobs.validate import error_blocks
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_engine.jobs.warm_start.seen import Seen
from yoto_engine.nn.devices import choose_device
from yoto_engine.nn.weights import Weights, spread_points
from yoto_engine.task.protocol import Task, count_rows
from yoto_engine.task.trainable import Examples
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.goals import Resolution
from yoto_spec.model.manifest import Bundle

_DESCENT_STEPS = 25
_STARTS = 5


def tune(bundle: Bundle, history: list[Ancestor], loss: str | None) -> Resolution:
    """The λ with the lowest validation loss in one term (by default the first), by gradient descent."""
    spec, space = bundle.manifest.training_job("tune"), bundle.manifest.space
    term = next(iter(space.terms)) if loss is None else loss
    if term not in space.terms:
        raise InvalidInput(f"loss: the model has no term {quote(term)}; {suggest(term, space.terms)}")
    if not space.ranges or space.sampling == "one_hot":
        raise InvalidInput("the model has no range of weights to descend along; train it with one")
    if not history or history[-1].spec != spec:
        raise InvalidInput("the dataset that trained this version has been deleted; upload it again")
    task = restore_unchanged(bundle).to(choose_device("auto")).requires_grad_(False)
    parts = Seen(history).splits[-1]
    rows = parts.validation
    examples = task.examples(rows)
    best = descend(task, examples, term)
    (point,) = measure_front(task, examples, error_blocks(spec, parts, rows), [best]).points
    return Resolution(weights=point.weights, metrics=point.metrics, losses=point.losses)


def descend(task: Task[Any, Any], examples: Examples, term: str) -> dict[str, float]:
    """Descend by the gradient's sign, in strides that halve when it turns, so that no rate needs choosing."""
    points = (
        Weights.repeat(task.space, point, 1, task.device) for point in spread_points(task.space, _STARTS)
    )
    starts = [torch.cat(list(weights.positions.values())) for weights in points]
    visited = [(*_slope(task, examples, term, start), start) for start in starts]
    _, gradient, position = min(visited, key=lambda visit: visit[0])
    stride = torch.full_like(position, 1 / (_STARTS - 1))
    for _ in range(_DESCENT_STEPS):
        moved = (position - stride * gradient.sign()).clamp(-1, 1)
        if (moved - position).abs().max() < 1e-2:
            break
        loss, turned = _slope(task, examples, term, moved)
        stride = torch.where(turned * gradient < 0, stride / 2, stride)
        gradient, position = turned, moved
        visited.append((loss, gradient, position))
    _, _, best = min(visited, key=lambda visit: visit[0])
    return task.space.at(((best + 1) / 2).tolist())


def _slope(task: Task[Any, Any], examples: Examples, term: str, position: Tensor) -> tuple[float, Tensor]:
    """A term's mean loss at a position, and its gradient, a chunk of rows at a time."""
    position = position.clone().requires_grad_()
    rows = count_rows(examples)
    total, gradient = 0.0, torch.zeros_like(position)
    with same_noise(task.device):
        for _, batch in chunks(examples, task.defaults(rows).chunk, task.device):
            weights = Weights.at(task.space, position.expand(count_rows(batch), -1))
            loss = task.losses(batch, weights)[term].sum() / rows
            total += loss.item()
            if loss.requires_grad:
                gradient += torch.autograd.grad(loss, position)[0]
    return total, gradient
