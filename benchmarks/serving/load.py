"""One measurement: callers who each send a row, wait for its reply, and send the next."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from itertools import cycle
from typing import Any, NamedTuple

import psutil

from benchmarks.serving.servers import Running
from benchmarks.serving.workloads import ROWS, Workload

Send = Callable[[int], Awaitable[Any]]
#: The outputs in the reply to a row.
Read = Callable[[int, Any], Mapping[str, Any]]
#: Connects that many callers to a server.
Client = Callable[[Running, Workload, int], AbstractAsyncContextManager[tuple[Send, Read]]]

_WARM_UP_SECONDS = 0.15


class Figures(NamedTuple):
    rate: float
    #: The median, in milliseconds.
    latency: float
    #: The shares of a core that were used.
    server_cpu: float
    load_cpu: float
    #: Resident megabytes, over all the server's processes.
    memory: float


async def measure(server: Running, client: Client, work: Workload, callers: int, seconds: float) -> Figures:
    rows = cycle(range(ROWS))
    sent: list[int] = []
    replies: list[Any] = []
    latencies: list[float] = []

    async def caller(send: Send, until: float) -> None:
        while (began := time.perf_counter()) < until:
            replies.append(await send(row := next(rows)))
            latencies.append(time.perf_counter() - began)
            sent.append(row)

    async def keep_calling(send: Send, seconds: float) -> float:
        latencies.clear()
        start = time.perf_counter()
        await asyncio.wait_for(
            asyncio.gather(*(caller(send, start + seconds) for _ in range(callers))), seconds + 60
        )
        return time.perf_counter() - start

    processes = server.processes()
    async with client(server, work, callers) as (send, read):
        await keep_calling(send, _WARM_UP_SECONDS)
        theirs, own = _cpu_seconds(processes), time.process_time()
        elapsed = await keep_calling(send, seconds)
        own, theirs = time.process_time() - own, _cpu_seconds(processes) - theirs
    distinct = {
        (row, reply if isinstance(reply, bytes) else id(reply)): reply
        for row, reply in zip(sent, replies, strict=True)
    }
    work.check([row for row, _ in distinct], [read(row, reply) for (row, _), reply in distinct.items()])
    memory = sum(process.memory_info().rss for process in processes) / 1e6
    return Figures(
        len(latencies) / elapsed, statistics.median(latencies) * 1e3, theirs / elapsed, own / elapsed, memory
    )


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
