"""One measurement: callers who each send a row, wait for its reply, and send the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from benchmarks.serving.servers import Running
from benchmarks.serving.workloads import ROWS, Workload

Send = Callable[[int], Awaitable[Any]]
#: The outputs in the reply to a row.
Read = Callable[[int, Any], Mapping[str, Any]]
#: Connects that many callers to a server.
Client = Callable[[Running, Workload, int], AbstractAsyncContextManager[tuple[Send, Read]]]

_WARM_UP_SECONDS = 0.2
_PATIENCE_SECONDS = 60


class Figures(NamedTuple):
    rate: float
    #: In milliseconds: the median, the 99th percentile and the longest.
    latency: float
    latency_99: float
    longest: float
    #: The shares of a core that were used.
    server_cpu: float
    load_cpu: float
    #: Resident megabytes, over all the server's processes.
    memory: float


class Mark(NamedTuple):
    """The running totals at one moment."""

    replies: int
    seconds: float
    server_seconds: float
    load_seconds: float


async def measure(server: Running, client: Client, work: Workload, callers: int, seconds: float) -> Figures:
    """Put a server under load, and check its replies.

    The clock starts and stops under full load, so no peer is timed while it waits for a batch to fill. It
    does both after a whole number of replies for each caller, so that it does not cut through a batch.
    """
    rows, processes = cycle(range(ROWS)), server.processes()
    replies: list[tuple[int, Any]] = []
    latencies: list[float] = []
    marks: list[Mark] = []

    async def caller(send: Send, warm_at: float) -> None:
        while len(marks) < 2:
            began = time.perf_counter()
            row = next(rows)
            replies.append((row, await send(row)))
            now = time.perf_counter()
            latencies.append(now - began)
            if len(replies) % callers == 0 and now > (marks[0].seconds + seconds if marks else warm_at):
                used = sum(sum(process.cpu_times()[:2]) for process in processes)
                marks.append(Mark(len(replies), now, used, time.process_time()))

    async with client(server, work, callers) as (send, read), asyncio.timeout(seconds + _PATIENCE_SECONDS):
        warm_at = time.perf_counter() + _WARM_UP_SECONDS
        await asyncio.gather(*(caller(send, warm_at) for _ in range(callers)))

    distinct = {(row, reply if isinstance(reply, bytes) else id(reply)): reply for row, reply in replies}
    work.check([row for row, _ in distinct], [read(row, reply) for (row, _), reply in distinct.items()])
    first, last = marks[:2]
    count, elapsed, theirs, own = (end - start for start, end in zip(first, last, strict=True))
    median, latency_99, longest = np.percentile(latencies[first.replies : last.replies], [50, 99, 100]) * 1e3
    memory = sum(process.memory_info().rss for process in processes) / 1e6
    return Figures(count / elapsed, median, latency_99, longest, theirs / elapsed, own / elapsed, memory)
