"""What a worker and the processes under it tell each other, as one JSON object a line."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from yoto_spec.job.progress import Report
from yoto_spec.job.status import Job
from yoto_spec.model.state import Staged
from yoto_spec.schema import Record
from yoto_store.settings import StoreSettings


class Assignment(Record):
    """The job that a child is to train."""

    job: Job
    settings: StoreSettings


class Ready(Record):
    """The fork server has imported the engine and tried the GPU."""

    type: Literal["ready"] = "ready"
    gpu: str | None = None
    #: Why this machine's GPU cannot be used.
    error: str | None = None


class Alive(Record):
    """The child has been forked, or has been frozen or woken by a signal."""

    type: Literal["alive"] = "alive"
    pid: int
    frozen: bool = False


class Stepped(Record):
    """The run has taken a step, even if it has nothing to report."""

    type: Literal["stepped"] = "stepped"


class Advanced(Record):
    """A checkpoint holds work that no earlier attempt had saved."""

    type: Literal["advanced"] = "advanced"


class AttemptResult(Record):
    """How training ended. With no files, measurement or error, it stopped because it was asked to."""

    type: Literal["outcome"] = "outcome"
    staged: Staged | None = None
    #: An audit's job has stored its front, and has nothing to publish.
    measured: bool = False
    error: str | None = None


class Exited(Record):
    type: Literal["exited"] = "exited"
    #: Below zero, the signal that ended the child.
    code: int


Message = Report | Ready | Alive | Stepped | Advanced | AttemptResult | Exited

MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])
