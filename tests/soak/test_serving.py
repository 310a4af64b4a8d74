"""Many predictions across many model swaps. YOTO_SOAK_PREDICTIONS and YOTO_SOAK_SWAPS set the size."""

import asyncio
import os
from itertools import count

import numpy as np
import psutil
import pytest

from tests.support.bundles import demand_bundle, shop_columns
from tests.support.serving import models_at, publish, replica
from yoto_client import AsyncInferenceClient, Request
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import MIB

pytestmark = pytest.mark.soak

PREDICTIONS = int(os.environ.get("YOTO_SOAK_PREDICTIONS", 1_000_000))
SWAPS = int(os.environ.get("YOTO_SOAK_SWAPS", 200))
ROWS = 1000


def test_no_answer_is_wrong_and_memory_stays_flat(tmp_path):
    """Each prediction is one row with its own λ. Odd and even versions are different models."""
    bundles = [demand_bundle(0), demand_bundle(1)]
    columns = {name: values.tolist() for name, values in shop_columns(ROWS, seed=1).items()}
    weights = (10 ** np.random.default_rng(0).uniform(-1, 1, ROWS)).tolist()
    expected = [Predictor(bundle).predict(columns, {"under": weights})["demand"] for bundle in bundles]
    tolerance = 1e-5 * np.abs(expected).max()
    assert np.mean(np.abs(expected[0] - expected[1]) > tolerance) > 0.99
    models = models_at(tmp_path)
    publish(models, "m", bundles[1])
    answered, newest, memory = 0, 0, []

    def request(row):
        inputs = {name: [values[row]] for name, values in columns.items()}
        return Request("m", inputs, weights={"under": weights[row]})

    def check(row, reply):
        nonlocal answered, newest
        assert reply.weights["under"] == weights[row]
        assert abs(reply.outputs["demand"][0] - expected[reply.version % 2][row]) <= tolerance
        answered, newest = answered + 1, max(newest, reply.version)

    def rows(start):
        for number in count(start):
            if len(memory) == SWAPS:
                return
            yield number % ROWS

    async def call(client, start):
        for row in rows(start):
            each = request(row)
            check(row, await client.predict(each.model, each.inputs, weights=each.weights))

    async def stream(client):
        while len(memory) < SWAPS:
            order = count()
            async for reply in client.stream(map(request, range(ROWS))):
                check(next(order), reply)

    async def swap(server):
        for done in range(1, SWAPS + 1):
            version = await asyncio.to_thread(publish, models, "m", bundles[(done + 1) % 2])
            await asyncio.to_thread(models.set_alias, "m", "live", version)
            while newest < version or answered < PREDICTIONS * done / SWAPS:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            memory.append(server.memory_info().rss)

    async def soak(process):
        async with (
            asyncio.timeout(3600),
            AsyncInferenceClient(process.address) as client,
            asyncio.TaskGroup() as tasks,
        ):
            for work in (
                swap(psutil.Process(process.pid)),
                stream(client),
                *(call(client, 31 * i) for i in range(32)),
            ):
                tasks.create_task(work)

    with replica(tmp_path) as process:
        asyncio.run(soak(process))
    assert answered >= PREDICTIONS
    _, warm, _, last = map(np.median, np.array_split(memory, 4))
    print(f"{answered:,} predictions; {warm / MIB:.1f} MiB once warm, {last / MIB:.1f} MiB at the end")
    assert last - warm < 10 * MIB
