"""The config of the task `style`."""

from typing import Literal

from yoto_spec.tasks.config import TaskConfig


class StyleConfig(TaskConfig):
    kind: Literal["style"]
