"""What a warm start changes about a job: its split, its blueprint and its first parameters."""

from typing import Any

from pydantic import BaseModel

from yoto_engine.dataset.splits import Parts
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_engine.jobs.warm_start.seen import Seen
from yoto_engine.jobs.warm_start.tensors import take_over
from yoto_engine.task.protocol import Heritable, Task
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.manifest import Bundle


class WarmStart:
    def __init__(self, spec: JobSpec, origin: Origin) -> None:
        self._spec = spec
        self._origin = origin
        self.notes: list[str] = []
        self.rearranged: str | None = None

    @property
    def parent(self) -> JobSpec | None:
        """The job of the version that this starts from."""
        source = self._origin.source
        return source.manifest.spec if isinstance(source, Bundle) else None

    def parts(self, own: Parts) -> Parts:
        name = self._origin.name
        parts, stale = Seen(self._origin.ancestors).avoided(own)
        if parts is not own:
            self.rearranged = parts.digest
            self.notes.append(
                f"The folds were laid so that no row measures a network that had learnt from it in {name}."
                if parts.training.members > 1
                else f"Rows that {name} had learnt from were kept out of the validation and test rows, "
                f"which number {len(parts.validation):,} and {len(parts.test):,}."
            )
        elif stale:
            self.notes.append(
                f"The front flatters the model: {name} had learnt from {stale:,} of the {len(own.test):,} "
                "test rows, and too few others are left. Evaluate it on new rows."
            )
        if not self._origin.is_traced:
            self.notes.append(
                f"Not all the rows that trained {name} are known here. If some are among the test rows, "
                "the front flatters the model; evaluate it on new rows."
            )
        return parts

    def blueprint(self, draft: BaseModel) -> Any:
        """The blueprint in which the origin's tensors keep their meaning."""
        source, kind = self._origin.source, self._spec.task.kind
        if isinstance(source, Bundle) and source.manifest.task == kind and isinstance(draft, Heritable):
            return draft.continuing(draft.model_validate(source.manifest.blueprint))
        return draft

    def load(self, task: Task[Any, Any]) -> None:
        self.notes.insert(0, take_over(task, self._origin))
