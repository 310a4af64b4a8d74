"""Cases take turns, so that a slow spell of the machine does not fall on one of them."""

import argparse
import asyncio
import gc
import os
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import uvloop

from benchmarks.reporting import command_line
from benchmarks.serving.cases import Case
from benchmarks.serving.load import Figures, measure
from benchmarks.serving.servers import Running, Server, on_cores
from benchmarks.serving.workloads import workload


def bench_options(description: str | None) -> argparse.ArgumentParser:
    parser = command_line(description, rounds=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each case in each round")
    parser.add_argument(
        "--reuse-models", action="store_true", help="as an earlier run trained and exported them"
    )
    return parser


class Bench(ExitStack):
    """Trains each model and starts each server when it is first needed, and ends them all on exit."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        for number in (signal.SIGTERM, signal.SIGHUP):  # or paused servers would be left behind
            signal.signal(number, signal.default_int_handler)
        self._options = options
        self._workload = cache(lambda model: workload(model, options.data, options.reuse_models))
        self._folder = self.enter_context(tempfile.TemporaryDirectory())
        # gRPC's asyncio client wants one loop in a process.
        self._runner = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self._running: list[Running] = []

    def run(self, cases: Sequence[Case], callers: int) -> dict[str, list[Figures]]:
        # A lone caller's median settles sooner than a rate does.
        seconds = self._options.seconds / (3 if callers == 1 else 1)
        works = [self._workload(case.server.model).chosen_by(case.chosen_by) for case in cases]
        figures: dict[str, list[Figures]] = {case.name: [] for case in cases}
        for _ in range(self._options.rounds):
            for case, work in zip(cases, works, strict=True):
                server = self._start(case.server)
                gc.freeze()  # a collection would otherwise walk through all of torch while the clock runs
                with server.awake(), on_cores([max(os.sched_getaffinity(0))]):
                    measuring = measure(server, case.client, work, callers, seconds)
                    figures[case.name].append(self._runner.run(measuring))
        return figures

    def _start(self, server: Server) -> Running:
        for running in self._running:
            if running.server == server:
                return running
        running = Running(server, self._workload(server.model), Path(tempfile.mkdtemp(dir=self._folder)))
        self._running.append(self.enter_context(closing(running)))
        return running
