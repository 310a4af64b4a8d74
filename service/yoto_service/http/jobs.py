"""Submitting and following jobs, and the workers that run them."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated

import structlog
from anyio import to_thread
from fastapi import APIRouter, Header, Response
from fastapi.sse import EventSourceResponse, format_sse_event

from yoto_service.http.context import Api, Caller, Paging
from yoto_service.management.context import Context
from yoto_spec.errors import NotFound, Unavailable
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import Event, Job, Status, WorkerInfo
from yoto_spec.names import Name
from yoto_spec.schema import Page

router = APIRouter(prefix="/v1", tags=["jobs"])
log = structlog.get_logger()

_KEEP_ALIVE_SECONDS = 10
_RECONNECT_MILLISECONDS = 1000


@router.post("/jobs", status_code=202)
def submit(
    api: Api,
    caller: Caller,
    spec: JobSpec,
    response: Response,
    idempotency_key: Annotated[str | None, Header(max_length=256)] = None,
) -> Job:
    """Check a job against its datasets, and queue it. The same `Idempotency-Key` again gives the same job."""
    # A repeat is not checked again, because its dataset may have been replaced or deleted since.
    if idempotency_key and api.jobs.was_used(idempotency_key):
        job = api.jobs.submit(spec, idempotency_key)
    else:
        pinned = api.intake.pin(spec)
        job = api.jobs.submit(
            pinned, idempotency_key, written=spec, needs=api.intake.needs(pinned), by=caller
        )
    log.info("job submitted", job=job.id)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/jobs")
def list_jobs(api: Api, window: Paging, status: Status | None = None, model: Name | None = None) -> Page[Job]:
    """List jobs, newest first."""
    return api.jobs.list(*window, status=status, model=model)


@router.get("/jobs/{id}")
def get_job(api: Api, id: str) -> Job:
    """Get a job. A queued one has its `position`, and `waiting` says why it has not started."""
    return api.jobs.get(id)


@router.post("/jobs/{id}/cancel")
def cancel(api: Api, id: str) -> Job:
    """Stop a job. It can be resumed."""
    return api.jobs.cancel(id)


@router.post("/jobs/{id}/resume")
def resume(api: Api, id: str) -> Job:
    """Queue a failed or cancelled job again, to go on from its last checkpoint."""
    return api.jobs.resume(id)


@router.delete("/jobs/{id}", status_code=204)
def delete_job(api: Api, id: str) -> None:
    """Forget a finished job. The version that it made stays."""
    api.jobs.delete(id)


@router.get(
    "/jobs/{id}/events",
    response_class=Response,
    responses={
        200: {"content": {EventSourceResponse.media_type: {}}},
        204: {"description": "The job has finished, and no events are left"},
    },
)
async def events(api: Api, id: str, last_event_id: Annotated[str | None, Header()] = None) -> Response:
    """Server-sent events, from the first or from after `Last-Event-ID`, until the job finishes."""
    news, finished = await _news(api, id, last_event_id)
    if finished and not news:
        return Response(status_code=204)  # which tells a browser to stop reconnecting
    return EventSourceResponse(
        _follow(api, id, last_event_id, news, finished),
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


async def _follow(
    api: Context, job_id: str, after: str | None, news: Sequence[Event], finished: bool
) -> AsyncIterator[bytes]:
    """Send events as they come, and a comment when there have been none for a while."""
    while True:
        for event in news:
            yield format_sse_event(id=event.id, event=event.data.type, data_str=event.data.model_dump_json())
            after = event.id
        if finished or api.closing.is_set():
            return
        if not news:
            yield format_sse_event(comment="alive", retry=_RECONNECT_MILLISECONDS)
        await api.job_events.wait(job_id, after, _KEEP_ALIVE_SECONDS)
        try:
            news, finished = await _news(api, job_id, after)
        except (NotFound, Unavailable):
            return  # the client hears why when it reconnects


async def _news(api: Context, job_id: str, after: str | None) -> tuple[Sequence[Event], bool]:
    """Read a job's events after an id, and whether the job has finished."""

    def read() -> tuple[Sequence[Event], bool]:
        # In this order, a job that reads as finished has its last event among those that follow.
        finished = api.jobs.get(job_id).finished
        return api.jobs.events(job_id, after), finished

    return await to_thread.run_sync(read)


@router.get("/workers")
def list_workers(api: Api, window: Paging) -> Page[WorkerInfo]:
    """List the live workers, with their devices."""
    return window.of({worker.name: worker for worker in api.jobs.workers()})
