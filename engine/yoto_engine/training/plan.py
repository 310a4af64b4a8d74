"""A job's settings with the task's defaults filled in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from yoto_engine.nn.weights import OVERSHOOT
from yoto_engine.task.trainable import Defaults
from yoto_engine.training.optimizers import OptimizerFactory
from yoto_spec.job.optimizers import OptimizerConfig
from yoto_spec.job.schedules import ConstantConfig, CosineConfig, ScheduleConfig
from yoto_spec.job.spec import EarlyStopping, Pruning, Training

_WARMUP_SHARE = 0.05
# Without a warm-up of some steps, a trial would fail at rates that a whole run thrives on.
_TRIAL_WARMUP_SHARE = 0.25


@dataclass(frozen=True)
class TrainingPlan:
    steps: int
    batch_size: int
    #: How many batches make one step.
    accumulate: int
    steps_per_epoch: float
    optimizer: OptimizerConfig | OptimizerFactory
    #: `None` until a search has found it.
    lr: float | None
    #: Where that search starts.
    typical_lr: float
    #: Multiples of the rate for some parameters, by name.
    lr_scales: Mapping[str, float]
    schedule: ScheduleConfig
    validate_every: int
    early_stopping: EarlyStopping | None
    keep_best: bool
    average_over: float
    balancing: float
    overshoot: float
    #: The steps at which the ranges start to open, and are fully open.
    opening: tuple[float, float]
    prune: Pruning | None
    chunk: int
    seed: int
    #: The edition of the job's defaults, which a checkpoint records.
    edition: int | None
    #: In steps; by the clock if `None`.
    checkpoint_every: int | None
    saves_checkpoints: bool = True
    #: Whether the starting parameters compete to be the best.
    keeps_start: bool = False
    #: Whether a pilot run chooses where ranges open from, if their terms do not say.
    finds_opening: bool = False
    #: Whether `lr` is a guess, which a run that diverges may lower. One from a search always is.
    lr_is_guess: bool = False
    #: Steps of the same run that other loops take: the training before pruning, and the fine-tuning after it.
    steps_before: int = 0
    steps_after: int = 0
    report_seconds: float = 0.5

    @classmethod
    def of(
        cls,
        job: Training,
        defaults: Defaults,
        rows: int,
        *,
        batches_per_epoch: int | None = None,
        accumulate: int = 1,
        factory: OptimizerFactory | None = None,
    ) -> Self:
        """Plan a run on `rows` examples. A `factory` takes the place of the job's optimizer."""
        batch_size = min(job.batch_size or defaults.batch_size, rows)
        steps_per_epoch = (batches_per_epoch or rows // batch_size) / accumulate
        asked_steps = math.ceil(job.epochs * steps_per_epoch) if job.epochs else job.steps
        steps = asked_steps or defaults.steps

        optimizer = factory or _with_default_decay(job.optimizer or defaults.optimizer, defaults)
        schedule = job.schedule or _default_schedule(optimizer, _WARMUP_SHARE * steps)
        lr = schedule.lr or optimizer.lr
        takes_task_rates = lr in (None, "auto") and optimizer.takes_task_defaults
        if takes_task_rates:
            lr = lr or defaults.lr

        early_stopping = job.early_stopping
        if early_stopping is None and defaults.patience and not asked_steps:
            early_stopping = EarlyStopping(patience=defaults.patience)
        finetune_steps = job.prune.finetune_steps if job.prune else 0
        is_full = job.recipe == "full"
        return cls(
            steps=steps,
            batch_size=batch_size,
            accumulate=accumulate,
            steps_per_epoch=steps_per_epoch,
            optimizer=optimizer,
            lr=lr if isinstance(lr, float) else None,
            typical_lr=defaults.lr if optimizer.takes_task_defaults else optimizer.typical_lr,
            lr_scales=defaults.lr_scales if takes_task_rates else {},
            schedule=schedule,
            validate_every=job.validate_every or max(steps // defaults.validations, 1),
            early_stopping=early_stopping,
            keep_best=defaults.keep_best if job.keep is None else job.keep == "best",
            average_over=defaults.average_over if job.average else 0.0,
            balancing=defaults.balancing if is_full else 0.0,
            overshoot=OVERSHOOT if is_full else 0.0,
            opening=(defaults.opening[0] * steps, defaults.opening[1] * steps) if is_full else (0, 0),
            prune=job.prune,
            chunk=defaults.chunk,
            seed=job.seed,
            edition=job.edition,
            checkpoint_every=job.checkpoint_every,
            steps_after=steps // 2 if finetune_steps is None else finetune_steps,
        )

    @property
    def all_steps(self) -> int:
        return self.steps_before + self.steps + self.steps_after

    def trial(self, steps: int) -> Self:
        """Return the plan of a short trial run, which reports every step."""
        return replace(
            self._over(steps, _TRIAL_WARMUP_SHARE),
            validate_every=steps,
            saves_checkpoints=False,
            keeps_start=False,
            report_seconds=0,
        )

    def fine_tuning(self) -> Self:
        """Return the plan of the steps after pruning."""
        return replace(
            self._over(self.steps_after, _WARMUP_SHARE), steps_before=self.steps, seed=self.seed + 1
        )

    def _over(self, steps: int, warmup_share: float) -> Self:
        """Return the plan for another length, with the ranges fully open and a schedule that fits."""
        schedule = _default_schedule(self.optimizer, warmup_share * steps)
        return replace(
            self, steps=steps, steps_after=0, schedule=schedule, opening=(0, 0), early_stopping=None
        )

    def openness(self, step: int) -> float:
        """Return the share of each range that is in use at a step."""
        start, end = self.opening
        return 1.0 if step >= end else max(step - start, 0) / (end - start)


def _with_default_decay(optimizer: OptimizerConfig, defaults: Defaults) -> OptimizerConfig:
    if optimizer.takes_task_defaults and optimizer.weight_decay is None:
        return optimizer.model_copy(update={"weight_decay": defaults.weight_decay})
    return optimizer


def _default_schedule(optimizer: OptimizerConfig | OptimizerFactory, warmup: float) -> ScheduleConfig:
    return ConstantConfig() if optimizer.constant_rate else CosineConfig(warmup=int(warmup))
