"""One-row gRPC calls to a model of Adult's 14 columns, each with its own λ, beside a grpcio echo server.

The server has one core and the load has another. The load is Python too and may be the limit, so the table
also compares the servers by their own CPU time for a call. Every reply is checked.
"""

import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np
import psutil
import uvloop

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import read, train
from tests.support.serving import free_ports, models_at, publish, replica
from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import add_tensor
from yoto_client import AsyncInferenceClient, Prediction, Request
from yoto_client.replies import prediction
from yoto_client.requests import predict_message
from yoto_engine.predictor import Predictor

TARGET = "income-per-year"
OBJECTIVES = {
    "error": {"kind": "cross_entropy", "column": TARGET},
    "parity": {"kind": "parity_gap", "column": TARGET, "group": "sex"},
}
GOAL = {"maximize": "accuracy", "subject_to": {"parity_gap": {"max": 0.1}}}
ROWS = 512
ROUNDS = 3


class Case(NamedTuple):
    name: str
    server: int
    #: Sends the row of that number.
    call: Callable[[int], Awaitable[Any]]
    check: Callable[[int, Any], None]


def echo_server(address: str) -> None:
    async def echo(request: bytes, _context: object) -> bytes:
        return request

    async def serve() -> None:
        methods: dict[str, Any] = {"Predict": grpc.unary_unary_rpc_method_handler(echo)}
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("yoto.v1.Inference", methods)]
        )
        server.add_insecure_port(address)
        await server.start()
        await server.wait_for_termination()

    uvloop.run(serve())


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes that start within the block stay on that core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


async def measure(case: Case, callers: int, seconds: float) -> tuple[float, float, float]:
    """Calls a second, the median latency, and the server's CPU time for a call."""
    rows = cycle(range(ROWS))
    latencies: list[float] = []
    replies: list[tuple[int, Any]] = []

    async def caller() -> None:
        while (sent := time.perf_counter()) < start + seconds:
            replies.append((row := next(rows), await case.call(row)))
            latencies.append(time.perf_counter() - sent)

    server = psutil.Process(case.server)
    cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(callers)))
    cpu, elapsed = sum(server.cpu_times()[:2]) - cpu, time.perf_counter() - start
    for row, reply in replies:
        case.check(row, reply)
    return len(replies) / elapsed, statistics.median(latencies), cpu / len(replies)


async def compare(
    predictor: Predictor,
    columns: dict[str, Any],
    ours: Any,
    echo: tuple[str, int],
    callers: int,
    seconds: int,
) -> None:
    weights = np.geomspace(0.01, 1, ROWS).tolist()
    rows = [{name: [values[row]] for name, values in columns.items()} for row in range(ROWS)]
    client = AsyncInferenceClient(ours.address)
    channels = {address: grpc.aio.insecure_channel(address) for address in (ours.address, echo[0])}
    await asyncio.gather(*(channel.channel_ready() for channel in channels.values()))

    def checker(parity: list[float]) -> Callable[[int, Prediction | bytes], None]:
        expected = predictor.predict(columns, {"parity": parity})[f"{TARGET}_probability"]

        def check(row: int, reply: Prediction | bytes) -> None:
            reply = prediction(pb.PredictResponse.FromString(reply)) if isinstance(reply, bytes) else reply
            assert reply.weights["parity"] == parity[row]
            assert np.abs(reply.outputs[f"{TARGET}_probability"][0] - expected[row]).max() < 1e-5

        return check

    def sender(address: str, messages: list[pb.PredictRequest]) -> Callable[[int], Awaitable[bytes]]:
        method: Any = channels[address].unary_unary("/yoto.v1.Inference/Predict")
        payloads = [message.SerializeToString() for message in messages]
        return lambda row: method(payloads[row])

    def check_echo(row: int, reply: bytes) -> None:
        assert pb.PredictRequest.FromString(reply) == plain[row]

    plain = [
        predict_message(Request("income", row, weights={"parity": w}))
        for row, w in zip(rows, weights, strict=True)
    ]
    by_goal = [predict_message(Request("income", row, goal=GOAL)) for row in rows]
    tensors = [pb.PredictRequest(model="income", weights={"parity": weight}) for weight in weights]
    for message, row in zip(tensors, rows, strict=True):
        for name, (value,) in row.items():
            add_tensor(
                message.inputs, name, np.array([value]) if isinstance(value, int | float) else [value or ""]
            )
    check, chosen = checker(weights), (await client.resolve("income", GOAL)).weights["parity"]
    cases = [
        Case("grpcio echo", echo[1], sender(echo[0], plain), check_echo),
        Case("Predict", ours.pid, sender(ours.address, plain), check),
        Case("Predict with a goal", ours.pid, sender(ours.address, by_goal), checker([chosen] * ROWS)),
        Case("Predict with 14 tensors", ours.pid, sender(ours.address, tensors), check),
        Case(
            "AsyncInferenceClient, merging",
            ours.pid,
            lambda row: client.predict("income", rows[row], weights={"parity": weights[row]}),
            check,
        ),
    ]

    # The cases take turns, so that a slow spell of the machine does not fall on one of them.
    runs: dict[str, list[list[float]]] = {case.name: [] for case in cases}
    for _ in range(ROUNDS):
        for case in cases:
            await measure(case, callers, 0.2)
            _, latency, _ = await measure(case, 1, seconds / 4)
            rate, _, cpu = await measure(case, callers, seconds)
            runs[case.name].append([latency, rate, cpu])
    await asyncio.gather(client.close(), *(channel.close() for channel in channels.values()))
    medians = {name: np.median(each, axis=0).tolist() for name, each in runs.items()}
    _, echo_rate, echo_cpu = medians[cases[0].name]
    print_table(
        ["call", "alone, ms", f"{callers} callers, calls/s", "of echo", "server CPU, µs", "of echo, by CPU"],
        (
            [
                name,
                f"{alone * 1e3:.2f}",
                f"{rate:,.0f}",
                f"{rate / echo_rate:.0%}",
                f"{cpu * 1e6:.0f}",
                f"{echo_cpu / cpu:.0%}",
            ]
            for name, (alone, rate, cpu) in medians.items()
        ),
    )


def main(data: Path, callers: int, seconds: int) -> None:
    table = read(data / "tables" / "adult.csv")
    names = [column.name for column in table.profile.columns if column.name != TARGET]
    bundle = train(table, {"kind": "supervised", "inputs": names, "objectives": OBJECTIVES}, steps=300)
    cores = sorted(os.sched_getaffinity(0))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    echo = multiprocessing.get_context("spawn").Process(target=echo_server, args=(address,), daemon=True)
    with tempfile.TemporaryDirectory() as home, on_core(cores[0]):
        publish(models_at(Path(home)), "income", bundle)
        echo.start()
        with replica(Path(home)) as ours, on_core(cores[-1]):
            columns = table.cells(names, np.arange(ROWS))
            uvloop.run(compare(Predictor(bundle), columns, ours, (address, echo.pid or 0), callers, seconds))


if __name__ == "__main__":
    options = arguments(__doc__, callers=64, seconds=2)
    main(options.data, options.callers, options.seconds)
