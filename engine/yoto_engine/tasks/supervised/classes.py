"""The head for a target that is one of some classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic, auc, calibration_error, mean, share, skill
from yoto_engine.tasks.supervised.fairness import Fairness
from yoto_engine.tasks.supervised.head import Head, Truth
from yoto_engine.tasks.supervised.objectives.base import ClassLoss, Gap
from yoto_engine.tasks.supervised.targets import ClassTarget, read_labels
from yoto_spec.job.objectives import OnColumn
from yoto_spec.model.fronts import SKILL
from yoto_spec.model.manifest import Port

# A gap is trained on sigmoid(margin · this) in place of the decision. A plain sigmoid is too unlike one.
_SHARPNESS = 3.0
# A calibration is a factor on the network's logits and one on those of the priors, chosen among these.
_UNCALIBRATED = [1.0, 1.0]
_SCALES = (2 ** (np.arange(-8, 17) / 8)).tolist()
_MOST_CALIBRATION_CELLS = 200_000


class Classes(NamedTuple):
    label: Tensor
    #: For each gap, which of its groups each row is in.
    groups: dict[str, Tensor]


class ClassHead(Head[Classes]):
    """When mistakes on class k cost cₖ, the best logits are the true ones plus ln cₖ.

    That shift is built in, and so is that of any gaps. They move the decisions, and the probabilities that
    are reported leave them out.
    """

    log_priors: Tensor
    is_positive: Tensor

    def __init__(
        self,
        column: str,
        configs: Mapping[str, OnColumn],
        target: ClassTarget,
        members: int,
        is_first_edition: bool,
    ):
        """In the first edition's network, gaps act through FiLM, and probabilities are not calibrated."""
        super().__init__(column, configs, target.mean_costs)
        self.target = target
        self.errors: dict[str, ClassLoss[Any]] = {
            term: each for term, each in self.objectives.items() if isinstance(each, ClassLoss)
        }
        self.has_class_costs = any(len(each.config.charges) == 1 for each in self.errors.values())
        gaps = {term: each for term, each in self.objectives.items() if isinstance(each, Gap)}
        self.fairness = Fairness(gaps, target, self.has_class_costs) if gaps else None
        self.classes = len(target.labels)
        self.width = self.classes + (self.fairness.width if self.fairness and not is_first_edition else 0)
        is_one_loss = len(self.errors) == 1 or all(each.is_log_loss for each in self.errors.values())
        self.follows_weights = is_one_loss and not (gaps and is_first_edition)
        self.ports = [
            Port(name=column, type="category", labels=target.labels),
            Port(name=f"{column}_probability", type="tensor", shape=(self.classes,), labels=target.labels),
        ]
        positive = [float(index == target.positive) for index in range(self.classes)]
        self.register_buffer("is_positive", torch.tensor(positive), persistent=False)
        self.register_buffer("log_priors", torch.tensor(target.priors).log(), persistent=False)
        if not is_first_edition:
            self.add_calibration(_UNCALIBRATED, members)

    def read_target(self, rows: Rows) -> tuple[Classes, Tensor]:
        labels = torch.from_numpy(read_labels(rows, self.ports[0]))
        groups = self.fairness.memberships(rows) if self.fairness else {}
        return Classes(labels.nan_to_num().long(), groups), ~labels.isnan()

    def losses(self, outputs: Tensor, truth: Truth[Classes], weights: Weights) -> dict[str, Tensor]:
        (label, groups), count = truth.target, truth.count
        plain = shifted = self._with_costs(self._logits(outputs, None), weights)
        losses = self._error_losses(plain, label)
        if self.width > self.classes:
            # Errors are charged twice: to the probability, and to the shift that makes the decision fair.
            shifted = plain.detach() + self._fair_shift(outputs, weights)
            losses = {term: losses[term] + loss for term, loss in self._error_losses(shifted, label).items()}
        losses = {term: loss * count for term, loss in losses.items()}
        if self.fairness:
            soft, unshifted = self._soft_decision(shifted), self._soft_decision(plain)
            losses |= self.fairness.losses(soft, unshifted, self.is_positive[label], groups, count)
        return losses

    def scores(
        self, outputs: Tensor, truth: Truth[Classes], weights: Weights, member: Tensor | None
    ) -> Scores:
        (label, groups), count = truth.target, truth.count
        logits = self._logits(outputs, self.calibration_of(member) if self.is_calibrated else None)
        deciding = self._deciding_logits(logits, outputs, weights)
        losses = {term: mean(loss, count) for term, loss in self._error_losses(deciding, label).items()}
        decision = deciding.max(1).indices
        metrics = {"accuracy": share(decision == label, count)}
        if self.target.positive is not None:
            predicted, actual = self.is_positive[decision], self.is_positive[label]
            metrics |= {
                "recall": share(predicted, count * actual),
                "precision": share(actual, count * predicted),
                "false_positive_rate": share(predicted, count * (1 - actual)),
                "positive_rate": share(predicted, count),
            }
            mistakes = {term: (predicted != actual) * self._charged(term)[label] for term in self.costs}
            metrics |= self.total_cost(mistakes, truth)
            if self.fairness:
                soft, unshifted = map(self._soft_decision, (deciding, self._with_costs(logits, weights)))
                losses |= self.fairness.held_out_losses(soft, unshifted, actual, groups, count)
                metrics |= self.fairness.metrics(predicted, actual, groups, count)
                metrics |= self.fairness.group_rates(predicted, actual, groups, count)
        return Scores(losses, metrics | self._probability_metrics(_log_softmax(logits), label, count))

    def answer(self, outputs: Tensor, weights: Weights, times: Tensor | None) -> dict[str, Tensor]:
        decision, probability = self.ports
        logits = self._logits(outputs, self.calibration if self.is_calibrated else None)
        return {
            decision.name: self._deciding_logits(logits, outputs, weights).argmax(1),
            probability.name: logits.softmax(1),
        }

    def fit_calibration(self, outputs: Tensor, truth: Truth[Classes]) -> list[float]:
        """The factors on the logits with the least log loss (temperature scaling; Guo et al., 2017)."""
        if self.fairness:  # the shifts were trained for the logits as they are
            return _UNCALIBRATED
        sample = slice(None, None, outputs.numel() // _MOST_CALIBRATION_CELLS + 1)
        outputs, label, count = outputs[sample], truth.target.label[sample], truth.count[sample]
        # One imagined mistake keeps rows without any from asking for certainty (Platt, 1999).
        doubt = 1 / (len(label) + 2)

        def log_loss(factors: list[float]) -> float:
            log_probabilities = _log_softmax(self._logits(outputs, outputs.new_tensor(factors)))
            others = log_probabilities @ self.log_priors.exp()
            return -float(count @ torch.lerp(_of_label(log_probabilities, label), others, doubt))

        return min(([scale, on_priors] for scale in _SCALES for on_priors in (1.0, scale)), key=log_loss)

    def _logits(self, outputs: Tensor, calibration: Tensor | None) -> Tensor:
        own = outputs[..., : self.classes] if self.width > self.classes else outputs
        if calibration is None:
            return own + self.log_priors
        return own * calibration[..., :1] + self.log_priors * calibration[..., 1:]

    def _deciding_logits(self, logits: Tensor, outputs: Tensor, weights: Weights) -> Tensor:
        logits = self._with_costs(logits, weights)
        return logits + self._fair_shift(outputs, weights) if self.width > self.classes else logits

    def _with_costs(self, logits: Tensor, weights: Weights) -> Tensor:
        return logits + self._class_costs(weights).log() if self.has_class_costs else logits

    def _class_costs(self, weights: Weights) -> Tensor:
        """The weight of a mistake on each class, `[rows, classes]`."""
        first, *rest = (weights[term][:, None] * self._charged(term) for term in self.errors)
        return sum(rest, first) + 1e-12

    def _fair_shift(self, outputs: Tensor, weights: Weights) -> Tensor:
        assert self.fairness is not None
        costs = self._class_costs(weights)
        typical = costs @ self.log_priors.exp()
        positive_cost = (costs @ self.is_positive / typical).clamp(0.01, 100).log()
        shift = self.fairness.shift(outputs[..., self.classes :], weights, typical, positive_cost)
        return shift[..., None] * self.is_positive

    def _charged(self, term: str) -> Tensor:
        """For each class, whether a term counts its rows."""
        match self.errors[term].config.charges:
            case ("low",):
                return self.is_positive
            case ("high",):
                return 1 - self.is_positive
        return torch.ones_like(self.is_positive)

    def _error_losses(self, logits: Tensor, label: Tensor) -> dict[str, Tensor]:
        log_probability = _of_label(_log_softmax(logits), label)
        losses = {term: each.loss(log_probability) for term, each in self.errors.items()}
        if self.has_class_costs:
            return {term: loss * self._charged(term)[label] for term, loss in losses.items()}
        return losses

    def _soft_decision(self, logits: Tensor) -> Tensor:
        return _log_softmax(_SHARPNESS * logits)[..., self.target.positive].exp()

    def _probability_metrics(
        self, log_probabilities: Tensor, label: Tensor, count: Tensor
    ) -> dict[str, Statistic]:
        of_label = _of_label(log_probabilities, label)
        metrics = {
            "log_loss": mean(-of_label, count),
            SKILL: skill(-of_label, -self.log_priors[label], count),
        }
        for each in self.errors.values():
            metrics |= each.metrics(of_label, count)
        if (positive := self.target.positive) is None:
            likeliest = log_probabilities.max(1)
            hits = (likeliest.indices == label).float()
            return metrics | {"calibration_error": calibration_error(likeliest.values.exp(), hits, count)}
        probability, actual = log_probabilities[:, positive].exp(), self.is_positive[label]
        log_odds = probability.logit(eps=1e-7) - self.log_priors[positive].exp().logit()
        return metrics | {
            "mean_probability": mean(probability, count),
            "auc": auc(log_odds, actual, count),
            "calibration_error": calibration_error(probability, actual, count),
        }


def _log_softmax(logits: Tensor) -> Tensor:
    """Along the last axis. On a CPU, torch is several times faster if a short axis is not the innermost."""
    return logits.mT.log_softmax(-2).mT


def _of_label(log_probabilities: Tensor, label: Tensor) -> Tensor:
    return log_probabilities.gather(-1, label.expand(log_probabilities.shape[:-1])[..., None])[..., 0]
