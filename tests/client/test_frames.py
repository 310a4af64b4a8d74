"""One table with every usual type, by every route: as files and frames, into uploads and predictions."""

import io
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.bundles import read, train
from tests.support.serving import Server, publish
from tests.support.stack import shared_stack
from tests.support.workbooks import xlsx
from yoto_client import AsyncInferenceClient, Client, InputWarning, frame_files
from yoto_service.management.scoring.scorer import Choice, Scorer
from yoto_spec.api.inference import ModelInfo
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput

TASK = {
    "kind": "supervised",
    "objectives": {
        "missed": {"kind": "false_negative", "column": "churn", "positive": "yes"},
        "alarm": {"kind": "false_positive", "column": "churn", "positive": "yes"},
    },
}
YES = "churn_probability[yes]"


def table(seed, rows=100):
    """Python values by column. A tenth of each input is blank."""
    draw = random.Random(seed)
    makers = {
        "price": lambda: round(draw.gauss(50, 20), 3),
        "units": lambda: draw.randrange(40),
        "fee": lambda: Decimal(draw.randrange(10_000)) / 100,
        "member": lambda: draw.random() < 0.5,
        "region": lambda: draw.choice(["north", "São Paulo", "東京"]),
        "plan": lambda: draw.choice(["007", "010", "12"]),
        "day": lambda: date(2024, 1, 1) + timedelta(draw.randrange(365)),
        "seen": lambda: datetime(2024, 1, 1) + timedelta(seconds=draw.randrange(10**7)),
        "wait": lambda: timedelta(seconds=draw.randrange(200_000)),
        "slot": lambda: time(draw.choice([9, 17]), 30),
    }
    columns = {
        name: [None if draw.random() < 0.1 else make() for _ in range(rows)] for name, make in makers.items()
    }
    return columns | {
        "churn": ["yes" if member else draw.choice(["yes", "no"]) for member in columns["member"]]
    }


def frames(columns):
    arrow = pa.table(columns)
    nullable = {"units": "Int64", "member": "boolean", "region": "category", "price": "Float64"}
    zoned = pd.to_datetime(columns["seen"]).tz_localize(UTC).tz_convert("Asia/Tokyo")
    return {
        "pandas": pd.DataFrame(columns),
        "pandas, nullable": pd.DataFrame(columns).astype(nullable).assign(seen=zoned),
        "pandas on Arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.DataFrame(columns).cast({"region": pl.Categorical}),
        "arrow": arrow.set_column(4, "region", arrow["region"].dictionary_encode()),
        "arrow batch": arrow.to_batches()[0],
    }


def files(columns, folder):
    pd.DataFrame(columns).to_csv(folder / "t.csv", index=False)
    pq.write_table(pa.table(columns), folder / "t.parquet")
    (folder / "t.xlsx").write_bytes(xlsx(S=[list(columns), *zip(*columns.values(), strict=True)]))
    return {path.name: path for path in folder.glob("t.*")}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = files(table(0, 300), tmp_path_factory.mktemp("frames"))["t.parquet"]
    return train(read(path), TASK, steps=40, split={"kind": "random"})


@pytest.fixture(scope="module")
def server(tmp_path_factory, bundle):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOTO_MAX_ROWS", "1500")
        server = Server(tmp_path_factory.mktemp("home"), {"churn": bundle})
    with server:
        yield server


@pytest.fixture(scope="module")
def http(server):
    with Client(server.http_address, token="") as client:
        yield client


@pytest.fixture(params=["http", "grpc", "asyncio"])
def call(request, server, http):
    """Calls a method on each kind of client."""

    async def with_asyncio(method, *arguments, **options):
        async with AsyncInferenceClient(server.address, token="") as client:
            return await getattr(client, method)(*arguments, **options)

    def call(method, *arguments, **options):
        if request.param == "asyncio":
            return server.run(with_asyncio(method, *arguments, **options))
        return getattr(http if request.param == "http" else server.client, method)(*arguments, **options)

    return call


@pytest.mark.parametrize("seed", range(2))
def test_every_form_gives_the_same_dataset(seed, tmp_path, monkeypatch):
    client, columns = shared_stack().client, table(seed)

    def stored(source):
        dataset = client.upload(source, name="forms")
        described = [(each.name, each.type, each.missing, each.distinct) for each in dataset.columns]
        return described, client.sample(dataset.id, limit=100).columns

    found = {form: stored(source) for form, source in (files(columns, tmp_path) | frames(columns)).items()}
    monkeypatch.setattr(frame_files, "find_spec", lambda name: None)
    found["pandas without pyarrow"] = stored(frames(columns)["pandas, nullable"])

    described, cells = found["arrow"]
    assert " ".join(kind for _, kind, _, _ in described[:10]) == (
        "number number number category category category date date number category"
    )
    assert cells["wait"] == [wait and wait.total_seconds() for wait in columns["wait"]]
    for form, (its_columns, its_cells) in found.items():
        its_cells["member"] = [cell and cell.lower() for cell in its_cells["member"]]
        assert (its_columns, its_cells) == (described, cells), form


def test_types_of_pandas_own_and_a_named_index_are_uploaded():
    frame = pd.DataFrame(
        {
            0: [1.5, "about 2", 3],
            "band": pd.cut([1, 5, 9], [0, 5, 10]),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
        },
        index=pd.Index(["a", "b", "a"], name="shop"),
    )
    client = shared_stack().client
    assert client.sample(client.upload(frame, name="own").id).columns == {
        "shop": ["a", "b", "a"],
        "0": [1.5, None, 3],
        "band": ["(0, 5]", "(0, 5]", "(5, 10]"],
        "month": ["2024-01-01", "2024-02-01", "2024-03-01"],
    }
    with pytest.raises(InvalidInput, match="name: a data frame needs one"):
        client.upload(frame)


@pytest.mark.parametrize("rows", [5, 40, 600])
def test_every_form_gives_the_same_predictions(call, http, rows):
    columns = table(rows, rows)
    expected = http.predict("churn", columns)
    assert not expected.unseen
    for form, frame in frames(columns).items():
        result = call("predict", "churn", frame)
        assert (result.blanks, result.unseen) == (expected.blanks, {}), form
        np.testing.assert_allclose(
            result.to_pandas()[YES], expected.to_pandas()[YES], atol=1e-5, err_msg=form
        )


def test_every_file_gives_the_same_predictions(http, server, tmp_path):
    columns = table(7)
    expected = http.predict("churn", columns).to_pandas()
    info = ModelInfo.model_validate(server.http.get("/v1/models/churn").json())
    for form, path in files(columns, tmp_path).items():
        scorer = Scorer(http.send_message, info, None, Choice([{}]))
        scorer.score(path, path.name, ReadOptions(), Limits(), written := io.StringIO())
        scored = pd.read_csv(io.StringIO(written.getvalue()))[expected.columns]
        pd.testing.assert_frame_equal(scored, expected, atol=1e-5, obj=form)


def test_booleans_may_be_sent_as_numbers(call):
    frame = pd.DataFrame(table(1)).dropna()
    expected = call("predict", "churn", frame).to_pandas()
    for kind in (int, float):
        pd.testing.assert_frame_equal(
            call("predict", "churn", frame.astype({"member": kind})).to_pandas(), expected
        )


def test_one_row_may_be_a_dict_or_a_series(call):
    frame = frames(table(2))["pandas, nullable"]
    at = int(frame["member"].isna().argmax())
    expected = call("predict", "churn", frame).to_pandas()[YES][at]
    for row in (frame.iloc[at], frame.iloc[at].to_dict()):
        assert call("predict", "churn", row).to_pandas()[YES].tolist() == pytest.approx([expected], abs=1e-5)


def test_a_long_frame_is_scored_in_chunks_and_keeps_its_index(call):
    short = pd.DataFrame(table(3)).set_axis(range(500, 600))
    long = pd.concat([short] * 40).assign(unused=object())
    weights = np.tile(np.linspace(0.5, 2, 100), 40)
    reports = []
    result = call(
        "predict", "churn", long, weights={"missed": weights}, progress=lambda *done: reports.append(done)
    )
    part = call("predict", "churn", short, weights={"missed": weights[:100]})
    pd.testing.assert_frame_equal(result.to_pandas(), pd.concat([part.to_pandas()] * 40), atol=1e-5)
    assert result.blanks == {name: 40 * count for name, count in part.blanks.items()}
    assert result.weights["missed"] == weights.tolist()
    assert reports == [(1000, 4000), (2000, 4000), (3000, 4000), (4000, 4000)]

    long["price"] = [*long["price"][:-1], "much"]
    with pytest.raises(InvalidInput, match=r"inputs.price\[3999\]: 'much' is not a number"):
        call("predict", "churn", long)


def test_neither_a_new_version_nor_a_new_preset_reaches_later_chunks(server, http, bundle):
    publish(server.models, "moving", bundle)
    server.models.set_preset("moving", "usual", weights={"missed": 2})

    def change(done, total):
        if done < 2000:
            server.models.set_alias("moving", "live", publish(server.models, "moving", bundle))
            server.models.set_preset("moving", "usual", weights={"missed": 0.5})
            server.run(server.service.changed("moving"))

    result = http.predict("moving", pd.DataFrame(table(4, 2000)), preset="usual", progress=change)
    assert (result.version, result.weights["missed"]) == (1, 2)
    now = http.predict("moving", table(4, 1), preset="usual")
    assert (now.version, now.weights["missed"]) == (2, 0.5)


def test_a_sweep_is_one_frame(call):
    frame = pl.DataFrame(table(5, 1000))
    swept = call("sweep", "churn", frame, weights=[{"missed": 0.5}, {"missed": 2}]).to_polars()
    assert swept.columns[-3:] == ["predicted_churn", "churn_probability[no]", YES]
    expected = call("predict", "churn", frame, weights={"missed": 2}).to_arrow()
    np.testing.assert_allclose(swept.filter(pl.col("weight[missed]") == 2)[YES], expected[YES], atol=1e-5)
    assert len(call("sweep", "churn", frame.to_pandas(), term="missed", steps=3).to_pandas()) == 3000


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_column_of_mostly_unknown_values_is_a_warning(call, form):
    with pytest.warns(InputWarning, match="all 100 values of 'region' are new"):
        assert call("predict", "churn", form(table(6) | {"region": ["N"] * 100})).notes
    with pytest.warns(InputWarning, match="60 of the 90 values of 'region' are new"):
        call("predict", "churn", form(table(6) | {"region": ["N"] * 60 + ["north"] * 30 + [None] * 10}))
    assert not call("predict", "churn", form(table(6) | {"region": ["N", "north"] * 50})).notes
    assert not call("predict", "churn", form(table(6, 3) | {"region": ["N"] * 3})).notes
