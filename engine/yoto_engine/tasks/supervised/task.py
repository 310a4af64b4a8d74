"""The supervised task: features and pictures into one trunk, and a head for each target."""

import math
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import COLUMNS, is_column
from yoto_engine.nn.convolutions import ConvEncoder, pyramid, to_unit
from yoto_engine.nn.film import Conditioner, Modulated
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic, mean
from yoto_engine.task.protocol import Batch, Defaults, Task, count_rows
from yoto_engine.tasks.supervised.blueprint import Blueprint, row_weights
from yoto_engine.tasks.supervised.classes import ROWS_PER_GAP, ClassHead
from yoto_engine.tasks.supervised.features import Features
from yoto_engine.tasks.supervised.numbers import NumberHead
from yoto_engine.tasks.supervised.targets import ClassTarget
from yoto_engine.tasks.supervised.trunk import Trunk, count_parameters
from yoto_spec.job.objectives import L2, OnClasses, OnNumber, SizePenalty
from yoto_spec.job.tasks import SupervisedConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation

Head = NumberHead | ClassHead

_OUTPUTS = "/outputs"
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
            for kind in (L2, SizePenalty)
        )
        if any(isinstance(head, ClassHead) and head.gaps for head in self.heads):
            self.rows_per_draw = ROWS_PER_GAP

        # Where one head follows λ by construction, the rest of the network need not see it at all.
        built_in = len(self.heads) == 1 and self.heads[0].follows_weights and not (self.l2 or self.size)
        self.conditioner = Conditioner(
            [term for term in space.ranges if not (built_in or space.terms[term].level)]
        )

        columns = [port for port in blueprint.inputs if is_column(port)]
        self.features = Features(columns, blueprint.knots, blueprint.common) if columns else None
        self.pictures = [port for port in blueprint.inputs if not is_column(port)]
        self.eyes = nn.ModuleList(
            ConvEncoder(
                pyramid((port.shape[0], port.shape[1], port.shape[2]), _PICTURE_CHANNELS), self.conditioner
            )
            for port in self.pictures
        )
        width = sum(part.width for part in self.modules() if isinstance(part, Features | ConvEncoder))
        hidden = ([512, 256] if self.size else [256, 128]) if config.hidden is None else config.hidden
        outputs = sum(head.width for head in self.heads)
        self.trunk = Trunk([width, *hidden, outputs], self.conditioner, config.dropout, gated=bool(self.size))
        # What an exported network has besides its trunk: one table of embeddings, and plain convolutions.
        self._ungated = sum(part.table.numel() for part in self.features.parts) if self.features else 0
        self._ungated += sum(
            each.numel() for name, each in self.eyes.named_parameters() if ".film." not in name
        )
        ports = [port for head in self.heads for port in head.ports]
        self.operations = {"predict": Operation(inputs=blueprint.inputs, outputs=ports)}

    def defaults(self, rows: int) -> Defaults:
        batch_size = 2 ** round(math.log2(min(max(2 * rows**0.5, 32), 4096)))
        if self.pictures:
            return Defaults(
                steps=min(max(rows // 8, 300), 4000), batch_size=max(64, self.rows_per_draw), patience=5
            )
        # A gap may need larger batches, and then fewer of them.
        enlarged = max(batch_size, self.rows_per_draw)
        validations = 40 if enlarged == batch_size else 20
        return Defaults(
            steps=int(min(max(16 * rows**0.5 * batch_size / enlarged, 800), 12_000)),
            batch_size=enlarged,
            lr=1e-2 if rows < 10_000 else 5e-3,
            weight_decay=0 if self.l2 else 0.1,
            average_over=0.05,
            patience=validations // 4,
            validations=validations,
            # With little regularising the training loss nears zero, and balancing would favour memorising.
            balancing=0 if self.l2 else 1,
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
            located = [self.features.locate(chunk.to(self.device)) for chunk in chunks]
            examples |= {name: torch.cat([each[name].cpu() for each in located]) for name in located[0]}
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
        losses: dict[str, Statistic] = {}
        metrics: dict[str, Statistic] = {}
        if (outputs := batch.get(_OUTPUTS)) is None:
            outputs, penalties, parameters = self._forward(batch, weights)
            losses |= {term: mean(penalty) for term, penalty in penalties.items()}
            metrics |= {"parameters": mean(parameters)} if self.size else {}
        for head, output, own in self._by_head(outputs, batch):
            head_losses, head_metrics = head.scores(output, own, weights)
            losses |= head_losses
            if self._takes_turns:
                _, head_metrics = head.scores(*self._own_turn(head, batch, weights))
            metrics |= {f"{head.column}.{name}": statistic for name, statistic in head_metrics.items()}
            metrics |= head_metrics if len(self.heads) == 1 else {}
        return Scores(losses, metrics)

    def precompute(self, batch: Batch) -> Batch:
        if self.conditioner.terms or self.l2 or self.size:
            return {}
        return {_OUTPUTS: self._at_middle(batch)}

    @torch.no_grad()
    def calibrate(self, validation: Iterable[Batch]) -> None:
        chunks = list(validation)
        outputs = torch.cat([self._at_middle(chunk) for chunk in chunks])
        rows = {key: torch.cat([chunk[key] for chunk in chunks]) for key in chunks[0]}
        for head, output, own in self._by_head(outputs, rows):
            # A curve that FiLM bends is a different one at every λ, and squared error asks for no quantile.
            is_fixed = set(self.conditioner.terms).isdisjoint(self.blueprint.config.targets[head.column])
            if isinstance(head, NumberHead) and head.is_curve and head.follows_weights and is_fixed:
                head.calibrate(output, own)

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        batch = dict(inputs)
        if self.features is not None:
            batch |= self.features.locate(inputs[COLUMNS])
        if self._takes_turns:
            turns = ((head, *self._own_turn(head, batch, weights)) for head in self.heads)
            answers = [head.answer(output, own) for head, output, _, own in turns]
        else:
            outputs, _, _ = self._forward(batch, weights)
            answers = [head.answer(output, weights) for head, output, _ in self._by_head(outputs, {})]
        return {name: tensor for answer in answers for name, tensor in answer.items()}

    def fold(self, weights: Weights) -> None:
        if self._takes_turns:
            return
        super().fold(weights)
        if self.size:
            self.trunk.remove_closed_units(self._size_position(weights))

    def _forward(self, batch: Batch, weights: Weights) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The heads' inputs, the regularisers' losses, and the number of parameters in use."""
        code = self.conditioner(weights)
        if code is not None and weights.uniform:
            code = code[:1]
        seen = [
            eye(to_unit(batch[port.name]), code) for eye, port in zip(self.eyes, self.pictures, strict=True)
        ]
        if self.features is not None:
            seen.append(self.features(batch))
        size = self._size_position(weights) if self.size else None
        outputs, used = self.trunk(torch.cat(seen, dim=1) if seen[1:] else seen[0], code, size)
        per_row = outputs.new_ones(outputs.shape[0])
        penalties = {term: per_row * used / count_parameters(self.trunk.widths) for term in self.size}
        for term in self.l2:
            penalties[term] = per_row * sum(
                part.squared_norm(code) for part in self.modules() if isinstance(part, Modulated)
            )
        return outputs, penalties, per_row * used + self._ungated

    def _at_middle(self, batch: Batch) -> Tensor:
        weights = Weights.repeat(self.space, self.space.middle, count_rows(batch), self.device)
        return self._forward(batch, weights)[0]

    @property
    def _takes_turns(self) -> bool:
        return self.space.sampling == "one_hot" and len(self.heads) > 1

    def _own_turn(self, head: Head, batch: Batch, weights: Weights) -> tuple[Tensor, Batch, Weights]:
        """A head is never trained in another target's turn, so then it answers as in its own."""
        turns = [term for term in self.blueprint.config.targets[head.column] if term in self.space.ranges]
        if turns:
            is_on = torch.stack([weights[term] for term in turns]).sum(0) > 0
            own = [
                weights[term].where(is_on, float(term == turns[0]))
                if term in self.space.ranges
                else weights[term]
                for term in self.space.terms
            ]
            weights = Weights.of(self.space, torch.stack(own, dim=1))
        _, output, rows = list(self._by_head(self._forward(batch, weights)[0], batch))[self.heads.index(head)]
        return output, rows, weights

    def _size_position(self, weights: Weights) -> Tensor:
        term = self.size[0]
        return weights.positions[term] if term in weights.positions else torch.zeros_like(weights[term])

    def _by_head(self, outputs: Tensor, batch: Batch) -> Iterator[tuple[Head, Tensor, Batch]]:
        shares = outputs.split([head.width for head in self.heads], dim=1) if self.heads[1:] else [outputs]
        for index, (head, output) in enumerate(zip(self.heads, shares, strict=True)):
            prefix = f"/{index}/"
            own = {key.removeprefix(prefix): batch[key] for key in batch if key.startswith(prefix)}
            yield head, output, own


def _head(blueprint: Blueprint, column: str) -> Head:
    target, objectives = blueprint.targets[column], blueprint.config.targets[column].items()
    if isinstance(target, ClassTarget):
        return ClassHead(
            column, {term: each for term, each in objectives if isinstance(each, OnClasses)}, target
        )
    return NumberHead(column, {term: each for term, each in objectives if isinstance(each, OnNumber)}, target)
