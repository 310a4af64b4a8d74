"""Fairness gaps: their losses and metrics, and how their weights move a decision.

The best decision under a gap is the plain one with a threshold that differs from row to row (Menon and
Williamson, 2018). So the network gives a shift of each row's decision, and its probability is left alone.
"""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Statistic, gap, ratio, share
from yoto_engine.tasks.supervised.objectives.base import Gap
from yoto_engine.tasks.supervised.targets import ClassTarget, group_name, read_labels
from yoto_spec.model.goals import segment_metric
from yoto_spec.model.manifest import Port

#: A gap exists only over many rows, so this many share each λ.
ROWS_PER_GAP = 512
# A shift is piecewise linear in the gap's weight, relative to that of the errors. It bends at these.
_BENDS = (0.0, 0.03, 0.1, 0.2, 0.4, 1.0, 3.0, 10.0)
# A step sees one λ, so a shift gets less training than the logits do, and must move faster.
_PACE = 4.0
# In a batch, a group's rate is pulled towards the overall one as by this many rows. Otherwise the largest gap
# would be the noise of the smallest group.
_PRIOR_ROWS = 8.0
_MOST_REPORTED_GROUPS = 12


class Fairness(nn.Module):
    """The gaps on one target."""

    starts: Tensor
    lengths: Tensor

    def __init__(self, gaps: Mapping[str, Gap], target: ClassTarget, with_costs: bool):
        """`with_costs` says that the two kinds of error have weights, which also move a shift."""
        super().__init__()
        self.gaps, self.target, self.with_costs = gaps, target, with_costs
        self.groups = {term: target.compared_groups(term, each.config) for term, each in gaps.items()}
        #: How many of the trunk's outputs the shifts take.
        self.width = len(gaps) * (len(_BENDS) - 1) * (2 if with_costs else 1)
        bends = torch.tensor(_BENDS)
        self.register_buffer("starts", bends[:-1], persistent=False)
        self.register_buffer("lengths", bends.diff(), persistent=False)

    def memberships(self, rows: Rows) -> dict[str, Tensor]:
        """For each gap, which of its groups each row is in: `[rows, groups]`."""
        found = {}
        for term, each in self.gaps.items():
            labels = [self._labels(rows, name) for name in each.config.group_columns]
            matches = np.stack(labels, axis=1)[:, None] == np.array(self.groups[term])
            found[term] = torch.from_numpy(matches.all(2))
        return found

    def shift(
        self, outputs: Tensor, weights: Weights, error_weight: Tensor, log_cost_ratio: Tensor
    ) -> Tensor:
        """What the gaps' weights add to the positive class's logit."""
        relative = torch.stack([weights[term] / error_weight for term in self.gaps], dim=1)
        ramps = ((relative[:, :, None] - self.starts) / self.lengths).clamp(0, 1).flatten(1)
        if self.with_costs:
            ramps = torch.cat([ramps, ramps * log_cost_ratio[:, None] / 2], dim=1)
        return (outputs * (_PACE * ramps)).sum(-1)

    def losses(
        self, soft: Tensor, unshifted: Tensor, actual: Tensor, groups: Mapping[str, Tensor], count: Tensor
    ) -> dict[str, Tensor]:
        """Each row's loss is the gap in the soft decisions of the rows that share its λ.

        Any gap can be closed by giving everyone the same decision. To make that costly, a gap is scaled up
        when the decisions vary less than the `unshifted` ones.
        """
        counts = _in_sets(count)
        rate, plain_rate = (
            (_in_sets(_hardened(each)) * counts).sum(-1) / counts.sum(-1).clamp_min(1e-9)
            for each in (soft, unshifted.detach())
        )
        losses = {}
        for term, each in self.gaps.items():
            # The axes are any members, the sets of rows, the strata, and then the rows or the groups.
            strata = _in_sets(each.strata(actual).T * count[..., None, :]).transpose(-2, -3)
            in_group = _in_sets(groups[term].T.float()).movedim(0, -1)
            hits = strata * _in_sets(soft)[..., None, :]
            overall = hits.sum(-1, keepdim=True) / strata.sum(-1, keepdim=True).clamp_min(1e-9)
            rates = (hits @ in_group + _PRIOR_ROWS * overall) / (strata @ in_group + _PRIOR_ROWS)
            widest = (rates.amax(-1) - rates.amin(-1)).amax(-1) * _sameness(rate, plain_rate)
            per_row = widest[..., None].expand(*widest.shape, ROWS_PER_GAP).flatten(-2)
            losses[term] = per_row[..., : len(actual)]
        return losses

    def held_out_losses(
        self, soft: Tensor, unshifted: Tensor, actual: Tensor, groups: Mapping[str, Tensor], count: Tensor
    ) -> dict[str, Statistic]:
        """The same losses over all the rows at once."""
        rates = torch.stack([_hardened(soft) * count, _hardened(unshifted) * count, count], dim=1)

        def scaled(statistic: Statistic) -> Statistic:
            def candidates(sums: Tensor) -> Tensor:
                overall, plain = sums[..., 0:1] / sums[..., 2:3], sums[..., 1:2] / sums[..., 2:3]
                return statistic.candidates(sums[..., 3:]) * _sameness(overall, plain)

            return Statistic(torch.cat([rates, statistic.parts], dim=1), candidates, bounds=(0, math.inf))

        return {term: scaled(each) for term, each in self._gaps(soft, actual, groups, count).items()}

    def _gaps(
        self, predicted: Tensor, actual: Tensor, groups: Mapping[str, Tensor], count: Tensor
    ) -> dict[str, Statistic]:
        """Each term's gap, over all the rows."""
        return {
            term: gap(predicted, (each.strata(actual) * count[:, None])[:, :, None] * groups[term][:, None])
            for term, each in self.gaps.items()
        }

    def metrics(
        self, predicted: Tensor, actual: Tensor, groups: Mapping[str, Tensor], count: Tensor
    ) -> dict[str, Statistic]:
        """The gaps in the decisions, and the ratio between the groups' positive rates."""
        configs = {term: each.config for term, each in self.gaps.items()}
        metrics = {}
        for term, statistic in self._gaps(predicted, actual, groups, count).items():
            kind, name = configs[term].kind, group_name(configs[term].group_columns)
            kind_is_unique = sum(each.kind == kind for each in configs.values()) == 1
            group_is_unique = all(each.group == configs[term].group for each in configs.values())
            metrics[kind if kind_is_unique else f"{kind}.{name}"] = statistic
            ratio_name = "parity_ratio" if group_is_unique else f"parity_ratio.{name}"
            metrics[ratio_name] = ratio(predicted, groups[term] * count[:, None])
        return metrics

    def group_rates(
        self, predicted: Tensor, actual: Tensor, groups: Mapping[str, Tensor], count: Tensor
    ) -> dict[str, Statistic]:
        """The rates of each of the largest groups."""
        among = {
            "positive_rate": count,
            "recall": count * actual,
            "false_positive_rate": count * (1 - actual),
        }
        rates = {}
        for term, each in self.gaps.items():
            columns = each.config.group_columns
            for index, group in islice(enumerate(self.groups[term]), _MOST_REPORTED_GROUPS):
                value = self.target.group_label(columns, group)
                for metric, counts in among.items():
                    name = segment_metric(metric, group_name(columns), value)
                    rates[name] = share(predicted, counts * groups[term][:, index])
        return rates

    def _labels(self, rows: Rows, column: str) -> Array:
        return read_labels(rows, Port(name=column, type="category", labels=self.target.groups[column]))


def _sameness(rate: Tensor, plain_rate: Tensor) -> Tensor:
    """How many times smaller the decisions' standard deviation is at a `rate` than at the plain one."""
    return ((plain_rate * (1 - plain_rate) + 0.001) / (rate * (1 - rate) + 0.001)).clamp(1, 10).sqrt()


def _hardened(soft: Tensor) -> Tensor:
    """The decision, with the soft one's gradient. Logits just below 0 would pass for half positive."""
    return soft + (soft.round() - soft).detach()


def _in_sets(values: Tensor) -> Tensor:
    """The last axis, of rows, padded and cut into the sets that share a λ."""
    padded = nn.functional.pad(values, (0, -values.shape[-1] % ROWS_PER_GAP))
    return torch.unflatten(padded, -1, (-1, ROWS_PER_GAP))
