"""What the held-out rows say about a supervised model: its skill, its inputs, and reasons for doubt."""

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.evaluation.baseline import distributions
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.formats.ports import Array, is_column
from yoto_engine.nn.nests import map_tensors
from yoto_engine.nn.weights import Weights
from yoto_engine.task.trainable import count_rows
from yoto_engine.tasks.supervised.classes import ClassHead
from yoto_engine.tasks.supervised.examples import Inputs, TableExamples
from yoto_engine.tasks.supervised.task import Supervised
from yoto_spec.errors import quote
from yoto_spec.model.baseline import Baseline, Decision
from yoto_spec.model.findings import Concern, Findings
from yoto_spec.model.fronts import SKILL, Front
from yoto_spec.model.manifest import Port

# Importance is measured on this many rows, or on fewer of a wide table: it takes a pass for each input.
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 2000, 200, 100_000
_MOST_ROWS_FOR_LEAKS = 20_000
_LEAK_BINS = 50
# An input gives a target away if it alone removes this share of the log loss of some class, or of a number's
# variance, and this much of the model's skill rests on it.
_LEAKS_CLASS, _LEAKS_NUMBER, _RELIED_ON = 0.8, 0.99, 0.4


def findings(task: Supervised, rows: Rows, examples: TableExamples, front: Front) -> Findings:
    """`examples` are those of the held-out `rows`, on which the `front` was measured."""
    skill, importance = front.skill(), _importance(task, examples)
    concerns = [
        Concern(
            kind="constant",
            columns=[target],
            message=f"On the held-out rows the model predicts {quote(target)} no better than a constant.",
        )
        for target in front.no_better_than_constant()
    ]
    sample = rows[:: len(rows) // _MOST_ROWS_FOR_LEAKS + 1]
    relied_on = [
        port
        for port in task.blueprint.inputs
        if is_column(port) and importance[port.name] > _RELIED_ON / len(task.heads)
    ]
    for head in task.heads:
        for port in relied_on:
            if _gives_away(sample, port, head.ports[0]):
                message = (
                    f"{quote(port.name)} alone all but gives {quote(head.column)} away. If it is not known "
                    "yet when a prediction is needed, the front is too good: add it to task.ignore."
                )
                concerns.append(Concern(kind="leak", columns=[port.name, head.column], message=message))
    if front.shifted:
        message = (
            f"The test rows are unlike the training rows in {', '.join(map(quote, front.shifted))}. "
            "If the data goes on changing, the front may not hold for new rows."
        )
        concerns.append(Concern(kind="shift", columns=front.shifted, message=message))
    return Findings(skill=skill, importance=importance, concerns=concerns)


def steady_ports(task: Supervised) -> list[Port]:
    """The inputs that are expected to stay as they were in training: not dates, nor what grows with time."""
    return [port for port in task.blueprint.inputs if port.type == "category" or port.bounds]


def baseline(task: Supervised, training: Rows) -> Baseline:
    """What a server compares its requests and decisions with, in order to notice drift."""
    head, decision = task.heads[0], None
    if len(task.heads) == 1 and isinstance(head, ClassHead) and head.target.positive is not None:
        decision = Decision(output=head.column, positive=head.target.labels[head.target.positive])
    return Baseline(inputs=distributions(steady_ports(task), training), decision=decision)


@torch.no_grad()
def _importance(task: Supervised, examples: TableExamples) -> dict[str, float]:
    """How much of the targets' mean skill is lost when an input is shuffled among the rows."""
    ports = task.blueprint.inputs
    most = _FEWEST_ROWS if task.pictures else min(max(_MOST_CELLS // len(ports), _FEWEST_ROWS), _MOST_ROWS)
    with same_noise(task.device):
        chosen = torch.randperm(count_rows(examples))[:most]
    batch = map_tensors(lambda tensor: tensor[chosen].to(task.device), examples)
    weights = Weights.repeat(task.space, task.space.middle, len(chosen), task.device)

    def skill(inputs: Inputs) -> float:
        metrics = task.eval().scores(batch._replace(inputs=inputs), weights).metrics
        statistics = [metrics[f"{head.column}.{SKILL}"] for head in task.heads]
        return float(
            torch.stack([each.value(each.parts.sum(0)) for each in statistics]).nan_to_num(0, 0, 0).mean()
        )

    whole = skill(batch.inputs)
    lost = {port.name: round(whole - skill(_shuffled(task, batch.inputs, port)), 4) for port in ports}
    return dict(sorted(lost.items(), key=lambda item: item[1], reverse=True))


def _shuffled(task: Supervised, inputs: Inputs, port: Port) -> Inputs:
    """The inputs with one port's values moved down a row. The rows are in random order."""

    def roll(tensor: Tensor | None, names: list[str]) -> Tensor | None:
        if tensor is None:
            return None
        is_own = torch.tensor([name == port.name for name in names], device=tensor.device)
        return tensor.roll(1, 0).where(is_own, tensor)

    def roll_one(tensors: list[Tensor], kind: str) -> list[Tensor]:
        ports = [each for each in task.blueprint.inputs if each.type == kind]
        return [each.roll(1, 0) if own == port else each for each, own in zip(tensors, ports, strict=True)]

    cells, numbers = inputs.cells, task.blueprint.numbers
    if cells is not None:
        cells = cells._replace(
            knots=roll(cells.knots, numbers),
            fractions=roll(cells.fractions, numbers),
            labels=roll(
                cells.labels, [each.name for each in task.blueprint.inputs if each.type == "category"]
            ),
            words=roll_one(cells.words, "text"),
        )
    return Inputs(cells, roll_one(inputs.pictures, "image"))


def _gives_away(rows: Rows, port: Port, target: Port) -> bool:
    """Whether the mean target of the other rows with a like value of `port` all but equals a row's own."""
    values, truth = rows.read(port), rows.read(target)
    values, truth = values[~np.isnan(truth)], truth[~np.isnan(truth)]
    if port.type != "category" and len(np.unique(values)) > _LEAK_BINS:
        edges = np.nanquantile(values, np.linspace(0, 1, _LEAK_BINS, endpoint=False))
        values = np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right"))
    bins = np.unique(values, return_inverse=True)[1]

    def from_others(own: Array) -> Array:
        """With a tenth of an average row added, so that no prediction is certain."""
        totals, sizes = np.bincount(bins, own)[bins] - own, np.bincount(bins)[bins] - 1
        return np.asarray((totals + 0.1 * own.mean()) / (sizes + 0.1))

    if target.type == "number":
        ranks = np.searchsorted(np.sort(truth), truth).astype(float)  # so that outliers do not decide
        return bool(np.mean((ranks - from_others(ranks)) ** 2) < (1 - _LEAKS_NUMBER) * ranks.var())
    classes, counts = np.unique(truth, return_counts=True)
    for label in classes[(counts >= 10) & (counts < len(truth))][:_LEAK_BINS]:
        actual = (truth == label).astype(float)
        if _log_loss(from_others(actual), actual) < (1 - _LEAKS_CLASS) * _log_loss(actual.mean(), actual):
            return True
    return False


def _log_loss(probability: Array | float, actual: Array) -> float:
    return float(-np.log(np.where(actual, probability, 1 - probability)).mean())
