"""The serving benchmark's load speaks our protocols, and notices a reply that is wrong."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.serving import our_clients
from benchmarks.serving.load import measure
from benchmarks.serving.servers import Running, Server
from benchmarks.serving.workloads import ROWS, Workload
from tests.support.bundles import churn_bundle, shop_columns


@pytest.fixture(scope="module")
def work():
    columns = shop_columns(ROWS)
    return Workload.mixed(
        churn_bundle(), {name: columns[name].tolist() for name in ("price", "stock", "region")}
    )


@pytest.fixture(scope="module")
def server(work, tmp_path_factory):
    running = Running(Server("yoto", "table", {}), work, tmp_path_factory.mktemp("server"))
    with closing(running), running.awake():
        yield running


@pytest.mark.parametrize("name", ["unary", "stream", "json_rest", "binary_rest", "oip_grpc"])
def test_each_interface_gives_the_predictors_answers(server, work, name):
    assert asyncio.run(measure(server, getattr(our_clients, name), work, 8, 0.05)).rate > 0


def test_small_calls_are_measured_beside_large_ones(server, work, monkeypatch):
    monkeypatch.setattr(our_clients, "_LARGE_BYTES", 1_000_000)
    figures = asyncio.run(measure(server, our_clients.beside_large_calls(our_clients.unary), work, 1, 0.05))
    assert 0 < figures.latency <= figures.latency_99 <= figures.longest


def test_replies_at_another_weight_are_noticed(server, work):
    with pytest.raises(AssertionError, match="Mismatched elements"):
        # λ changes only a few of the decisions, so there is a caller for every row.
        asyncio.run(measure(server, our_clients.unary, replace(work, choice={"preset": "usual"}), ROWS, 0.05))


@pytest.mark.parametrize("name", ["unary", "json_rest"])
def test_a_refusal_is_not_counted_as_a_reply(server, work, name):
    with pytest.raises((ConnectionError, RuntimeError), match=r"no reply|HTTP 4"):
        asyncio.run(
            measure(server, getattr(our_clients, name), replace(work, choice={"preset": "none"}), 1, 0.05)
        )
