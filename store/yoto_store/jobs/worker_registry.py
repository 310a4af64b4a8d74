"""The list of live workers. Each announces itself regularly, and is dropped when it stops doing so."""

from typing import cast

from yoto_spec.job.status import WorkerInfo
from yoto_store.jobs.connection import cap_expiry, reachable
from yoto_store.jobs.records import JobRecords

_NAMES = "yoto:workers"


def announce(records: JobRecords, worker: WorkerInfo) -> None:
    with reachable(records.redis), records.redis.pipeline() as pipe:
        pipe.set(_key(worker.name), worker.model_dump_json(), px=round(worker.lease_seconds * 1000))
        pipe.sadd(_NAMES, worker.name)
        pipe.execute()


def retire(records: JobRecords, name: str) -> None:
    with reachable(records.redis):
        records.redis.delete(_key(name))


def live(records: JobRecords) -> list[WorkerInfo]:
    with reachable(records.redis):
        names = sorted(name.decode() for name in cast(set[bytes], records.redis.smembers(_NAMES)))
        found = cast(list[bytes | None], records.redis.mget(map(_key, names))) if names else []
        if silent := [name for name, data in zip(names, found, strict=True) if data is None]:
            records.redis.srem(_NAMES, *silent)
    return [WorkerInfo.model_validate_json(data) for data in found if data is not None]


def cap_expiries(records: JobRecords) -> None:
    """Keep a dead worker from staying listed after the clock steps back."""
    with reachable(records.redis):
        for worker in live(records):
            cap_expiry(records.redis, _key(worker.name), worker.lease_seconds)


def _key(name: str) -> str:
    return f"yoto:worker:{name}"
