"""What `init_from` stands for, and the jobs that led up to it. Nothing here imports torch."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from safetensors import SafetensorError, safe_open

from yoto_engine.dataset.table import Table
from yoto_engine.jobs.validate import JobInputs, open_tables
from yoto_spec.api.management import PARAMETERS_ID
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, NotFound, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.manifest import Bundle


class Ancestor(NamedTuple):
    spec: JobSpec
    data: Table
    held_out: Mapping[str, Table]


@dataclass(frozen=True)
class Origin:
    name: str
    #: A version, or a safetensors file.
    source: Bundle | Path
    #: The jobs whose rows have shaped it, oldest first, as far as their datasets are still there.
    ancestors: list[Ancestor]
    #: Whether those are all of them.
    is_traced: bool

    @classmethod
    def of(cls, spec: JobSpec, inputs: JobInputs) -> Self | None:
        if (name := spec.init_from) is None:
            return None
        source = inputs.parameters(name) if PARAMETERS_ID.fullmatch(name) else inputs.bundle(name)
        jobs = [spec, *(job for _, job in lineage(spec, inputs))]
        ancestors = _opened(jobs[1:], inputs)
        return cls(name, source, ancestors, len(ancestors) == len(jobs) - 1 and jobs[-1].init_from is None)


def history(spec: JobSpec, inputs: JobInputs) -> list[Ancestor]:
    """A version's own job and those before it, oldest first, as far as their datasets are still there."""
    return _opened([spec, *(job for _, job in lineage(spec, inputs))], inputs)


def has_gaps(ancestors: list[Ancestor], spec: JobSpec, inputs: JobInputs) -> bool:
    """Whether a job's `history` lacks one of its jobs, because a dataset or an earlier version is gone."""
    jobs = [spec, *(job for _, job in lineage(spec, inputs))]
    first_start = jobs[-1].init_from
    lost_a_version = first_start is not None and not PARAMETERS_ID.fullmatch(first_start)
    return lost_a_version or len(ancestors) < len(jobs)


def _opened(newest_first: list[JobSpec], inputs: JobInputs) -> list[Ancestor]:
    ancestors = []
    for job in reversed(newest_first):
        with suppress(NotFound):
            ancestors.append(Ancestor(job, *open_tables(job, inputs)))
    return ancestors


def lineage(spec: JobSpec, inputs: JobInputs) -> Iterator[tuple[str, JobSpec]]:
    """The version that a pinned job starts from, with its job; then that job's, and so on."""
    with suppress(NotFound):
        while (ref := spec.init_from) is not None and not PARAMETERS_ID.fullmatch(ref):
            spec = inputs.manifest(ref).training_job("warm-start a job")
            yield ref, spec


def count_parameters(upload: Path, limits: Limits) -> tuple[int, int]:
    """How many tensors and numbers a safetensors file holds. Only its header is read."""
    try:
        with safe_open(upload, "numpy") as file:
            sizes = [math.prod(file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118
    except SafetensorError as error:
        raise InvalidInput(
            f"file: it is not a whole safetensors file ({quote(str(error), 100)}); "
            "save it with safetensors.torch.save_model(module, path)"
        ) from None
    if not sizes:
        raise InvalidInput("file: it holds no tensors; save the network's state_dict in it")
    limits.check("max_parameters", sum(sizes), "file: its number of parameters")
    return len(sizes), sum(sizes)
