"""The `task` of a job."""

from typing import Annotated

from pydantic import ConfigDict, Discriminator, Tag

from yoto_spec.job.tasks.codec import CodecConfig
from yoto_spec.job.tasks.config import TaskConfig
from yoto_spec.job.tasks.style import StyleConfig
from yoto_spec.job.tasks.supervised import SupervisedConfig
from yoto_spec.job.tasks.vae import VaeConfig
from yoto_spec.names import Name

__all__ = [
    "AnyTaskConfig",
    "CodecConfig",
    "InstalledConfig",
    "StyleConfig",
    "SupervisedConfig",
    "TaskConfig",
    "VaeConfig",
]


class InstalledConfig(TaskConfig):
    """A task from another package, whose own config checks the other keys."""

    model_config = ConfigDict(extra="allow")

    kind: Name


def _tag(task: object) -> str:
    kind = task.get("kind") if isinstance(task, dict) else getattr(task, "kind", None)
    return kind if kind in ("supervised", "vae", "codec", "style") else "installed"


AnyTaskConfig = Annotated[
    Annotated[SupervisedConfig, Tag("supervised")]
    | Annotated[VaeConfig, Tag("vae")]
    | Annotated[CodecConfig, Tag("codec")]
    | Annotated[StyleConfig, Tag("style")]
    | Annotated[InstalledConfig, Tag("installed")],
    Discriminator(_tag),
]
