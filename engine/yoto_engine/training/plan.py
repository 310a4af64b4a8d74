"""A job's settings with the task's defaults filled in."""

import math
from dataclasses import dataclass, replace
from typing import Self

from yoto_engine.nn.weights import OVERSHOOT
from yoto_engine.task.protocol import Defaults
from yoto_spec.job.optimizers import AdamConfig, OptimizerConfig
from yoto_spec.job.schedules import ConstantConfig, CosineConfig, ScheduleConfig
from yoto_spec.job.spec import EarlyStopping, Training

_WARMUP_SHARE = 0.05
# Without a warm-up of some steps, a trial would fail at rates that a whole run thrives on.
_TRIAL_WARMUP_SHARE = 0.25


@dataclass(frozen=True)
class TrainingPlan:
    steps: int
    batch_size: int
    optimizer: OptimizerConfig
    #: `None` until a search has found it.
    lr: float | None
    #: Where that search starts.
    typical_lr: float
    schedule: ScheduleConfig
    validate_every: int
    early_stopping: EarlyStopping | None
    keep_best: bool
    average_over: float
    balancing: float
    overshoot: float
    #: The steps at which the ranges start to open, and are fully open.
    opening: tuple[float, float]
    chunk: int
    seed: int
    checkpoint_every: int | None
    #: Steps of the same run that other loops take: the training before pruning, and the fine-tuning after it.
    steps_before: int = 0
    steps_after: int = 0
    report_seconds: float = 0.5

    @classmethod
    def of(cls, job: Training, defaults: Defaults, rows: int) -> Self:
        batch_size = min(job.batch_size or defaults.batch_size, rows)
        asked = job.steps or (job.epochs and math.ceil(job.epochs * (rows // batch_size)))
        steps = int(asked or defaults.steps)
        optimizer = job.optimizer or AdamConfig()
        if isinstance(optimizer, AdamConfig):
            decay = defaults.weight_decay if optimizer.weight_decay is None else optimizer.weight_decay
            optimizer = optimizer.model_copy(update={"weight_decay": decay})
        lr = defaults.lr if optimizer.lr is None and isinstance(optimizer, AdamConfig) else optimizer.lr
        schedule = job.schedule or _cosine(optimizer, _WARMUP_SHARE * steps)
        stops = EarlyStopping(patience=defaults.patience) if defaults.patience and not asked else None
        finetune_steps = job.prune.finetune_steps if job.prune else 0
        full = job.recipe == "full"
        return cls(
            steps=steps,
            batch_size=batch_size,
            optimizer=optimizer,
            lr=schedule.lr or (lr if isinstance(lr, float) else None),
            typical_lr=defaults.lr if isinstance(optimizer, AdamConfig) else optimizer.typical_lr,
            schedule=schedule,
            validate_every=job.validate_every or max(steps // defaults.validations, 1),
            early_stopping=job.early_stopping or stops,
            keep_best=job.keep == "best",
            average_over=defaults.average_over * job.average,
            balancing=defaults.balancing * full,
            overshoot=OVERSHOOT * full,
            opening=(defaults.opening[0] * steps * full, defaults.opening[1] * steps * full),
            chunk=defaults.chunk,
            seed=job.seed,
            checkpoint_every=job.checkpoint_every,
            steps_after=steps // 2 if finetune_steps is None else finetune_steps,
        )

    @property
    def all_steps(self) -> int:
        return self.steps_before + self.steps + self.steps_after

    def trial(self, steps: int) -> Self:
        """A short run to judge a rate by, which reports every step."""
        return replace(
            self._over(steps, _TRIAL_WARMUP_SHARE),
            validate_every=steps,
            checkpoint_every=None,
            report_seconds=0,
        )

    def fine_tuning(self) -> Self:
        return replace(
            self._over(self.steps_after, _WARMUP_SHARE), steps_before=self.steps, seed=self.seed + 1
        )

    def _over(self, steps: int, warmup_share: float) -> Self:
        """The plan for another length, with the ranges fully open and a schedule that fits."""
        schedule = _cosine(self.optimizer, warmup_share * steps)
        return replace(
            self, steps=steps, steps_after=0, schedule=schedule, opening=(0, 0), early_stopping=None
        )

    def openness(self, step: int) -> float:
        start, end = self.opening
        return 1.0 if step >= end else max(step - start, 0) / (end - start)


def _cosine(optimizer: OptimizerConfig, warmup: float) -> ScheduleConfig:
    return ConstantConfig() if optimizer.constant_rate else CosineConfig(warmup=int(warmup))
