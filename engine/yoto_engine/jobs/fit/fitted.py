"""What `fit` and `measure` return."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.evaluation.scoring import chunks
from yoto_engine.jobs.fit.audit import AuditResult, Baseline, copy_values
from yoto_engine.jobs.fit.data import open_source, reader_for
from yoto_engine.jobs.fit.session import Settings, split
from yoto_engine.jobs.fit.steps import LossesStep, call_with, in_precision_of
from yoto_engine.jobs.fit.task import BATCH_SIZE, StepTask
from yoto_engine.nn.conditioning import Chosen, Conditioned
from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.nests import map_tensors, tensors_in, to_device
from yoto_engine.nn.weights import Weights
from yoto_engine.task.trainable import Batched, count_rows
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model import goals
from yoto_spec.model.audits import AuditSpec, audited_points, gap
from yoto_spec.model.fronts import Front
from yoto_spec.schema import parse

AnyGoal = goals.Goal | Mapping[str, object]

# A saved model is checked on the network's calls for this many test batches.
_EXAMPLE_BATCHES = 4
# Without training data, an audit's fixed models make this many passes over half of the measured batches.
_EPOCHS_ON_MEASURED = 10


class Fitted:
    """A trained network with its front: what each λ achieves on the test examples."""

    def __init__(
        self, task: StepTask, test: Batched, front: Front, notes: list[str], baseline: Baseline | None = None
    ):
        #: The trained copy of the network, which takes `weights=`.
        self.network: Conditioned = task.eval().network
        self.front = front
        #: What the user should know about the training and the front.
        self.notes = notes
        self._task, self._test, self._baseline = task, test, baseline

    def __repr__(self) -> str:
        ranges = [f"{term} from {span.low:g} to {span.high:g}" for term, span in self.space.ranges.items()]
        head = f"Fitted({', '.join(ranges) or 'fixed weights'}; measured on {self.front.rows:,} examples)"
        return "\n".join([head, *self.notes])

    @property
    def space(self) -> WeightSpace:
        return self.network.space

    def resolve(self, goal: AnyGoal) -> goals.Resolution:
        """Find the weights that best meet a goal, with their losses and metrics."""
        return goals.resolve(parse(goals.Goal, goal, "goal"), self.front)

    def predict(self, inputs: Any, weights: Chosen | None = None, *, goal: AnyGoal | None = None) -> Any:
        """Return the module's output, on the CPU, for a batch. A weight is a number, or one per input."""
        if weights is not None and goal is not None:
            raise InvalidInput("weights and goal both choose the trade-off; keep one")
        batch, axis = _as_tensors(inputs), self.network.batch_axis or 0
        if next(tensors_in(batch), None) is None and not (isinstance(batch, list) and not batch):
            raise InvalidInput(
                f"inputs is a {type(inputs).__name__} that holds no numbers as the network takes them; give "
                "tensors or arrays, such as a frame's to_numpy() or a tokenizer's output"
            )
        rows = next((each.shape[axis] for each in tensors_in(batch) if each.ndim > axis), 0)
        if not rows:
            raise InvalidInput("inputs has no examples; give at least one, as a tensor or an array")
        given = (weights or {}) if goal is None else self.resolve(goal).weights
        matrix = torch.stack(list(self.network.choose(given, rows).values.values()), dim=1)

        def answer(start: int, size: int) -> Any:
            def cut(tensor: Tensor) -> Tensor:
                has_rows = tensor.ndim > axis and tensor.shape[axis] == rows
                return tensor.narrow(axis, start, size) if has_rows else tensor

            part = in_precision_of(self.network, to_device(map_tensors(cut, batch), matrix.device))
            own = matrix[start : start + size]
            chosen = replace(Weights.of(self.space, own), uniform=bool((own == own[0]).all()))
            with torch.set_grad_enabled(self._task.traits.needs_gradients), self.network.at(chosen):
                output = call_with(self.network, part)
            return map_tensors(lambda tensor: tensor.detach().cpu(), output)

        # Outputs can be joined only if it is plain that they have the examples first.
        chunk = max(count_rows(self._test.batches[0]), BATCH_SIZE) if axis == 0 else rows
        answers = [answer(start, min(chunk, rows - start)) for start in range(0, rows, chunk)]
        if len(answers) == 1:
            return answers[0]
        joined = (torch.cat(torch.atleast_1d(parts)) for parts in zip(*map(tensors_in, answers), strict=True))
        return map_tensors(lambda _: next(joined), answers[0])

    def audit(
        self, points: int | None = None, *, train: Any = None, start: nn.Module | None = None, **settings: Any
    ) -> AuditResult:
        """Train an ordinary network at each of some λ, and compare its test loss with this model's.

        After `fit`, they have its data, its start and its settings, of which `settings` may replace some.
        After `measure`, give the `train` loader and, as `start`, the network before it was trained.
        """
        parse(AuditSpec, {"points": points})
        if not self.space.ranges:
            raise InvalidInput("the model's weights are all fixed, so there is no range to audit")
        model, baseline = self, self._baseline
        if train is not None:
            baseline = self._baseline_on(train, settings)
        elif baseline is None:
            model, baseline = self._split_for_audit()
        if start is not None:
            network = Conditioned(copy_module(start), self.space, self.network.batch_axis)
            description = "The fixed models were trained from the given start."
            baseline = replace(baseline, start=network, continues=False, description=description)
        baseline = replace(baseline, settings=baseline.settings.updated(settings))
        gaps = [
            gap(model, baseline.measure(self._task, point.weights, model._test))
            for point in audited_points(model, points)
        ]
        shares = [each.gap for each in gaps]
        return AuditResult(
            points=gaps, mean_gap=fmean(shares), worst_gap=max(shares), baseline=baseline.description
        )

    def _baseline_on(self, train: Any, settings: Mapping[str, Any]) -> Baseline:
        job = Settings.of(settings).job
        reader = reader_for(train, job.batch_size or BATCH_SIZE, workers=0)
        is_items, exact = isinstance(self._task.step, LossesStep), bool(self._task.traits.batch_level)
        source = open_source(train, "train", reader, is_items, self.network.batch_axis or 0)
        parts = split(source, {"validation": None}, job.seed, exact)
        validation = parts["validation"].store(exact)
        if self._baseline is not None:
            return replace(self._baseline, train=parts["train"], validation=validation)
        description = "The fixed models are this network, trained further at one λ each."
        outside = copy_values(self._task.traits.outside.trained)
        return Baseline(description, self.network, outside, Settings.of({}), parts["train"], validation, True)

    def _split_for_audit(self) -> tuple["Fitted", Baseline]:
        """With no other data, the fixed models learn on half of the measured batches, and meet on a third."""
        batches = self._test.batches
        if len(batches) < 3:
            raise InvalidInput(
                "train: the measured batches are too few to train on; give the training loader"
            )
        source = open_source(batches, "the measured loader", reader_for(None, BATCH_SIZE, 0), False)
        parts = split(source, {"validation": 1 / 6, "test": 1 / 3}, seed=0, exact_batches=True)
        test = parts["test"].store(exact_batches=True)
        baseline = Baseline(
            description="The fixed models are this network, trained further at one λ each on half of the "
            "measured examples. That can understate the gap; for a full audit, give train and start.",
            start=self.network,
            outside=copy_values(self._task.traits.outside.trained),
            settings=Settings.of({"epochs": _EPOCHS_ON_MEASURED}),
            train=parts["train"],
            validation=parts["validation"].store(exact_batches=True),
            continues=True,
        )
        return Fitted(self._task, test, self._task.front(test), []), baseline

    def save(self, path: str | Path, inputs: Mapping[str, Any] | None = None) -> None:
        """Write the model as one file, for `load` or for a server. `inputs` describes text inputs."""
        from yoto_engine.export.saving import save  # the exporter takes seconds to import

        save(path, self.network, self.front, self._example_calls(), inputs, self.notes)

    @torch.no_grad()
    def _example_calls(self) -> list[tuple[Any, Any]]:
        """Return the arguments of the step's first call of the network, for each of a few test batches."""
        task, calls, seen = self._task, [], []

        def record(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            seen.append(map_tensors(lambda each: each.detach().to("cpu", copy=True), (args, kwargs)))

        with self.network.register_forward_pre_hook(record, with_kwargs=True):
            for _, batch in chunks(Batched(self._test.batches[:_EXAMPLE_BATCHES]), BATCH_SIZE, task.device):
                task.losses(batch, Weights.repeat(self.space, self.space.middle, 1, task.device))
                calls += seen[:1]
                seen.clear()
        return calls


def _as_tensors(inputs: Any) -> Any:
    """Turn the arrays and the lists of numbers in a nest into tensors."""
    innermost = inputs
    while isinstance(innermost, list) and innermost:
        innermost = innermost[0]
    if isinstance(inputs, np.ndarray) or (isinstance(inputs, list) and isinstance(innermost, int | float)):
        return torch.as_tensor(inputs)
    if isinstance(inputs, Mapping):
        return {key: _as_tensors(part) for key, part in inputs.items()}
    if isinstance(inputs, list | tuple):
        return getattr(inputs, "_make", type(inputs))(map(_as_tensors, inputs))
    return inputs
