"""Refusing to delete what an unfinished job needs."""

from collections.abc import Callable, Sequence

from yoto_spec.errors import Conflict

#: Gives the unfinished jobs that need something, as `JobStore.using` does.
UsedBy = Callable[[str], Sequence[str]]


def nobody(_: str) -> Sequence[str]:
    return ()


def check_unused(what: str, jobs: Sequence[str]) -> None:
    if jobs:
        raise Conflict(f"{what} is in use by {jobs[0]}; wait for that job, or cancel it")
