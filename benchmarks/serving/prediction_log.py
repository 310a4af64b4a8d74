"""What logging predictions costs a replica: CPU time for each call of one row, with 64 callers.

    python -m benchmarks.serving.prediction_log DATA --seconds 10

Rows are written every five seconds, so a round must be longer than that.
"""

import asyncio
import statistics
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import uvloop

from benchmarks.serving.load import measure
from benchmarks.serving.our_clients import stream, unary
from benchmarks.serving.rounds import bench_options
from benchmarks.serving.servers import Running, Server
from benchmarks.serving.workloads import MODEL, ROWS, workload
from tests.support.serving import models_at
from yoto_spec.model.monitoring import Logging


def main() -> None:
    parser = bench_options(__doc__)
    parser.set_defaults(seconds=10)
    options = parser.parse_args()
    work = workload("table", options.data, options.reuse_models)
    work = replace(work, columns={**work.columns, "id": [f"order-{row}" for row in range(ROWS)]})
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Running(Server("yoto", "table", {}), work, Path(home))) as server,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        for name, client in {"gRPC unary": unary, "gRPC stream": stream}.items():
            costs: dict[bool, list[float]] = {False: [], True: []}
            for logs in [False, True] * options.rounds:
                models_at(Path(home)).set_logging(MODEL, Logging() if logs else None)
                with server.awake():
                    runner.run(measure(server, client, work, 64, 1))  # until the replica has followed
                    figures = runner.run(measure(server, client, work, 64, options.seconds))
                costs[logs].append(1e6 * figures.server_cpu / figures.rate)
            without, with_log = map(statistics.median, costs.values())
            print(
                f"{name}: {without:.1f} µs, or {with_log:.1f} µs when logging ({with_log / without - 1:+.1%})"
            )


if __name__ == "__main__":
    main()
