"""The supervised task: features and pictures into one trunk, and a head for each target."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from yoto_engine.convolutions import Downward, pyramid, to_unit
from yoto_engine.film import Conditioner, Modulated
from yoto_engine.ports import COLUMNS, is_column
from yoto_engine.rows import Rows
from yoto_engine.sampling import Weights
from yoto_engine.statistics import Scores, Statistic, mean
from yoto_engine.tasks.supervised.blueprint import Blueprint, ClassTarget, row_weights
from yoto_engine.tasks.supervised.classes import ROWS_PER_GAP, ClassHead
from yoto_engine.tasks.supervised.features import Features, X
from yoto_engine.tasks.supervised.numbers import NumberHead
from yoto_engine.tasks.supervised.trunk import Trunk, count_parameters
from yoto_engine.tasks.task import Batch, Defaults, Task
from yoto_spec.models import Operation
from yoto_spec.objectives import L2, OnClasses, OnNumber, Size
from yoto_spec.tasks import SupervisedConfig
from yoto_spec.weights import WeightSpace

Head = NumberHead | ClassHead

_PICTURE_CHANNELS = 16
_CELLS_PER_CHUNK = 4_000_000


class Supervised(Task[SupervisedConfig, Blueprint]):
    config_type = SupervisedConfig
    blueprint_type = Blueprint
    replayable = True
    most_held_out = (20_000, 50_000)

    @classmethod
    def draft(cls, config: SupervisedConfig, training: Rows) -> Blueprint:
        return Blueprint.draft(config, training)

    def __init__(self, blueprint: Blueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        config = blueprint.config
        self.heads = [_head(blueprint, column) for column in blueprint.targets]
        self._heads = nn.ModuleList(self.heads)
        self.l2, self.size = (
            [term for term, each in config.objectives.items() if isinstance(each, kind)]
            for kind in (L2, Size)
        )
        if any(isinstance(head, ClassHead) and head.gaps for head in self.heads):
            self.rows_per_draw = ROWS_PER_GAP

        # Where one head follows λ by construction, the rest of the network need not see it at all.
        built_in = len(self.heads) == 1 and self.heads[0].follows_weights and not (self.l2 or self.size)
        self.conditioner = Conditioner(
            [term for term in space.ranges if not (built_in or space.terms[term].level)], X("DAMP", 1.0)
        )

        columns = [port for port in blueprint.inputs if is_column(port)]
        self.features = Features(columns, blueprint.knots, blueprint.common, X("DIM", 8)) if columns else None
        self.pictures = [port for port in blueprint.inputs if not is_column(port)]
        self.eyes = nn.ModuleList(
            Downward(
                pyramid((port.shape[0], port.shape[1], port.shape[2]), _PICTURE_CHANNELS), self.conditioner
            )
            for port in self.pictures
        )
        width = sum(part.width for part in self.modules() if isinstance(part, Features | Downward))
        hidden = [X("H", 128)] * X("L", 2) if config.hidden is None else config.hidden
        dropout = X("DROP", 0.1) if config.dropout is None else config.dropout
        outputs = sum(head.width for head in self.heads)
        self.trunk = Trunk([width, *hidden, outputs], self.conditioner, dropout, gated=bool(self.size))
        ports = [port for head in self.heads for port in head.ports]
        self.operations = {"predict": Operation(inputs=blueprint.inputs, outputs=ports)}

    def defaults(self, rows: int) -> Defaults:
        batch_size = 2 ** round(math.log2(min(max(X("BS", 2.0) * rows**0.5, 32), 4096)))
        if self.pictures:
            return Defaults(
                steps=min(max(rows // 8, 300), 4000), batch_size=max(64, self.rows_per_draw), patience=5
            )
        return Defaults(
            steps=int(min(max(X("STEPS", 16.0) * rows**0.5, X("MINSTEPS", 800)), 12_000)),
            batch_size=max(batch_size, self.rows_per_draw),
            lr=X("LR", 6e-3),
            weight_decay=0 if self.l2 else X("WD", 0.1),
            average_over=X("AVG", 0.05),
            patience=X("PAT", 10),
            validations=X("VALS", 40),
            front_points=41,
            chunk=8192,
        )

    def notes(self) -> list[str]:
        names = ", ".join(self.blueprint.left_out)
        return [f"Left out of the inputs, as identifiers, free text or empty: {names}."] if names else []

    def examples(self, rows: Rows) -> Batch:
        inputs = {name: torch.from_numpy(array) for name, array in rows.inputs(self.blueprint.inputs).items()}
        examples = {name: tensor for name, tensor in inputs.items() if name != COLUMNS}
        if self.features is not None:
            chunks = inputs[COLUMNS].split(max(_CELLS_PER_CHUNK // inputs[COLUMNS].shape[1], 1))
            located = [
                [part.cpu() for part in self.features.locate(chunk.to(self.device))] for chunk in chunks
            ]
            examples["/rows"], examples["/fractions"] = map(torch.cat, zip(*located, strict=True))
        importance = torch.from_numpy(
            row_weights(self.blueprint.config, rows) / self.blueprint.mean_row_weight
        )
        for index, head in enumerate(self.heads):
            own, known = head.examples(rows)
            # Scaled to a mean of 1, so that a target with many blanks weighs as much as the job says.
            own["count"] = (importance * known / known.double().mean().clamp_min(1e-9)).float()
            examples |= {f"/{index}/{name}": tensor for name, tensor in own.items()}
        return examples

    def losses(self, batch: Batch, weights: Weights) -> Mapping[str, Tensor]:
        outputs, losses, _ = self._forward(batch, weights)
        for head, output, own in self._by_head(outputs, batch):
            losses |= head.losses(output, own, weights)
        return losses

    def scores(self, batch: Batch, weights: Weights) -> Scores:
        outputs, penalties, parameters = self._forward(batch, weights)
        losses = {term: mean(penalty) for term, penalty in penalties.items()}
        metrics: dict[str, Statistic] = {"parameters": mean(parameters)} if self.size else {}
        for head, output, own in self._by_head(outputs, batch):
            head_losses, head_metrics = head.scores(output, own, weights)
            losses |= head_losses
            metrics |= {f"{head.column}.{name}": statistic for name, statistic in head_metrics.items()}
            metrics |= head_metrics if len(self.heads) == 1 else {}
        return Scores(losses, metrics)

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        batch = dict(inputs)
        if self.features is not None:
            batch["/rows"], batch["/fractions"] = self.features.locate(inputs[COLUMNS])
        outputs, _, _ = self._forward(batch, weights)
        answers = (head.answer(output, weights) for head, output, _ in self._by_head(outputs, {}))
        return {name: tensor for answer in answers for name, tensor in answer.items()}

    def fold(self, weights: Weights) -> None:
        super().fold(weights)
        if self.size:
            self.trunk.remove_closed_units(self._size_position(weights))

    def _forward(self, batch: Batch, weights: Weights) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The heads' inputs, the regularisers' losses, and the number of the trunk's parameters in use."""
        code = self.conditioner(weights)
        seen = [
            eye(to_unit(batch[port.name]), code) for eye, port in zip(self.eyes, self.pictures, strict=True)
        ]
        if self.features is not None:
            seen.append(self.features(batch["/rows"], batch["/fractions"]))
        size = self._size_position(weights) if self.size else None
        outputs, used = self.trunk(torch.cat(seen, dim=1) if seen[1:] else seen[0], code, size)
        per_row = outputs.new_ones(outputs.shape[0])
        penalties = {term: per_row * used / count_parameters(self.trunk.widths) for term in self.size}
        for term in self.l2:
            penalties[term] = per_row * sum(
                part.squared_norm(code) for part in self.modules() if isinstance(part, Modulated)
            )
        return outputs, penalties, per_row * used

    def _size_position(self, weights: Weights) -> Tensor:
        term = self.size[0]
        return weights.positions[term] if term in weights.positions else torch.zeros_like(weights[term])

    def _by_head(self, outputs: Tensor, batch: Batch) -> Iterator[tuple[Head, Tensor, Batch]]:
        shares = outputs.split([head.width for head in self.heads], dim=1) if self.heads[1:] else [outputs]
        for index, (head, output) in enumerate(zip(self.heads, shares, strict=True)):
            prefix = f"/{index}/"
            yield (
                head,
                output,
                {key.removeprefix(prefix): batch[key] for key in batch if key.startswith(prefix)},
            )


def _head(blueprint: Blueprint, column: str) -> Head:
    target, objectives = blueprint.targets[column], blueprint.config.targets[column].items()
    if isinstance(target, ClassTarget):
        return ClassHead(
            column, {term: each for term, each in objectives if isinstance(each, OnClasses)}, target
        )
    return NumberHead(column, {term: each for term, each in objectives if isinstance(each, OnNumber)}, target)
