"""The config of the task `codec`."""

from typing import Literal

from yoto_spec.tasks.config import TaskConfig


class CodecConfig(TaskConfig):
    kind: Literal["codec"]
