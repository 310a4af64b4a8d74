"""The validation loss, which picks the best parameters and detects a run that went wrong."""

import math

import torch
from torch import Tensor

from yoto_engine.evaluation.scoring import score
from yoto_engine.task.trainable import Batched, Examples, Trainable, count_rows
from yoto_spec.errors import InvalidInput

# Losses far above this are averaged geometrically, and those around zero plainly.
_NEAR_ZERO = 1e-3
_BLOW_UP = 1e4
# A member has blown up if its loss is above its untrained one, and has grown this much more than the others'.
_OUT_OF_LINE = 1.25


class Validation:
    """The loss over the whole range, at the same λ and with the same noise every time."""

    def __init__(self, task: Trainable, examples: Examples | Batched, chunk: int):
        self.task = task
        self.examples = examples
        self.chunk = chunk
        self.points = task.validation_points()
        member = task.member_of(examples)
        self._blocks = (
            torch.zeros(count_rows(examples), dtype=torch.int64) if member is None else member.cpu()
        )
        self.factors = torch.tensor([[*task.space.factors(point).values()] for point in self.points]).double()
        untrained, self._untrained_blocks, _ = self._measure()
        # A gap has no value if the rows happen to hold only one group, and then the other terms steer alone.
        self._defined = untrained.isfinite().all(0)
        if not self._defined.any():
            raise InvalidInput("split: the validation rows give no value for any loss; hold out more")
        self.untrained = untrained.where(self._defined, 0)
        #: A weighted loss above this has diverged.
        self.ceiling = _BLOW_UP * max(float((self.untrained.abs() * self.factors).sum(1).max()), 1.0)

    def losses(self) -> Tensor:
        """Measure the unweighted losses, with one row per λ and one column per term."""
        return self.losses_by_member()[0]

    def losses_by_member(self) -> tuple[Tensor, list[Tensor]]:
        """Measure `losses`, and for each member the same without the rows that it predicts.

        Those rows will measure the member, so they must not choose which of its parameters are kept. They
        count only when they show that it has blown up, which the other members' rows cannot reveal.
        """
        overall, inside, outside = self._measure()
        overall, by_member = overall.where(self._defined, 0), []
        for member, (own, others) in enumerate(zip(inside, outside, strict=True)):
            others = others.where(others.isfinite() & self._defined, overall)
            own, start = (each.nan_to_num(0) for each in (own, self._untrained_blocks[member]))
            growth = self.overall(own) / (self.overall(start) or math.inf)
            usual = self.overall(others) / (self.overall(self.untrained) or math.inf)
            by_member.append(others + own if growth > max(1, _OUT_OF_LINE * usual) else others)
        return overall, by_member + [overall] * (self.task.members - len(by_member))

    def _measure(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the losses `[λ, terms]` on all the rows, and stacked for each block and for all but each."""
        by_point = []
        for scores in score(
            self.task, self.examples, self.points, self.chunk, self._blocks, with_metrics=False
        ):
            by_term = []
            for term in self.task.space.terms:
                parts = scores.losses[term].parts
                total = parts.sum(0, keepdim=True)
                by_term.append(scores.losses[term].value(torch.cat([total, parts, total - parts])))
            by_point.append(torch.stack(by_term, dim=1))
        losses = torch.stack(by_point, dim=1)
        inside, outside = losses[1:].chunk(2)
        return losses[0], inside, outside

    def overall(self, losses: Tensor) -> float:
        """Average the weighted loss over λ geometrically, so that neither end of a range dominates."""
        weighted = (losses * self.factors).sum(1)
        return float((weighted / _NEAR_ZERO).asinh().mean().sinh() * _NEAR_ZERO)

    def has_learnt(self, loss: float) -> bool:
        """Whether an overall loss is at least 1% below the untrained network's."""
        start = self.overall(self.untrained)
        return loss < start - 0.01 * abs(start)

    def is_hopeless(self, loss: float) -> bool:
        """Whether an overall loss is so far above the untrained network's that training did harm."""
        start = self.overall(self.untrained)
        return loss > start + abs(start)

    def worst_term(self, losses: Tensor) -> str:
        """Name the term whose weighted loss has grown most since the start."""
        growth = ((losses - self.untrained) * self.factors).sum(0).nan_to_num(torch.inf)
        return list(self.task.space.terms)[int(growth.argmax())]
