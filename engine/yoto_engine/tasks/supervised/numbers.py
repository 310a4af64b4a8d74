"""The head for a target that is a number.

It works on the standardised target without its trend, and reports in the user's units.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yoto_engine.dataset.folds import HeldOutRows, TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic, mean, share, skill
from yoto_engine.tasks.supervised import curves
from yoto_engine.tasks.supervised.head import Head, Truth
from yoto_engine.tasks.supervised.objectives.base import NumberLoss
from yoto_engine.tasks.supervised.objectives.errors import pinball
from yoto_engine.tasks.supervised.targets import NumberTarget
from yoto_spec.job.objectives import OnColumn, Quantile
from yoto_spec.model.fronts import SKILL
from yoto_spec.model.manifest import Port

# A target further out than this pulls no harder on a quantile, and its loss would look like divergence.
_FAR = 2000.0
# The slope of a standard normal quantile against the level's logit, roughly.
_NORMAL_SLOPE = 0.57


class Values(NamedTuple):
    #: Standardised. With a trend, training rows have a column for each member, since each has its own.
    value: Tensor
    #: With a trend, `offset + scale · value` is the standardised target with the trend.
    offset: Tensor | None = None
    scale: Tensor | None = None


class NumberHead(Head[Values]):
    """With `under` and `over` at weights u and o, the best prediction is the quantile u / (u + o).

    So the network gives a whole rising curve of quantiles, which cannot cross, and λ picks the point on it.
    """

    units: Tensor
    constant: Tensor
    all_levels: Tensor

    def __init__(
        self,
        column: str,
        configs: Mapping[str, OnColumn],
        target: NumberTarget,
        members: int,
        is_forecast: bool,
    ):
        super().__init__(column, configs, target.mean_costs)
        self.target, self.is_forecast = target, is_forecast
        self.terms: dict[str, NumberLoss[Any]] = {
            term: each for term, each in self.objectives.items() if isinstance(each, NumberLoss)
        }
        bounds = [each.lower_bound for each in configs.values() if isinstance(each, Quantile)]
        self.lower_bound = next((each for each in (*bounds, target.floor) if each is not None), None)
        self.level_term = next((term for term, each in configs.items() if each.default.level), None)
        self.is_curve = self.level_term is not None or any(
            len(each.charges) == 1 for each in configs.values()
        )
        self.is_linear = all(each.is_linear for each in self.terms.values())
        self.follows_weights = self.is_linear or len(configs) == 1
        #: Train every level on every row, and not only the level that was drawn for it.
        self.trains_whole_curve = False
        self.ports = [Port(name=column, type="number")]
        self.width = curves.WIDTH if self.is_curve else 1
        self.curves = curves.Curves()
        # The calibration is a curve too: from the level that was asked for, to the one that delivers it.
        self.add_calibration(curves.IDENTITY, members)

        # As a tensor, because the exporter would round Python numbers to float32.
        units = torch.tensor([target.centre, target.spread, self.lower_bound or 0], dtype=torch.float64)
        self.register_buffer("units", units, persistent=False)
        self.register_buffer("constant", self._best_constant(), persistent=False)
        self.register_buffer("all_levels", torch.tensor(curves.LEVELS).float(), persistent=False)

    def read_target(self, rows: Rows) -> tuple[Values, Tensor]:
        values, target = torch.from_numpy(rows.read(self.ports[0])), self.target
        standard = ((values - target.centre) / target.spread).nan_to_num()
        if target.time is None:
            return Values(standard.float()), ~values.isnan()
        times = torch.from_numpy(rows.numbers(target.time))
        shifts, factors = (
            torch.stack(each, 1) for each in zip(*(trend.at(times) for trend in target.trends), strict=True)
        )
        offsets = (shifts + target.centre * (factors - 1)) / target.spread
        detrended = ((standard[:, None] - offsets) / factors).float()
        if isinstance(rows, TrainingRows) and rows.members > 1:
            return Values(detrended), ~values.isnan()
        member = torch.from_numpy(rows.member).long() if isinstance(rows, HeldOutRows) else -1
        own = (each[torch.arange(len(rows)), member].float() for each in (detrended, offsets, factors))
        return Values(*own), ~values.isnan()

    def losses(self, outputs: Tensor, truth: Truth[Values], weights: Weights) -> dict[str, Tensor]:
        value = truth.target.value.t().clamp(-_FAR, _FAR)
        shortfall = value - self._predict(outputs, weights, None)
        losses = {term: each.loss(shortfall, weights[term]) for term, each in self.terms.items()}
        if self.training and self.trains_whole_curve:
            whole = self._whole_curve_loss(outputs, value)
            losses = {term: loss + whole for term, loss in losses.items()}
        return {term: loss * truth.count for term, loss in losses.items()}

    def scores(
        self, outputs: Tensor, truth: Truth[Values], weights: Weights, member: Tensor | None
    ) -> Scores:
        (value, offset, scale), count, spread = truth.target, truth.count, self.target.spread
        prediction = self._predict(outputs, weights, self.calibration_of(member))
        if offset is not None and scale is not None:
            prediction, value = offset + scale * prediction, offset + scale * value
        if self.lower_bound is not None:
            prediction = prediction.clamp_min((self.lower_bound - self.target.centre) / spread)
        shortfall = value - prediction
        error = shortfall.double() * spread
        metrics = {
            "rmse": mean(error.square(), count, then=torch.sqrt),
            "mae": mean(error.abs(), count),
            "coverage": share(shortfall <= 1e-6, count),
            "shortfall": mean(error.relu(), count),
            "excess": mean((-error).relu(), count),
            SKILL: self._skill(shortfall, value, weights, count),
        }
        if self.is_curve:
            metrics["pinball"] = mean(pinball(error, self._logit_level(weights).sigmoid()), count)
        for each in self.terms.values():
            metrics |= each.metrics(error, count)
        metrics |= self.total_cost(
            {term: self.terms[term].loss(error, weights[term]) for term in self.costs}, truth
        )
        losses = {term: mean(each.loss(shortfall, weights[term]), count) for term, each in self.terms.items()}
        return Scores(losses, metrics)

    def answer(self, outputs: Tensor, weights: Weights, times: Tensor | None) -> dict[str, Tensor]:
        centre, spread, lower_bound = self.units
        prediction = self._predict(outputs, weights, self.calibration).double() * spread + centre
        if self.target.time is not None and times is not None:
            shift, factor = self.target.trends[-1].at(times)
            prediction = shift + factor * prediction
        if self.lower_bound is not None:
            prediction = prediction.maximum(lower_bound)
        return {self.column: prediction}

    def fit_calibration(self, outputs: Tensor, truth: Truth[Values]) -> list[float]:
        """Relabel the curve's levels so that each covers its share of held-out rows (Kuleshov et al., 2018).

        A network fits its own rows too closely, which leaves its tails too narrow for new ones.
        """
        if not (self.is_curve and self.is_linear):
            return curves.IDENTITY
        levels, count = self.curves.level_of(self._curve(outputs), truth.target.value), truth.count
        if self.is_forecast:
            # A few periods that were too high or too low show how far the next may be off, but not which way.
            levels, count = torch.cat([levels, -levels]), count.repeat(2)
        return curves.quantile_curve(levels.cpu().numpy(), count.double().cpu().numpy(), least_tail_slope=1)

    def _predict(self, outputs: Tensor, weights: Weights, calibration: Tensor | None) -> Tensor:
        if not self.is_curve:
            return outputs[..., 0]
        level = self._logit_level(weights)
        if calibration is not None:
            level = self.curves.at(calibration, level)
        return self.curves.at(self._curve(outputs), level)

    def _curve(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs[..., :1], nn.functional.softplus(outputs[..., 1:] - 1)], dim=-1)

    def _whole_curve_loss(self, outputs: Tensor, value: Tensor) -> Tensor:
        """The pinball loss over all levels, scaled up in the tails, where it is small."""
        curve, levels = self._curve(outputs), self.all_levels.sigmoid()
        quantiles = curve[..., :1] + curve[..., 1:] @ self.curves.basis(self.all_levels).T
        return (pinball(value[..., None] - quantiles, levels) * (levels * (1 - levels)).rsqrt()).mean(-1)

    def _logit_level(self, weights: Weights) -> Tensor:
        """ln(cost of falling short / cost of overshooting)."""
        if self.level_term is not None:
            return weights[self.level_term].logit()
        linear = {term: each.config.charges for term, each in self.terms.items() if each.is_linear}
        short, over = ([weights[term] for term in linear if side in linear[term]] for side in ("low", "high"))
        if not short or not over:
            return torch.zeros_like(weights[next(iter(self.terms))])
        return ((sum(short[1:], short[0]) + 1e-12) / (sum(over[1:], over[0]) + 1e-12)).log()

    def _skill(self, shortfall: Tensor, value: Tensor, weights: Weights, count: Tensor) -> Statistic:
        if not self.is_linear:
            return skill(shortfall.square(), (value - self.constant[0]).square(), count)
        level = self._logit_level(weights)
        of_constant = value - self.curves.at(self.constant, level)
        return skill(pinball(shortfall, level.sigmoid()), pinball(of_constant, level.sigmoid()), count)

    def _best_constant(self) -> Tensor:
        """The standardised curve of a model without inputs. A normal one stands in where none is stored."""
        target = self.target
        if target.constant is None:
            return torch.tensor(curves.IDENTITY) * _NORMAL_SLOPE
        middle, *slopes = target.constant
        return torch.tensor([each / target.spread for each in (middle - target.centre, *slopes)])
