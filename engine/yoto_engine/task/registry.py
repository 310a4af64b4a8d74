"""Finding a task by its kind. Built-in and outside tasks alike are entry points in the group `yoto.tasks`."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.tasks import InstalledConfig, TaskConfig
from yoto_spec.schema import parse

if TYPE_CHECKING:
    from yoto_engine.task.protocol import Task


@dataclass(frozen=True)
class InstalledTask:
    """A task's entry point, before its code is imported."""

    entry: EntryPoint

    @property
    def package(self) -> str:
        return self.entry.dist.name if self.entry.dist else self.entry.module

    def load(self) -> "type[Task[Any, Any]]":
        """Import the task's code, and torch with it."""
        kind: type[Task[Any, Any]] = self.entry.load()
        return kind


@cache
def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="yoto.tasks")}


def find_task(kind: str, needed: str | None = None) -> InstalledTask:
    """Find an installed task. `needed` is the package that had it when a model was trained."""
    if kind not in _installed():
        fix = f"install the package {needed}" if needed else suggest(kind, _installed())
        raise InvalidInput(f"task.kind: no installed task is called {quote(kind)}; {fix}")
    return InstalledTask(_installed()[kind])


def typed_config(config: TaskConfig) -> TaskConfig:
    """A job's task config in the type that its task declares."""
    if not isinstance(config, InstalledConfig):
        return config
    typed: TaskConfig = parse(find_task(config.kind).load().config_type, config.model_dump(), at="task")
    return typed
