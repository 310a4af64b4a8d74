"""The head for a target that is a number.

It works on the standardised target, and reports in the user's units.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Statistic, mean, share
from yoto_engine.task.protocol import Batch
from yoto_engine.tasks.supervised.targets import NumberTarget
from yoto_spec.job.objectives import OnNumber, Quantile
from yoto_spec.model.manifest import Port

# The quantile curve bends at these distances from the median, in logit(q), and then runs straight on.
_BENDS = (0.0, 0.75, 1.5, 2.25, 3.0, 4.0, 5.0, 14.0)

# Calibration goes half way to what the held-out rows say when this many of them lie in the tail.
_TRUST = 5.0
# A target further out than this pulls no harder on a quantile, and its loss would look like divergence.
_FAR = 2000.0

_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "squared_error": torch.square,
    "absolute_error": torch.abs,
    "under": torch.relu,
    "over": lambda shortfall: torch.relu(-shortfall),
}


class NumberHead(nn.Module):
    """With `under` and `over` at weights u and o, the best prediction is the quantile u / (u + o).

    So the network gives a whole rising curve of quantiles, which cannot cross, and λ picks the point on it.
    """

    starts: Tensor
    lengths: Tensor
    signs: Tensor
    calibration: Tensor
    units: Tensor

    def __init__(self, column: str, objectives: Mapping[str, OnNumber], target: NumberTarget):
        super().__init__()
        self.column = column
        self.kinds = {term: objective.kind for term, objective in objectives.items()}
        self.target = target
        self.lower_bound = next(
            (each.lower_bound for each in objectives.values() if isinstance(each, Quantile)), None
        )
        self.is_curve = not {"under", "over", "quantile"}.isdisjoint(self.kinds.values())
        #: Whether the head alone follows its terms' weights, with no help from FiLM.
        self.follows_weights = "squared_error" not in self.kinds.values() or len(self.kinds) == 1
        self.ports = [Port(name=column, type="number")]
        # As a tensor, because the exporter would round Python numbers to float32.
        units = torch.tensor([target.centre, target.spread, self.lower_bound or 0], dtype=torch.float64)
        self.register_buffer("units", units, persistent=False)
        bends = torch.tensor(_BENDS)
        self.register_buffer("starts", bends[:-1].repeat(2), persistent=False)
        self.register_buffer("lengths", bends.diff().repeat(2), persistent=False)
        self.register_buffer(
            "signs", torch.tensor([1.0, -1.0]).repeat_interleave(len(bends) - 1), persistent=False
        )
        self.width = 1 + len(self.signs) * self.is_curve
        # The curve, of the same form, from the level that was asked for to the one that delivers it.
        self.register_buffer("calibration", torch.tensor([0.0] + [1.0] * len(self.signs)))

    def examples(self, rows: Rows) -> tuple[dict[str, Tensor], Tensor]:
        """What the losses read, and which rows have a target."""
        values = torch.from_numpy(rows.read(self.ports[0]))
        standard = (values - self.target.centre) / self.target.spread
        return {"target": standard.nan_to_num().float()}, ~values.isnan()

    def losses(self, outputs: Tensor, batch: Batch, weights: Weights) -> dict[str, Tensor]:
        losses = self._row_losses(
            batch["target"].clamp(-_FAR, _FAR) - self._predict(outputs, weights), weights
        )
        return {term: loss * batch["count"] for term, loss in losses.items()}

    def scores(self, outputs: Tensor, batch: Batch, weights: Weights) -> tuple[dict[str, Statistic], ...]:
        prediction, count, spread = self._predict(outputs, weights), batch["count"], self.target.spread
        if self.lower_bound is not None:
            prediction = prediction.clamp_min((self.lower_bound - self.target.centre) / spread)
        shortfall = batch["target"] - prediction
        error = shortfall.double() * spread
        metrics = {
            "rmse": mean(error.square(), count, then=torch.sqrt),
            "mae": mean(error.abs(), count),
            "coverage": share(shortfall <= 1e-6, count),
            "shortfall": mean(error.relu(), count),
            "excess": mean((-error).relu(), count),
        }
        losses = self._row_losses(shortfall, weights)
        return {term: mean(loss, count) for term, loss in losses.items()}, metrics

    def answer(self, outputs: Tensor, weights: Weights) -> dict[str, Tensor]:
        centre, spread, lower_bound = self.units
        prediction = self._predict(outputs, weights).double() * spread + centre
        if self.lower_bound is not None:
            prediction = prediction.maximum(lower_bound)
        return {self.column: prediction}

    def calibrate(self, outputs: Tensor, batch: Batch) -> None:
        """Relabel the curve's levels so that each covers its share of held-out rows (Kuleshov et al., 2018).

        A network fits its own rows too closely, which leaves its tails too narrow for new ones.
        """
        count, reach = batch["count"], _BENDS[-1]
        grid = torch.linspace(-reach, reach, 8 * int(reach) + 1, device=count.device)
        below = torch.stack(
            [count @ (batch["target"] <= self._quantile(outputs, at[None])).float() for at in grid]
        )
        # Imagined rows that the curve covers exactly keep a few real ones from moving a far tail much.
        imagined = _TRUST / (grid.sigmoid() * (-grid).sigmoid())
        above = count.sum() - below
        covered = (below + imagined * grid.sigmoid()).log() - (above + imagined * (-grid).sigmoid()).log()
        knots = torch.cat([grid.new_zeros(1), (self.starts + self.lengths) * self.signs])
        found = np.atleast_1d(np.interp(knots.cpu(), covered.cummax(0).values.cpu(), grid.cpu()))
        middle, sides = found[0], found[1:].reshape(2, -1)
        rises = grid.new_tensor(np.diff(sides, prepend=middle).flatten())
        self.calibration.copy_(torch.cat([grid.new_tensor([middle]), rises / self.lengths * self.signs]))

    def _row_losses(self, shortfall: Tensor, weights: Weights) -> dict[str, Tensor]:
        return {
            term: shortfall * weights[term] + (-shortfall).relu()
            if kind == "quantile"
            else _LOSSES[kind](shortfall)
            for term, kind in self.kinds.items()
        }

    def _predict(self, outputs: Tensor, weights: Weights) -> Tensor:
        if not self.is_curve:
            return outputs[:, 0]
        level = self._logit_level(weights)
        if not self.training:
            level = self._along(self.calibration[0], self.calibration[1:], level)
        return self._quantile(outputs, level)

    def _quantile(self, outputs: Tensor, level: Tensor) -> Tensor:
        return self._along(outputs[:, 0], nn.functional.softplus(outputs[:, 1:] - 1), level)

    def _along(self, middle: Tensor, slopes: Tensor, level: Tensor) -> Tensor:
        """A piecewise linear curve at a level, given its value at 0 and its slope after each bend."""
        travelled = (level[:, None] * self.signs - self.starts).relu().minimum(self.lengths)
        return middle + (slopes * (travelled * self.signs)).sum(1)

    def _logit_level(self, weights: Weights) -> Tensor:
        """ln(cost of falling short / cost of overshooting)."""
        short, excess = [], []
        for term, kind in self.kinds.items():
            if kind == "quantile":
                return weights[term].logit()
            short += [weights[term]] * (kind in ("under", "absolute_error"))
            excess += [weights[term]] * (kind in ("over", "absolute_error"))
        if not short or not excess:
            return torch.zeros_like(weights[term])
        return ((sum(short[1:], short[0]) + 1e-12) / (sum(excess[1:], excess[0]) + 1e-12)).log()
