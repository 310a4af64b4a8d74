"""The supervised task: cells and pictures go into one trunk, and each target has a head."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.dataset.folds import SERVED, TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import COLUMNS, is_column
from yoto_engine.nn.convolutions import ConvEncoder, pyramid, to_unit
from yoto_engine.nn.film import Code, Conditioner, Modulated
from yoto_engine.nn.nests import map_tensors
from yoto_engine.nn.weights import Weights, spread_points
from yoto_engine.task.metrics import Scores, Statistic, mean
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.task.trainable import Defaults, count_rows
from yoto_engine.tasks.supervised.blueprint import Blueprint
from yoto_engine.tasks.supervised.classes import ClassHead
from yoto_engine.tasks.supervised.defaults import cell_dropout, training_defaults
from yoto_engine.tasks.supervised.examples import Inputs, TableExamples, concatenated, read_examples
from yoto_engine.tasks.supervised.fairness import ROWS_PER_GAP
from yoto_engine.tasks.supervised.features import SIZE, Features
from yoto_engine.tasks.supervised.head import Head
from yoto_engine.tasks.supervised.numbers import NumberHead
from yoto_engine.tasks.supervised.objectives import build_objective, penalties
from yoto_engine.tasks.supervised.objectives.base import NetworkUse, Penalty
from yoto_engine.tasks.supervised.trunk import Dense, Trunk, count_parameters
from yoto_spec.datasets import label_key
from yoto_spec.errors import quote
from yoto_spec.job.objectives import SMALLEST_GROUP
from yoto_spec.job.tasks import SupervisedConfig
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.model.manifest import Operation

_PICTURE_CHANNELS = 16
# Validation spans at most this much of the logit of a quantile's level. Further out it is mostly noise.
_VALIDATED_SPAN = 6.0
# For two, three and four ranged terms: the front's values of one term, and of each of the others.
_GRIDS = {2: (17, 9), 3: (13, 5), 4: (12, 3)}


class Supervised(Task[SupervisedConfig, Blueprint]):
    config_type = SupervisedConfig
    blueprint_type = Blueprint
    replayable = True
    most_held_out = (20_000, 50_000)

    @classmethod
    def draft(cls, config: SupervisedConfig, training: Rows) -> Blueprint:
        if not isinstance(training, TrainingRows):
            training = TrainingRows(training.table, training.index)
        return Blueprint.draft(config, training)

    def __init__(self, blueprint: Blueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        config, self.members = blueprint.config, blueprint.members
        self.heads = blueprint.heads()
        self._heads = nn.ModuleList(self.heads)
        objectives = {term: build_objective(each) for term, each in config.objectives.items()}
        self.penalties = {term: each for term, each in objectives.items() if isinstance(each, Penalty)}
        self.size = next(
            (term for term, each in objectives.items() if isinstance(each, penalties.Size)), None
        )
        if any(isinstance(head, ClassHead) and head.fairness for head in self.heads):
            self.rows_per_draw = ROWS_PER_GAP

        # Where one head follows λ by construction, the rest of the network need not see it at all.
        first, *other_heads = self.heads
        self.is_built_in = first.follows_weights and not other_heads and not self.penalties
        conditioned = [term for term in space.ranges if not (self.is_built_in or space.terms[term].level)]
        self.conditioner = Conditioner(conditioned, width=32 * self.members)
        if isinstance(first, NumberHead) and first.is_curve and self.is_built_in and blueprint.edition > 1:
            first.trains_whole_curve = bool(space.ranges)

        self.pictures = [port for port in blueprint.inputs if port.type == "image"]
        self.features = None
        if len(self.pictures) < len(blueprint.inputs):
            self.features = Features(
                blueprint.inputs,
                blueprint.knots,
                blueprint.scales,
                blueprint.common,
                blueprint.words,
                self.members,
                cell_dropout(blueprint),
            )
        self.eyes = nn.ModuleList(
            ConvEncoder(
                pyramid((port.shape[0], port.shape[1], port.shape[2]), _PICTURE_CHANNELS), self.conditioner
            )
            for port in self.pictures
        )
        width = sum(part.width for part in self.modules() if isinstance(part, Features | ConvEncoder))
        widths = [width, *blueprint.hidden_widths, sum(head.width for head in self.heads)]
        self.trunk = Trunk(widths, self.conditioner, self.members, config.dropout, gated=bool(self.size))
        # Words are learnt by a linear model beside the trunk. Through the trunk, they would overfit first.
        self.text_layer = (
            Dense(len(blueprint.words) * SIZE, widths[-1], self.conditioner, self.members)
            if blueprint.words
            else None
        )
        # What an exported network has besides its trunk: tables of embeddings, and plain convolutions.
        self._outside_trunk = sum(
            each.numel()
            for name, each in self.named_parameters()
            if name.endswith(".table") or (name.startswith("eyes.") and ".film." not in name)
        )
        ports = [port for head in self.heads for port in head.ports]
        operation = Operation(inputs=blueprint.inputs, outputs=ports, padded=bool(blueprint.words))
        self.operations = {"predict": operation}

    def defaults(self, rows: int) -> Defaults:
        return training_defaults(self.blueprint, self.space, rows, self.rows_per_draw)

    def notes(self) -> list[str]:
        blueprint, notes = self.blueprint, []
        if blueprint.left_out:
            notes.append(f"Left out of the inputs, as identifiers or empty: {', '.join(blueprint.left_out)}.")
        if blueprint.entity is not None:
            notes.append(f"Left out of the inputs, since the split is by its groups: {blueprint.entity}.")
        for head in self.heads:
            if isinstance(head, ClassHead) and head.target.set_aside:
                groups = ", ".join(map(quote, head.target.set_aside[:10]))
                notes.append(
                    f"Left out of the gaps, as groups of fewer than {SMALLEST_GROUP} rows: {groups}."
                )
        return notes

    def validation_points(self) -> list[dict[str, float]]:
        terms = dict(self.space.terms)
        for head in self.heads:
            if isinstance(head, NumberHead) and head.is_curve and self.blueprint.edition > 1:
                terms |= {term: _narrowed(terms[term]) for term in head.terms}
        return spread_points(WeightSpace(terms=terms, sampling=self.space.sampling), 5)

    def front_points(self, rows: int) -> list[dict[str, float]]:
        """Where λ acts only in the head, points are cheap. So the grid is dense along a mistake's weight."""
        ranges = list(self.space.ranges)
        if not self.is_built_in or len(ranges) not in _GRIDS or self.space.sampling == "one_hot":
            return super().front_points(rows)
        objectives = self.heads[0].objectives
        finest = next((term for term in ranges if len(objectives[term].config.charges) == 1), ranges[0])
        fine, coarse = _GRIDS[len(ranges)]
        axes = [np.linspace(0, 1, fine if term == finest else coarse).tolist() for term in ranges]
        return [self.space.at(shares) for shares in product(*axes)]

    def examples(self, rows: Rows) -> TableExamples:
        return read_examples(rows, self.blueprint, self.features, self.heads, self.device)

    def member_of(self, examples: TableExamples) -> Tensor | None:
        return examples.member

    def losses(self, batch: TableExamples, weights: Weights) -> Mapping[str, Tensor]:
        learners = batch.learners
        if learners is None:
            outputs, used = self._predict(batch, weights)
        else:
            outputs, used = self._forward(batch.inputs, self._code(weights), weights, None)
        losses = self._penalties(weights, used)
        for head, output, truth in zip(self.heads, self._by_head(outputs), batch.truths, strict=True):
            factors = self._cost_factors(head, truth.costs)
            if learners is not None:
                truth = truth._replace(count=truth.count * learners.T)
            for term, loss in head.losses(output, truth, _scaled(weights, factors)).items():
                loss = loss if learners is None else loss.mean(0)
                losses[term] = loss * factors[term] if term in factors else loss
        return losses

    def scores(self, batch: TableExamples, weights: Weights) -> Scores:
        return self._scores(batch, weights, *self._predict(batch, weights))

    def scorer(self, batch: TableExamples) -> Callable[[Weights], Scores]:
        if self.conditioner.terms:
            return lambda weights: self.scores(batch, weights)
        outputs, used = self._predict(batch, self._middle(batch))
        return lambda weights: self._scores(batch, weights, outputs, used)

    @torch.no_grad()
    def calibrate(self, validation: Iterable[TableExamples]) -> None:
        chunks = list(validation)
        outputs = torch.cat([self._predict(chunk, self._middle(chunk))[0] for chunk in chunks])
        truths, member = concatenated([(chunk.truths, chunk.member) for chunk in chunks])
        for head, output, truth in zip(self.heads, self._by_head(outputs), truths, strict=True):
            # Outputs that FiLM changes would need another calibration at every λ.
            is_fixed = not self.conditioner.terms or (
                isinstance(head, NumberHead) and head.objectives.keys().isdisjoint(self.conditioner.terms)
            )
            if head.is_calibrated and is_fixed:
                head.calibrate(output, truth, member)

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        cells = None if self.features is None else self.features.locate(inputs)
        batch = TableExamples(Inputs(cells, [inputs[port.name] for port in self.pictures]), [], None, None)
        timeline = self.blueprint.timeline
        answers: dict[str, Tensor] = {}
        times = None if timeline is None else self._column(inputs, timeline.column)
        shared = [] if self._takes_turns else self._by_head(self._predict(batch, weights)[0])
        for index, head in enumerate(self.heads):
            output, own = (shared[index], weights) if shared else self._own_turn(index, batch, weights)
            costs = {
                term: torch.where(values.isnan(), head.mean_costs[term], values.float()).relu()
                for term, cost in head.costs.items()
                if isinstance(cost, str) and (values := self._column(inputs, cost)) is not None
            }
            answers |= head.answer(output, _scaled(own, self._cost_factors(head, costs)), times)
        return answers

    def fold(self, weights: Weights) -> None:
        if not self._takes_turns:
            super().fold(weights)

    def _scores(self, batch: TableExamples, weights: Weights, outputs: Tensor, used: Tensor | int) -> Scores:
        losses = {term: mean(loss) for term, loss in self._penalties(weights, used).items()}
        metrics: dict[str, Statistic] = {}
        if self.size:
            metrics["parameters"] = mean(outputs.new_ones(len(outputs)) * used + self._outside_trunk)
        by_head = zip(self.heads, self._by_head(outputs), batch.truths, strict=True)
        for index, (head, output, truth) in enumerate(by_head):
            factors = self._cost_factors(head, truth.costs)
            scores = head.scores(output, truth, _scaled(weights, factors), batch.member)
            losses |= scores.losses
            if self._takes_turns:
                output, own = self._own_turn(index, batch, weights)
                scores = head.scores(output, truth, _scaled(own, factors), batch.member)
            if len(self.heads) == 1:
                metrics |= scores.metrics
            # The groups' rates are many, so they get a second name only where they need it.
            names = [name for name in scores.metrics if "[" not in name or len(self.heads) > 1]
            metrics |= {f"{head.column}.{name}": scores.metrics[name] for name in names}
        costs = [metrics[f"{head.column}.cost"].parts[:, 0] for head in self.heads if head.costs]
        if costs and len(self.heads) > 1:
            metrics["cost"] = mean(torch.stack(costs).sum(0))
        return Scores(losses, metrics)

    def _predict(self, batch: TableExamples, weights: Weights) -> tuple[Tensor, Tensor | int]:
        """`_forward`, with each row predicted by its own member or else by the served model."""
        code = self._code(weights)
        if batch.member is None:
            return self._served(batch.inputs, code, weights)
        outputs = torch.empty(len(batch.member), self.trunk.widths[-1], device=batch.member.device)
        for member in batch.member.unique().tolist():
            rows = (batch.member == member).nonzero()[:, 0]
            inputs = map_tensors(lambda tensor, rows=rows: tensor[rows], batch.inputs)  # type: ignore[misc]
            own_code = code if code is None or len(code) == 1 else code[rows]
            if member == SERVED:
                outputs[rows], used = self._served(inputs, own_code, weights)
            else:
                outputs[rows], used = self._forward(inputs, own_code, weights, member)
        return outputs, used

    def _served(self, inputs: Inputs, code: Code, weights: Weights) -> tuple[Tensor, Tensor | int]:
        if not self.blueprint.is_cross_fitted:
            return self._forward(inputs, code, weights, self.members - 1)
        outputs, used = self._forward(inputs, code, weights, None)
        return outputs.mean(0), used

    def _forward(
        self, inputs: Inputs, code: Code, weights: Weights, member: int | None
    ) -> tuple[Tensor, Tensor | int]:
        """The outputs of one `member` or of all, and the number of the trunk's parameters in use."""
        vectors = [eye(to_unit(pixels), code) for eye, pixels in zip(self.eyes, inputs.pictures, strict=True)]
        if self.features is not None:
            vectors.append(self.features(inputs.cells, member))
        size = None
        if self.size is not None:
            size = weights.positions.get(self.size, torch.zeros_like(weights[self.size]))
        features = torch.cat(vectors, dim=1) if vectors[1:] else vectors[0]
        texts = None
        if self.text_layer is not None:  # the texts' vectors come last
            start = self.trunk.widths[0] - len(self.blueprint.words) * SIZE
            texts = features[..., start:]
            features = torch.cat([features[..., :start], texts.detach()], dim=-1)
        outputs, used = self.trunk(features, code, size, member)
        return outputs if self.text_layer is None else outputs + self.text_layer(texts, code, member), used

    def _code(self, weights: Weights) -> Code:
        code: Code = self.conditioner(weights)
        return code[:1] if code is not None and weights.uniform else code

    def _penalties(self, weights: Weights, used: Tensor | int) -> dict[str, Tensor]:
        def squared_norm() -> Tensor:
            code, layers = (
                self._code(weights),
                (each for each in self.modules() if isinstance(each, Modulated)),
            )
            first, *rest = (layer.squared_norm(code) for layer in layers)
            return sum(rest, first) / self.members

        use = NetworkUse(used / count_parameters(self.trunk.widths), squared_norm)
        return {
            term: torch.ones_like(weights[term]) * each.loss(use) for term, each in self.penalties.items()
        }

    def _by_head(self, outputs: Tensor) -> list[Tensor]:
        return (
            list(outputs.split([head.width for head in self.heads], dim=-1)) if self.heads[1:] else [outputs]
        )

    def _middle(self, batch: TableExamples) -> Weights:
        return Weights.repeat(self.space, self.space.middle, count_rows(batch), self.device)

    def _column(self, inputs: Batch, name: str) -> Tensor | None:
        """A number or date of a request, if the model has such an input."""
        names = [label_key(port.name) for port in self.blueprint.inputs if is_column(port)]
        return inputs[COLUMNS][:, names.index(label_key(name))] if label_key(name) in names else None

    def _cost_factors(self, head: Head[Any], costs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each row's cost relative to the mean. It scales a weight only if requests carry the column."""
        names = {label_key(port.name) for port in self.blueprint.inputs}
        return {
            term: values / head.mean_costs[term]
            for term, values in costs.items()
            if label_key(head.costs[term]) in names
        }

    @property
    def _takes_turns(self) -> bool:
        return self.space.sampling == "one_hot" and len(self.heads) > 1

    def _own_turn(self, index: int, batch: TableExamples, weights: Weights) -> tuple[Tensor, Weights]:
        """A head's outputs and λ. It is never trained in another's turn, so then it answers as in its own."""
        turns = [term for term in self.heads[index].objectives if term in self.space.ranges]
        if turns:
            is_on = torch.stack([weights[term] for term in turns]).sum(0) > 0
            own = [
                weights[term].where(is_on, float(term == turns[0]))
                if term in self.space.ranges
                else weights[term]
                for term in self.space.terms
            ]
            weights = Weights.of(self.space, torch.stack(own, dim=1))
        return self._by_head(self._predict(batch, weights)[0])[index], weights


def _scaled(weights: Weights, factors: Mapping[str, Tensor]) -> Weights:
    scaled = {term: weights[term] * factor for term, factor in factors.items()}
    return replace(weights, values={**weights.values, **scaled}) if scaled else weights


def _narrowed(term: Term) -> Term:
    """The term with only the middle of its range, if that is wider than validation needs."""
    span = term.weight
    if not isinstance(span, Range) or span.scale == "linear":
        return term
    start, end = span.ends
    half = min(_VALIDATED_SPAN / (end - start), 1) / 2
    return term.model_copy(
        update={"weight": Range(low=span.at(0.5 - half), high=span.at(0.5 + half), scale=span.scale)}
    )
