"""The `optimizer` of a job: an update rule and its settings."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from yoto_spec.job.schedules import ScheduleConfig
from yoto_spec.schema import NonNegative, Positive, Share, Spec


class Group(Spec):
    """Other settings for some parameters. Where groups overlap, the later one's settings win."""

    #: A pattern on the parameters' names, such as `decoder.*`.
    match: str = Field(min_length=1, max_length=200)
    lr_scale: Positive | None = None
    weight_decay: NonNegative | None = None
    l1: NonNegative | None = None


class BaseOptimizer(Spec):
    #: The middle of a search for a rate.
    typical_lr: ClassVar[float]
    #: Whether the rule takes no schedule but `constant`, with no warm-up.
    constant_rate: ClassVar[bool] = False
    #: Whether the task's rate and weight decay apply where the job gives none. They are tuned for Adam.
    takes_task_defaults: ClassVar[bool] = False

    kind: str
    #: Chosen for the job when left out.
    lr: Positive | Literal["auto"] | None = None
    #: Each step multiplies the weights by 1 − lr · weight_decay. Like `l1`, it skips biases and norms.
    #: Left out, it is the task's for Adam and Muon, and 0 for the other rules.
    weight_decay: NonNegative | None = Field(default=None, exclude_if=lambda decay: decay is None)
    #: The strength of an L1 penalty, applied so that weights become exactly zero.
    l1: NonNegative = 0
    #: The longest that the gradient of all parameters together may be.
    clip_norm: Positive | None = None
    groups: list[Group] = Field(default=[], max_length=64)

    @model_validator(mode="after")
    def _check_decay(self) -> Self:
        if isinstance(self.lr, float) and self.lr * (self.weight_decay or 0) >= 1:
            raise ValueError("lr × weight_decay is 1 or more, which erases the weights every step; lower one")
        return self

    def check_schedule(self, schedule: ScheduleConfig) -> None:
        """Raise `ValueError` if the schedule makes no sense with this optimizer."""
        if self.constant_rate and (schedule.kind != "constant" or schedule.warmup):
            raise ValueError(
                f"schedule: with {self.kind}, a change of rate rescales every weight; "
                "leave the schedule out, or use kind: constant without warmup"
            )
        if schedule.lr is not None and self.lr not in (None, schedule.lr):
            raise ValueError(
                "optimizer.lr and schedule.values both set the rate; "
                "leave lr out, or give the schedule factors in place of values"
            )


class SGDConfig(BaseOptimizer):
    typical_lr = 0.3

    kind: Literal["sgd"] = "sgd"


class MomentumConfig(BaseOptimizer):
    typical_lr = 0.09

    kind: Literal["momentum"] = "momentum"
    beta: Share = 0.9


class NesterovConfig(BaseOptimizer):
    typical_lr = 0.09

    kind: Literal["nesterov"] = "nesterov"
    beta: Share = 0.9


class AdaGradConfig(BaseOptimizer):
    typical_lr = 0.09

    kind: Literal["adagrad"] = "adagrad"
    eps: Positive = 1e-10
    #: What the sum of squared gradients starts from.
    initial_accumulator: NonNegative = 0


class RMSPropConfig(BaseOptimizer):
    typical_lr = 0.009

    kind: Literal["rmsprop"] = "rmsprop"
    beta: Share = 0.9
    momentum: Share = 0
    eps: Positive = 1e-10
    #: What the mean of squared gradients starts from.
    initial_accumulator: NonNegative = 0


class BaseAdam(BaseOptimizer):
    typical_lr = 0.003
    takes_task_defaults = True

    betas: tuple[Share, Share] = (0.9, 0.999)
    eps: NonNegative = 1e-8
    #: An ε inside the square root.
    eps_root: NonNegative = 0

    @model_validator(mode="after")
    def _check_eps(self) -> Self:
        if not self.eps and not self.eps_root:
            raise ValueError("eps and eps_root are both 0, which divides by zero; set one to 1e-8")
        return self


class AdamConfig(BaseAdam):
    kind: Literal["adam"] = "adam"


class MuonConfig(BaseAdam):
    """Orthogonalised momentum for the hidden layers' matrices, and Adam for the other parameters."""

    kind: Literal["muon"] = "muon"
    #: The steps of the Newton–Schulz iteration that orthogonalises an update.
    iterations: int = Field(default=5, ge=1, le=100)


class FTRLConfig(BaseOptimizer):
    """Here `l2` weighs against the sum of all steps' losses, not against one step's."""

    typical_lr = 0.3
    constant_rate = True

    kind: Literal["ftrl"] = "ftrl"
    l2: NonNegative = 0
    beta: NonNegative = 0
    shrinkage: NonNegative = 0
    #: How fast each weight's own rate falls with its sum of squared gradients; 0 keeps it fixed.
    power: float = Field(default=0.5, ge=0, le=1)
    #: What that sum starts from.
    initial_accumulator: Positive = 0.1


class NewtonCGConfig(BaseOptimizer):
    """Second order, for small models. `lr` is the share of the Newton step that is taken."""

    typical_lr = 0.9

    kind: Literal["newton_cg"] = "newton_cg"
    #: What δ in (H + δI)d = −g starts from; it adapts.
    damping: Positive = 1
    #: The most Hessian-vector products in one step.
    iterations: int = Field(default=50, ge=1, le=10_000)
    #: The solver stops once its residual is this share of the gradient.
    tolerance: Share = 0.1

    @model_validator(mode="after")
    def _check_no_l1(self) -> Self:
        if self.l1 or any(group.l1 for group in self.groups):
            raise ValueError("newton_cg needs a smooth loss; leave l1 out and use prune, or choose adam")
        return self


def _adam_by_default(optimizer: object) -> object:
    return {"kind": "adam", **optimizer} if isinstance(optimizer, dict) else optimizer


OptimizerConfig = Annotated[
    SGDConfig
    | MomentumConfig
    | NesterovConfig
    | AdaGradConfig
    | RMSPropConfig
    | AdamConfig
    | MuonConfig
    | FTRLConfig
    | NewtonCGConfig,
    Field(discriminator="kind"),
    BeforeValidator(_adam_by_default),
]
