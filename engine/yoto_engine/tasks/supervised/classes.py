"""The head for a target that is one of some classes."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import UNSEEN, Array
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Statistic, gap, mean, share
from yoto_engine.task.protocol import Batch
from yoto_engine.tasks.supervised.targets import ClassTarget
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.objectives import FairnessGap, OnClasses
from yoto_spec.model.manifest import Port

#: A gap exists only over many rows, so this many share each λ.
ROWS_PER_GAP = 512
# A gap is trained on sigmoid(margin · this) in place of the decision. A plain sigmoid is too unlike one.
_SHARPNESS = 3.0


class ClassHead(nn.Module):
    """When mistakes on class k cost cₖ, the best logits are the true ones plus ln cₖ.

    That shift is built in. It moves the decisions, and the probabilities that are reported leave it out.
    """

    log_priors: Tensor
    is_positive: Tensor

    def __init__(self, column: str, objectives: Mapping[str, OnClasses], target: ClassTarget):
        super().__init__()
        self.column = column
        self.target = target
        self.gaps = {term: each for term, each in objectives.items() if isinstance(each, FairnessGap)}
        self.log_losses = {term: each.kind for term, each in objectives.items() if term not in self.gaps}
        #: Whether the head alone follows its terms' weights, with no help from FiLM.
        self.follows_weights = not self.gaps
        self.width = len(target.labels)
        self.ports = [
            Port(name=column, type="category", labels=target.labels),
            Port(name=f"{column}_probability", type="tensor", shape=(self.width,), labels=target.labels),
        ]
        positive = [float(index == target.positive) for index in range(self.width)]
        self.register_buffer("is_positive", torch.tensor(positive), persistent=False)
        self.register_buffer("log_priors", torch.tensor(target.priors).log(), persistent=False)

    def examples(self, rows: Rows) -> tuple[dict[str, Tensor], Tensor]:
        """What the losses read, and which rows have a target."""
        codes = _known(rows, self.ports[0])
        examples = {"target": torch.from_numpy(np.nan_to_num(codes)).long()}
        for name, groups in self.target.groups.items():
            members = _known(rows, Port(name=name, type="category", labels=groups))
            examples[f"in {name}"] = torch.from_numpy(members[:, None] == np.arange(len(groups)))
        return examples, torch.from_numpy(~np.isnan(codes))

    def losses(self, outputs: Tensor, batch: Batch, weights: Weights) -> dict[str, Tensor]:
        logits = self._deciding_logits(outputs, weights)
        losses = {term: loss * batch["count"] for term, loss in self._log_losses(logits, batch).items()}
        rows = len(logits)
        for term, statistic in self._gaps(self._soft_decision(logits), batch, 0).items() if self.gaps else ():
            parts = nn.functional.pad(statistic.parts, (0, 0, 0, -rows % ROWS_PER_GAP))
            gaps = statistic.value(parts.unflatten(0, (-1, ROWS_PER_GAP)).sum(1))
            losses[term] = gaps[:, None].expand(-1, ROWS_PER_GAP).flatten()[:rows]
        return losses

    def scores(self, outputs: Tensor, batch: Batch, weights: Weights) -> tuple[dict[str, Statistic], ...]:
        logits, count = self._deciding_logits(outputs, weights), batch["count"]
        losses = {term: mean(loss, count) for term, loss in self._log_losses(logits, batch).items()}
        decision = logits.argmax(1)
        metrics = {"accuracy": share(decision == batch["target"], count)}
        if self.target.positive is not None:
            predicted, actual = self.is_positive[decision], self.is_positive[batch["target"]]
            metrics |= {
                "recall": share(predicted, count * actual),
                "precision": share(actual, count * predicted),
                "false_positive_rate": share(predicted, count * (1 - actual)),
                "positive_rate": share(predicted, count),
                "mean_probability": mean((outputs + self.log_priors).softmax(1) @ self.is_positive, count),
            }
            losses |= self._gaps(self._soft_decision(logits), batch)
            for term, statistic in self._gaps(predicted, batch).items():
                kind = self.gaps[term].kind
                is_only = [each.kind for each in self.gaps.values()].count(kind) == 1
                metrics[kind if is_only else f"{kind}.{self.gaps[term].group}"] = statistic
        return losses, metrics

    def answer(self, outputs: Tensor, weights: Weights) -> dict[str, Tensor]:
        decision, probability = self.ports
        return {
            decision.name: self._deciding_logits(outputs, weights).argmax(1),
            probability.name: (outputs + self.log_priors).softmax(1),
        }

    def _deciding_logits(self, outputs: Tensor, weights: Weights) -> Tensor:
        logits = outputs + self.log_priors
        if set(self.log_losses.values()) == {"cross_entropy"}:
            return logits
        first, *rest = (
            weights[term][:, None] * self._charged(kind) for term, kind in self.log_losses.items()
        )
        return logits + (sum(rest, first) + 1e-12).log()

    def _charged(self, kind: str) -> Tensor:
        """For each class, whether a term of this kind counts its rows."""
        if kind == "cross_entropy":
            return torch.ones_like(self.is_positive)
        return self.is_positive if kind == "false_negative" else 1 - self.is_positive

    def _log_losses(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        loss = nn.functional.cross_entropy(logits, batch["target"], reduction="none")
        return {
            term: loss if kind == "cross_entropy" else loss * self._charged(kind)[batch["target"]]
            for term, kind in self.log_losses.items()
        }

    def _soft_decision(self, logits: Tensor) -> Tensor:
        return (_SHARPNESS * logits).softmax(1) @ self.is_positive

    def _gaps(self, predicted: Tensor, batch: Batch, alone: float = math.nan) -> dict[str, Statistic]:
        gaps = {}
        for term, objective in self.gaps.items():
            strata = batch["count"][:, None]
            if objective.kind == "odds_gap":
                actual = self.is_positive[batch["target"]]
                strata = strata * torch.stack([actual, 1 - actual], dim=1)
            gaps[term] = gap(
                predicted, strata[:, :, None] * batch[f"in {objective.group}"][:, None, :], alone
            )
        return gaps


def _known(rows: Rows, port: Port) -> Array:
    """A column of classes or groups. Passing over an unknown label would falsify the metrics."""
    codes = rows.read(port)
    if len(unknown := np.flatnonzero(codes == UNSEEN)):
        own, labels = rows.labels(port.name)
        label = labels[own[unknown[0]]]
        raise InvalidInput(
            f"dataset: {quote(port.name)} is {quote(label)} in data row {rows.index[unknown[0]] + 1}, "
            f"which the training data lacks; {suggest(str(label), map(str, port.labels or ()))}"
        )
    return codes
