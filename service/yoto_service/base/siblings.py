"""Metrics of the other processes that share this one's ports, or that `yoto up` runs beside it.

A scrape reaches only one of them, so they offer their metrics to each other on Unix sockets.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import orjson
import structlog
from prometheus_client import Metric

log = structlog.get_logger()

#: Well within Prometheus's default timeout of 10 s for the whole scrape.
_TIMEOUT_SECONDS = 5


class Siblings:
    def __init__(self, folder: Path) -> None:
        """The processes share `folder`, which no other user can enter."""
        self._folder = folder

    @property
    def _own(self) -> Path:
        return self._folder / str(os.getpid())

    @contextlib.asynccontextmanager
    async def offering(self, families: Callable[[], list[Metric]]) -> AsyncIterator[int]:
        """A server, without a port, that sends this process's metrics to whoever connects."""

        def serialised() -> bytes:
            return orjson.dumps({each.name: [sample[:3] for sample in each.samples] for each in families()})

        async def send(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.closing(writer):
                writer.write(await asyncio.to_thread(serialised))

        self._folder.mkdir(mode=0o700, exist_ok=True)
        try:
            async with await asyncio.start_unix_server(send, self._own):
                yield 0
        finally:
            self._own.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # the last one to leave succeeds
                self._folder.rmdir()

    async def with_theirs(self, families: list[Metric]) -> list[Metric]:
        """Add the other processes' samples to this one's families."""
        others = [path for path in self._folder.glob("*") if path != self._own]
        texts = await asyncio.gather(*map(_fetch, others))
        await asyncio.to_thread(_add_samples, families, texts)
        return families


async def _fetch(path: Path) -> bytes:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_unix_connection(path)
            with contextlib.closing(writer):
                return await reader.read()
    except ConnectionRefusedError:  # its process was killed
        await asyncio.to_thread(path.unlink, missing_ok=True)
        return b""
    except OSError as error:
        log.warning("a process is missing from the metrics", process=path.name, cause=repr(error))
        return b""


def _add_samples(families: list[Metric], texts: list[bytes]) -> None:
    for samples in map(orjson.loads, filter(None, texts)):
        for family in families:
            for name, labels, value in samples.get(family.name, ()):
                family.add_sample(name, labels, value)
