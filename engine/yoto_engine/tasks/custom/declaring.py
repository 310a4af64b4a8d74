"""`as_task`: a user's module and losses as a task that can be installed, trained by a job and served."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeVar, get_args

from torch import nn

from yoto_engine.export.text import Text
from yoto_engine.nn.conditioning import Ranges, parse_training
from yoto_engine.nn.placement import Patterns
from yoto_engine.task.protocol import Task
from yoto_engine.task.trainable import Defaults
from yoto_engine.tasks.custom.columns import InputKind, ModuleConfig
from yoto_engine.tasks.custom.objective import Measure, Objective
from yoto_engine.tasks.custom.task import Declaration, ModuleTask, Shape
from yoto_spec.datasets import Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.weights import Term, WeightSpace

Own = TypeVar("Own", bound=ModuleConfig)
Plain = Literal["columns", "integers", "sequence", "integer sequence"]


def as_task(
    build: Callable[[Own, Shape, Shape], nn.Module],
    losses: Mapping[str, Measure],
    weights: Ranges | None = None,
    *,
    metrics: Mapping[str, Measure] | None = None,
    config: type[Own] = ModuleConfig,  # type: ignore[assignment]
    defaults: Defaults | None = None,
    input: Plain | Text | Callable[[Own], Text] = "columns",
    outputs: Sequence[str] = (),
    include: Patterns = None,
    exclude: Patterns = None,
    any_size: bool = False,
    batch_losses: bool = False,
    replayable: bool = False,
    bfloat16: bool = False,
) -> type[Task[Any, Any]]:
    """Make a task for the entry point group `yoto.tasks`.

    Args:
        build: Makes the module from the job's config and the shapes of one example's input and output.
        losses: Named functions of the module's output and the target, with one value per example.
        weights: Each loss's weight or range, where a job gives none.
        metrics: More functions like the losses, for the front and for goals.
        config: A subclass of `ModuleConfig` with the module's own settings.
        defaults: The length, batch size and rate of training, where a job gives none.
        input: How the input columns are read. A `Text` may also be made by a function of the config.
        outputs: Entries of the dict that the module returns, to be served besides its first tensor.
        include: The submodules to condition, as for `condition`.
        exclude: The submodules to leave alone.
        any_size: The module turns a picture of any size into one of that size.
        batch_losses: Some losses are one value for a whole batch, which then shares one λ.
        replayable: A GPU may replay a step as a CUDA graph.
        bfloat16: A GPU may use autocast.
    """
    Objective(losses, metrics)  # refuses what it cannot use
    terms = WeightSpace.of(dict.fromkeys(losses, Term()), parse_training(weights).weights).terms
    if isinstance(input, str) and input not in get_args(Plain):
        raise InvalidInput(f"input is {quote(input)}; give a Text, or one of {', '.join(get_args(Plain))}")
    kind: InputKind = input if isinstance(input, str) else "text"

    def text(own: Own) -> Text:
        assert not isinstance(input, str)
        return input if isinstance(input, Text) else input(own)

    class Config(config):  # type: ignore[valid-type,misc]
        input_kind: ClassVar[InputKind] = kind

        def terms(self, data: Profile) -> dict[str, Term]:
            inputs, targets = self.sides(data)
            if any_size and {inputs[0].type, targets[0].type} != {"image"}:
                raise InvalidInput(f"task: {self.kind} turns pictures into pictures; name two image columns")
            return terms

    declared = Declaration(
        build=build,
        losses=losses,
        metrics=metrics or {},
        defaults=defaults,
        text=text if kind == "text" else None,
        outputs=[outputs] if isinstance(outputs, str) else outputs,
        include=include,
        exclude=exclude,
        any_size=any_size,
        batch_losses=batch_losses,
    )
    settings = {"declared": declared, "config_type": Config, "replayable": replayable, "autocast": bfloat16}
    return type("Declared", (ModuleTask,), settings)
