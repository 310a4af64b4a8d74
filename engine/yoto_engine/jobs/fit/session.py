"""One call of `fit`, short of its arguments: the split, the plan and the run. An audit repeats it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from torch import Tensor
from torch.optim import Optimizer

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.jobs.fit.data import Source
from yoto_engine.jobs.fit.task import StepTask
from yoto_engine.nn.conditioning import parse_training
from yoto_engine.optim import RULES
from yoto_engine.optim.pretrained import default_rates, is_pretrained
from yoto_engine.task.trainable import Batched
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.optimizers import OptimizerFactory
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.run import run_plan
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Note, Report
from yoto_spec.job.spec import Split, Training
from yoto_spec.schema import Count, Positive, Spec, parse

#: For each held-out part: its default share of the examples, and the most examples that this default takes.
_DEFAULT_SHARES = {"validation": (0.1, 500), "test": (0.15, 2000)}
#: Where losses belong to whole batches, a part is widened towards this many, up to twice its default share.
WANTED_BATCHES = {"validation": 2, "test": 8}
_FEWEST_ROWS = 20

_log = logging.getLogger("yoto_engine")


class Listener(NullCallbacks):
    """Passes reports to the user's function. Without one, it logs the notes, which a notebook shows."""

    def __init__(self, listener: Callable[[Report], object] | None):
        super().__init__()
        self._listener = listener
        self.notes: list[str] = []

    def report(self, report: Report) -> None:
        if isinstance(report, Note):
            self.notes.append(report.message)
            if self._listener is None:
                _log.warning(report.message)
        if self._listener is not None:
            self._listener(report)

    def note(self, message: str) -> None:
        self.report(Note(message=message))


class _OwnSettings(Spec):
    """The settings that `fit` has and a job does not."""

    lr: Positive | Literal["auto"] | None = None
    accumulate: Count = 1
    replayable: bool = False
    bfloat16: bool = False


@dataclass(frozen=True)
class Settings:
    """The keyword arguments that say how to train, parsed."""

    given: Mapping[str, Any]
    job: Training
    own: _OwnSettings
    #: A torch optimizer's class, or a function that makes one. Our own rules are in `job`.
    make_optimizer: Callable[[Any], Optimizer] | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        own = parse(_OwnSettings, {key: given[key] for key in _OwnSettings.model_fields if key in given})
        settings = {key: value for key, value in given.items() if key not in _OwnSettings.model_fields}
        optimizer, make_optimizer = settings.pop("optimizer", None), None
        if isinstance(optimizer, Optimizer):
            raise InvalidInput(
                "optimizer: fit trains a copy of the network, whose parameters this optimizer does not hold; "
                "give its class, or a function such as lambda parameters: AdamW(parameters, lr=1e-4)"
            )
        if optimizer in list(RULES.values()):
            optimizer = optimizer.config()
        if callable(optimizer):
            optimizer, make_optimizer = None, optimizer
        elif own.lr is not None:
            optimizer = dict(optimizer or {})
            if optimizer.get("lr") is not None:
                raise InvalidInput("lr and optimizer.lr both set the rate; keep one")
            optimizer["lr"] = own.lr
        return cls(
            given, parse_training(**{"weights": None, **settings}, optimizer=optimizer), own, make_optimizer
        )

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return these settings with some replaced, and without those that would contradict the new ones."""
        replaces = {"steps": ["epochs"], "epochs": ["steps"], "optimizer": ["lr", "schedule"]}
        dropped = {old for new in changes for old in replaces.get(new, ())}
        return self.of(
            {key: value for key, value in self.given.items() if key not in dropped} | dict(changes)
        )


def split(
    train: Source, held_out: Mapping[str, Source | float | None], seed: int, exact_batches: bool
) -> dict[str, Source]:
    """Return `train` and each held-out part, which is cut from `train` unless it is a source already."""
    shares = {name: each for name, each in held_out.items() if not isinstance(each, Source)}
    given = {name: each for name, each in held_out.items() if isinstance(each, Source)}
    parse(Split, shares)

    def size_of(name: str) -> Callable[[int], int]:
        def size(rows: int) -> int:
            if rows < _FEWEST_ROWS:
                raise InvalidInput(f"train: it has {rows} examples; holding some out takes {_FEWEST_ROWS}")
            if share := shares[name]:
                return max(round(share * rows), 2)
            share, most = _DEFAULT_SHARES[name]
            wanted = WANTED_BATCHES[name] * train.batch_size if exact_batches else 0
            return round(max(min(share * rows, most), min(2 * share * rows, wanted)))

        return size

    parts = train.split({name: size_of(name) for name in shares}, seed) if shares else {"train": train}
    return parts | given


def train_task(
    task: StepTask,
    settings: Settings,
    train: Source,
    validation: Batched,
    listener: Listener,
    keeps_start: bool = False,
) -> None:
    """Train in place. With `keeps_start`, the network stays as it is unless training improves on it."""
    job, own = settings.job, settings.own
    parameters: list[Tensor] = [each for each in task.parameters() if each.requires_grad]
    if not parameters:
        raise InvalidInput("the module has no parameter to train; give it one that requires a gradient")
    with same_noise(task.device):  # counting may run a random sampler
        batches = train.batches_per_epoch()
    if job.epochs and batches is None:
        raise InvalidInput("epochs: train has no length; give steps")
    task.replayable, task.autocast = own.replayable, own.bfloat16
    lr, lr_scales = default_rates(task)
    rows = train.rows or train.batch_size
    defaults = replace(task.defaults(rows), batch_size=train.batch_size, lr=lr, lr_scales=lr_scales)
    factory = settings.make_optimizer and OptimizerFactory.of(settings.make_optimizer, parameters, own.lr)
    plan = TrainingPlan.of(
        job, defaults, rows, batches_per_epoch=batches, accumulate=own.accumulate, factory=factory
    )
    plan = replace(
        plan,
        batch_size=train.batch_size,
        saves_checkpoints=False,
        keeps_start=keeps_start,
        # A pretrained network has its capacity already, and would drift while only one end trains.
        finds_opening=job.recipe == "full" and not is_pretrained(task),
        lr_is_guess=plan.optimizer.lr is None and plan.schedule.lr is None,
    )
    with same_noise(task.device, job.seed):
        run_plan(task, plan, train.stream(job.seed), validation, listener)
    task.zero_grad()
