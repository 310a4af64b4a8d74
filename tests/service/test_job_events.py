import asyncio
from contextlib import closing

from tests.support.records import job_spec
from tests.support.redis import LocalRedis
from yoto_service.management.job_events import EventWatcher
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


def test_idle_streams_share_one_poll_and_wake_for_their_own_job_or_for_closing(tmp_path):
    async def follow(jobs):
        closed = asyncio.Event()
        watcher = EventWatcher(jobs, closed)
        ids = [jobs.submit(job_spec()).id for _ in range(20)]
        first, *idle = (asyncio.create_task(watcher.wait(each, jobs.events(each)[-1].id, 90)) for each in ids)
        jobs.records.redis.config_resetstat()
        # A stream that is behind is woken, though another of its job is up to date.
        await asyncio.wait_for(watcher.wait(ids[0], None, 90), 60)
        assert jobs.records.redis.info("commandstats")["cmdstat_xread"]["calls"] == 1
        await first

        jobs.cancel(ids[1])
        await asyncio.wait_for(idle.pop(0), 60)
        assert not any(task.done() for task in idle)
        closed.set()
        await asyncio.wait_for(asyncio.gather(*idle), 60)

    with LocalRedis(tmp_path), closing(JobStore.open(StoreSettings(home=tmp_path))) as jobs:
        asyncio.run(follow(jobs))
