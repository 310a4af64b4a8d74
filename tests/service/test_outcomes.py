"""The prediction log, outcomes, and presets that follow them."""

import asyncio
import io
import threading
from datetime import date, timedelta
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prometheus_client import generate_latest

from tests.support.bundles import churn_bundle, demand_bundle, shop_columns
from tests.support.serving import ROW, Server
from tests.support.stack import Up, publish
from tests.support.waiting import wait_for
from yoto_cli.stack.in_process import InProcess
from yoto_client import Client
from yoto_service.base.settings import ServiceSettings
from yoto_service.inference import prediction_log
from yoto_service.management.context import Context
from yoto_service.management.following import LONGEST_STEP
from yoto_service.management.scoring.scorer import Choice, Scorer
from yoto_service.management.upkeep import Upkeep
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import Conflict, Forbidden, InvalidInput, Unavailable
from yoto_spec.model.monitoring import Logging, OutcomeCounts
from yoto_store.blob.predictions import PredictionStore

COVERED = {"minimize": "excess", "subject_to": {"coverage": {"min": 0.7}}}
INPUTS = ("price", "stock", "region")
DAYS = count(1)


@pytest.fixture
def client(tmp_path):
    """`demand` logs its predictions, and has the same goal as `fixed` and as `moving`."""
    publish(tmp_path, "demand", demand_bundle())
    with Client("localhost", transport=InProcess(tmp_path)) as client:
        client.start_logging("demand", window=400)
        client.set_preset("demand", "fixed", goal=COVERED)
        client.set_preset("demand", "moving", goal=COVERED, follow=True)
        yield client


def predict(client, rows, model="demand", **choice):
    """Some new rows with their ids and true values, and the model's reply."""
    day = next(DAYS)
    columns = shop_columns(rows, seed=day) | {"id": np.array([f"{day}-{row}" for row in range(rows)])}
    return columns, client.predict(model, {name: columns[name] for name in ("id", *INPUTS)}, **choice)


def a_day(client, shift, rows=400):
    """Predict, post outcomes that lie `shift` above those of training, and measure."""
    columns, reply = predict(client, rows, preset="moving")
    demand = columns["demand"] + shift
    client.post_outcomes("demand", {"id": columns["id"], "demand": demand})
    return np.mean(demand <= reply.outputs["demand"]), client.monitor("demand")


def test_a_preset_follows_a_shift_in_bounded_steps(client):
    days = [a_day(client, shift=3) for _ in range(5)]
    coverage, first = days[0]
    assert first.presets["moving"].metrics["coverage"].value == pytest.approx(coverage, abs=0.005)
    assert [first.presets[name].status for name in ("fixed", "moving")] == ["fails", "fails"]
    coverage, last = days[-1]
    assert last.presets["fixed"].status == "fails"
    assert 0.66 < coverage < 0.8

    span = demand_bundle().manifest.space.ranges["under"]
    moves = [change for change in client.history("demand") if change.action == "move"]
    path = [first.presets["moving"].weights, *(move.followed.weights for move in moves)]
    steps = np.abs(np.diff([span.share(weights["under"]) for weights in path]))
    assert steps.max() == pytest.approx(LONGEST_STEP, abs=1e-4)
    assert {(move.name, move.by) for move in moves} == {("moving", "outcomes")}


def test_the_same_outcomes_move_a_preset_once_and_only_for_their_version(client, tmp_path):
    start = predict(client, 1, preset="moving")[1].weights
    assert a_day(client, shift=3)[1].presets["moving"].moved_to
    assert client.monitor("demand").presets["moving"].moved_to is None
    assert predict(client, 1, preset="moving")[1].weights != start
    publish(tmp_path, "demand", demand_bundle())
    assert predict(client, 1, "demand@2", preset="moving")[1].weights == start


def test_a_goal_that_no_weights_can_meet_shows_in_the_metrics(client, tmp_path):
    assert a_day(client, shift=30)[1].presets["moving"].status == "unreachable"
    upkeep = Upkeep(Context(ServiceSettings(home=tmp_path)))
    asyncio.run(upkeep.look())
    text = generate_latest(upkeep).decode()
    assert 'yoto_preset_status{model="demand",preset="moving",status="unreachable"} 1.0' in text
    assert 'yoto_outcomes_total{model="demand",result="joined"} 400.0' in text


def test_a_long_frame_and_a_scored_file_are_logged_under_their_ids(client, tmp_path):
    frame = pd.DataFrame(shop_columns(400, seed=99)).assign(ID=range(400))
    client.predict("demand", frame[:200])
    frame[200:].to_csv(path := tmp_path / "new.csv", index=False)
    scorer = Scorer(client.send_message, client.model("demand"), None, Choice([{}]))
    assert scorer.score(path, path.name, ReadOptions(), Limits(), io.StringIO()).rows == 200
    client.post_outcomes("demand", {"id": frame.ID, "demand": frame.demand})
    assert client.monitor("demand").outcomes == OutcomeCounts(joined=400)


def test_an_outcome_that_would_spoil_every_measurement_is_refused(client):
    with pytest.raises(InvalidInput, match=r"outcomes.demand\[1\]: it is too large"):
        client.post_outcomes("demand", {"id": [1, 2], "demand": [40, 1e308]})


def test_a_preset_stays_put_while_outcomes_are_few(client):
    report = a_day(client, shift=3, rows=99)[1].presets["moving"]
    assert (report.status, report.moved_to) == ("unknown", None)
    assert "99 predictions have outcomes" in report.note


def test_it_stays_put_while_outcomes_come_for_one_decision(client, tmp_path):
    publish(tmp_path, "churn", churn_bundle())
    client.start_logging("churn")
    goal = {"maximize": "precision", "subject_to": {"accuracy": {"min": 0.5}}}
    client.set_preset("churn", "moving", goal=goal, follow=True)
    columns, reply = predict(client, 800, "churn", preset="moving")
    flagged = np.array(reply.outputs["churn"]) == "yes"
    for rows, is_judged in [(flagged, False), (~flagged, True)]:
        client.post_outcomes("churn", {name: columns[name][rows] for name in ("id", "churn", "segment")})
        report = client.monitor("churn").presets["moving"]
        assert (report.status == "holds", "churn = no" in report.note) == (is_judged, not is_judged), report


def test_late_repeated_and_unknown_outcomes_are_counted_and_do_no_harm(client):
    old, _ = predict(client, 30)
    client.monitor("demand")
    _, before = a_day(client, shift=0)
    some = pq.read_table(io.BytesIO(client.logged_predictions("demand", limit=5)))["id"].to_pylist()
    truth = shop_columns(400, seed=int(some[0].partition("-")[0]))["demand"][-5:]
    client.post_outcomes("demand", {"id": old["id"], "demand": old["demand"] + 1000})
    client.post_outcomes("demand", {"id": some, "demand": truth})
    client.post_outcomes("demand", [{"id": "never", "demand": 1e6}, {"id": 7, "demand": None}])
    after = client.monitor("demand")
    assert after.outcomes == OutcomeCounts(joined=400, late=30, repeated=5, unknown=2)
    assert after.presets["fixed"] == before.presets["fixed"]
    assert client.monitor("demand").outcomes == after.outcomes


@pytest.mark.parametrize(
    ("outcomes", "detail"),
    [
        ({"demand": [1]}, "outcomes.id is missing"),
        ({"id": [1.5], "demand": [1]}, r"outcomes.id\[0\]"),
        ({"id": [1], "sales": [1]}, "no column is a target of the model; add demand"),
        ({"id": [1, 2], "demand": [1]}, "differ in length"),
        ({"id": [1, 2], "demand": [1, "many"]}, r"outcomes.demand\[1\]"),
    ],
)
def test_bad_outcomes_are_refused(client, outcomes, detail):
    with pytest.raises(InvalidInput, match=detail):
        client.post_outcomes("demand", outcomes)


def test_following_needs_the_log(client):
    with pytest.raises(Conflict, match="preset moving follows outcomes"):
        client.stop_logging("demand")
    client.set_preset("demand", "moving", goal=COVERED)
    client.stop_logging("demand")
    for call in (
        lambda: client.rollback_preset("demand", "moving"),
        lambda: client.post_outcomes("demand", {"id": [1], "demand": [1]}),
    ):
        with pytest.raises(Conflict, match="logs no predictions"):
            call()


def logged(server):
    server.service.prediction_log.flush()
    tables = list(PredictionStore.open(server.settings).newest_first("m", "predictions"))
    return pa.concat_tables(tables[::-1]).to_pydict()


@pytest.fixture
def server(tmp_path):
    """A replica that logs to a place of its own."""
    server = Server(tmp_path, {"m": churn_bundle()}, predictions_url=str(tmp_path / "elsewhere"))
    server.models.set_logging("m", Logging(id_column="order"))
    with server:
        yield server


def test_a_replica_logs_the_rows_that_have_ids_however_they_come(server, tmp_path):
    store_before = sorted((tmp_path / "store").rglob("*"))
    many = {
        "price": np.full(20, 7.0),
        "stock": np.ones(20),
        "region": ["moon", "east"] * 10,
        "order": np.arange(20),
    }
    reply = server.client.predict("m", many, weights={"parity": 0.5})
    server.client.predict("m", ROW)
    row = {"Price": "2.5", "stock": None, "region": "north", "Order": "a-1"}
    server.http.post("/v1/models/m/predict", json={"inputs": [row]}).raise_for_status()

    log = logged(server)
    assert log["id"] == [*map(str, range(20)), "a-1"]
    assert log["inputs.price"] == [7.0] * 20 + [2.5]
    assert (log["inputs.stock"][-1], log["inputs.region"][0], log["weights.parity"][0]) == (None, "moon", 0.5)
    assert log["outputs.churn"][:20] == list(reply.outputs["churn"])
    np.testing.assert_allclose(log["outputs.churn_probability"][:20], reply.outputs["churn_probability"])
    assert server.metric('yoto_logged_rows_total{model="m",result="no_id"}') == 1
    assert sorted((tmp_path / "store").rglob("*")) == store_before


def test_a_store_that_hangs_or_fails_delays_no_reply(server, monkeypatch):
    entered, released = threading.Event(), threading.Event()

    def hang_and_fail(*_):
        entered.set()
        released.wait()
        raise Unavailable("the disk is full")

    monkeypatch.setattr(PredictionStore, "add", hang_and_fail)
    monkeypatch.setattr(prediction_log, "MOST_BUFFERED_BYTES", 10_000)
    try:
        for order in range(50):
            server.client.predict("m", ROW | {"order": [order]})
        assert entered.wait(60)
        assert server.metric('yoto_logged_rows_total{model="m",result="dropped"}') >= 25
    finally:
        released.set()
    server.service.prediction_log.flush()
    wait_for(lambda: server.metric('yoto_logged_rows_total{model="m",result="dropped"}') == 50)


def test_past_hours_are_merged_and_old_ones_expire(tmp_path):
    store = PredictionStore.open(ServiceSettings(home=tmp_path))
    folder = tmp_path / "store/predictions/models/m/predictions"
    for number, hour in enumerate(["20000101T00", "20200101T00", "20200101T00", "20200101T01"]):
        store.add("m", "predictions", pa.table({"id": [str(number)]}))
        newest = max(folder.iterdir())
        newest.rename(folder / f"{hour}-{number}-x.parquet")
    store.tidy("m", timedelta(days=(date.today() - date(2010, 1, 1)).days))
    assert [table["id"].to_pylist() for table in store.newest_first("m", "predictions")] == [
        ["3"],
        ["1", "2"],
    ]


def test_the_log_and_outcomes_need_a_manage_token_and_history_names_it(tmp_path):
    publish(tmp_path, "demand", demand_bundle())
    (tokens := tmp_path / "tokens").write_text("manage a-long-secret ana\npredict another-secret\n")
    with (
        Up(tmp_path, YOTO_TOKEN_FILE=str(tokens)) as up,
        Client(up.url, token="a-long-secret") as manager,
        Client(up.url, token="another-secret") as caller,
    ):
        manager.start_logging("demand")
        assert list(manager.history("demand"))[-1].by == "ana"
        columns, _ = predict(caller, 5)
        outcomes = {"id": columns["id"], "demand": columns["demand"]}
        for call in (
            lambda client: client.logged_predictions("demand"),
            lambda client: client.post_outcomes("demand", outcomes),
            lambda client: client.monitor("demand"),
        ):
            with pytest.raises(Forbidden):
                call(caller)
            assert call(manager)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.glob("store/models/demand/log/*"))
