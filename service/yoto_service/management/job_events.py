"""Waiting for jobs' events, with one poll of Redis for all the event streams of a process."""

import asyncio
from contextlib import suppress

from anyio import to_thread

from yoto_spec.errors import Unavailable
from yoto_store.jobs.store import JobStore

_POLL_SECONDS = 0.2


class EventWatcher:
    """Wakes the streams whose jobs have new events. An idle stream holds no thread and no connection."""

    def __init__(self, jobs: JobStore, closing: asyncio.Event) -> None:
        self._jobs = jobs
        self._closing = closing
        #: For each waiting stream, its job and the id of the last event that it has.
        self._waiting: dict[asyncio.Event, tuple[str, str]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, job_id: str, after: str | None, seconds: float) -> None:
        """Return once the job has an event after `after`, Redis fails, the server closes, or time is up."""
        woken = asyncio.Event()
        self._waiting[woken] = job_id, after or "0"
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), seconds)
        finally:
            del self._waiting[woken]

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            waiting = dict(self._waiting)
            if not waiting:
                return
            # Of a job's streams, the one that is furthest behind comes last, and so gives the cursor.
            cursors = dict(sorted(waiting.values(), key=lambda each: _event_order(each[1]), reverse=True))
            due = set(cursors)
            if not self._closing.is_set():
                with suppress(Unavailable):
                    due = await to_thread.run_sync(self._jobs.with_news, cursors)
            for woken, (job_id, _) in waiting.items():
                if job_id in due:
                    woken.set()


def _event_order(event_id: str) -> list[int]:
    return [int(part) for part in event_id.split("-")]
