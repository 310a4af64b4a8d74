"""Training in a notebook: from a module, its losses and a torch dataset to a predictor and its front."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_leaves, tree_map, tree_map_only
from torch.utils.data import Dataset

from yoto_engine.dataset.rows import Rows
from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.jobs.torch_datasets import split, unflatten
from yoto_engine.nn.conditioning import Chosen, Conditioned, Ranges, parse_training
from yoto_engine.nn.devices import choose_device
from yoto_engine.nn.weights import Weights
from yoto_engine.task.protocol import Batch, Defaults
from yoto_engine.tasks.custom.network import Measure, Network, Objective
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.run import run_plan
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Report
from yoto_spec.job.tasks import TaskConfig
from yoto_spec.job.weights import Term, WeightSpace
from yoto_spec.model import goals
from yoto_spec.model.fronts import Front
from yoto_spec.schema import Record, parse

AnyGoal = goals.Goal | Mapping[str, object]


def fit(
    module: nn.Module,
    losses: Mapping[str, Measure],
    train: Dataset[Any],
    weights: Ranges | None = None,
    *,
    metrics: Mapping[str, Measure] | None = None,
    validation: Dataset[Any] | float | None = None,
    test: Dataset[Any] | float | None = None,
    workers: int = 0,
    replayable: bool = False,
    bfloat16: bool = False,
    report: Callable[[Report], object] | None = None,
    **settings: object,
) -> "Fitted":
    """Train a copy of `module` for all of `weights` at once, and measure what each achieves.

    Each loss and metric is `function(output, target)`, with one value per example. `validation` and `test`
    are datasets, or shares of `train`; `workers` processes read them. `replayable` and `bfloat16` declare
    that a GPU may use a CUDA graph and autocast. `report` hears of the progress. `settings` are a job's,
    such as `steps`.
    """
    objective = Objective(losses, metrics or {})
    if weights is None and isinstance(module, Conditioned):
        weights = {name: term.weight for name, term in module.space.terms.items()}
    job = parse_training(weights, **settings)
    space = WeightSpace.of(dict.fromkeys(losses, Term()), job.weights, job.sampling)
    held_out = {"validation": validation, "test": test}
    device = torch.device(choose_device(job.device))
    with same_noise(device, job.seed):
        (training, validating, testing), blocks = split(train, held_out, job.seed, Network.most_held_out)
        task = _InNotebook(space, deepcopy(module), objective, training.layout(), job.batch_size).to(device)
        task.replayable, task.autocast = replayable, bfloat16
        examples = testing.stored(workers)  # read first, so that a fault in them costs no training
        plan = TrainingPlan.of(job, task.defaults(len(training.rows)), len(training.rows))
        batches = training.streamed(workers, plan.batch_size, plan.seed)
        run_plan(task, plan, batches, validating.stored(workers), _Listening(report))
    front = measure_front(task, examples, blocks)
    return Fitted(task.network.eval(), front, task.defaults(1).chunk)


@dataclass(frozen=True, repr=False)
class Fitted:
    #: The trained copy of the module, which takes `weights=`.
    network: Conditioned
    #: What each λ achieves on the test examples.
    front: Front
    _chunk: int

    def resolve(self, goal: AnyGoal) -> goals.Resolution:
        """The weights that best meet a goal, with their losses and metrics."""
        return goals.resolve(parse(goals.Goal, goal, "goal"), self.front)

    @torch.no_grad()
    def predict(self, inputs: Any, weights: Chosen | None = None, *, goal: AnyGoal | None = None) -> Any:
        """The module's output, on the CPU, for a batch of inputs. A weight is a number, or one per input."""
        if weights is not None and goal is not None:
            raise InvalidInput("weights and goal both choose the trade-off; keep one")
        batch = tree_map(torch.as_tensor, inputs, is_leaf=_is_numbers)
        examples, device = len(tree_leaves(batch)[0]), next(self.network.parameters()).device
        if not examples:
            raise InvalidInput("inputs has no examples; give at least one")
        given = (weights or {}) if goal is None else self.resolve(goal).weights
        chosen = self.network.choose(given, examples)

        def answer(rows: slice) -> Any:
            part, values = tree_map(lambda tensor: tensor[rows].to(device), (batch, chosen.values))
            own = Weights.of(self.network.space, torch.stack(list(values.values()), dim=1))
            output = self.network(_for_module(part, self.network), weights=own)
            return tree_map_only(Tensor, Tensor.cpu, output)

        answers = [answer(slice(at, at + self._chunk)) for at in range(0, examples, self._chunk)]
        return tree_map(lambda *parts: torch.cat(parts), *answers)


def _is_numbers(value: object) -> bool:
    """A plain list of numbers, or of lists of them, is one tensor and not a nest."""
    return isinstance(value, list) and all(isinstance(leaf, int | float) for leaf in tree_leaves(value[:1]))


def _for_module(tensors: Any, network: Conditioned) -> Any:
    """Copies, with floats in the module's precision: NumPy's are usually float64."""
    floats = next(network.module.parameters(), torch.empty(0)).dtype
    return tree_map(
        lambda each: each.to(floats if each.is_floating_point() else each.dtype, copy=True), tensors
    )


class _InNotebook(Network[TaskConfig, Record]):
    """It is handed its examples and is never served, so it has no use for an uploaded dataset's rows."""

    def __init__(
        self,
        space: WeightSpace,
        module: nn.Module,
        objective: Objective,
        layout: TreeSpec,
        batch_size: int | None,
    ):
        super().__init__(Record(), space, module, objective)
        self.layout, self.batch_size = layout, batch_size

    def defaults(self, rows: int) -> Defaults:
        usual = super().defaults(rows)
        # Without gradients, a few batches at once fit where one did with them.
        return replace(usual, chunk=4 * (self.batch_size or usual.batch_size))

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        inputs, target = _for_module(unflatten(batch, self.layout), self.network)
        return inputs, target

    @classmethod
    def draft(cls, config: TaskConfig, training: Rows) -> Record:
        raise NotImplementedError

    def examples(self, rows: Rows) -> Batch:
        raise NotImplementedError

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        raise NotImplementedError


class _Listening(NullCallbacks):
    def __init__(self, listener: Callable[[Report], object] | None):
        super().__init__()
        self.listener = listener

    def report(self, report: Report) -> None:
        if self.listener:
            self.listener(report)
