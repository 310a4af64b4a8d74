"""The commands on a home folder, with no server."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.support.bundles import (
    churn_bundle,
    demand_bundle,
    digit_pixels,
    shop_columns,
    vae_bundle,
    write_csv,
)
from tests.support.stack import publish
from yoto_engine.inference.predictor import Predictor


@pytest.fixture
def home(tmp_path):
    publish(tmp_path / "home", "demand", demand_bundle(), demand_bundle())
    return tmp_path / "home"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, yoto_cli.app; yoto_cli.app.build_app(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "numpy", "grpc", "fastapi", "redis", "pyarrow"} & set(loaded)


def test_versions_are_promoted_rolled_back_and_deleted(run, home):
    def live():
        return json.loads(run("models", "--json").stdout)[0]["aliases"]["live"]

    run("models", "promote", "demand")
    assert live() == 2
    run("models", "rollback", "demand")
    assert live() == 1
    run(
        "models", "preset", "demand", "safe", "--goal", "{minimize: over, subject_to: {coverage: {min: 0.7}}}"
    )
    shown = run("models", "show", "demand").stdout
    assert "weight under: 0.1 to 10 (log)" in shown
    assert "preset safe:" in shown
    assert "rollback" in run("models", "history", "demand").stdout
    assert "in use as alias live" in run("models", "delete", "demand@1", status=4).stderr
    assert "is in production" in run("models", "delete", "demand", "--yes", status=4).stderr
    run("models", "delete", "demand", "--yes", "--force")
    assert run("models", "history", "demand").stdout.splitlines()[-1].split()[2:4] == ["remove", "model"]
    assert json.loads(run("models", "list", "--json").stdout) == []


def test_the_front_is_a_table_and_a_plot(run, home, tmp_path):
    _, header, *rows = run("models", "front", "demand").stdout.splitlines()
    assert "coverage" in header.split()
    assert [rows[0].split()[0], rows[-1].split()[0]] == ["0.1", "10"]
    assert "<circle" in (tmp_path / "demand-1-front.html").read_text()
    assert "did you mean 'coverage'" in run("models", "front", "demand", "--y", "coverag", status=2).stderr


def test_a_file_is_evaluated_and_its_text_stays_text(run, home, tmp_path):
    columns = shop_columns(100, seed=4) | {"shop": ["[red]x\x1b[2J"] * 100}
    june = write_csv(tmp_path / "june.csv", columns)
    shown = run("models", "evaluate", "demand", june, "--by", "shop", "--force").stdout
    assert r"shop = [red]x\x1b[2J: 100 held-out rows" in shown
    assert (
        json.loads(run("models", "front", "demand", "--evaluation", "june", "--json").stdout)["rows"] == 100
    )
    assert (
        "demand@2: 100"
        in run("models", "compare", "demand", "demand@2", "--dataset", "june", "--force").stdout
    )
    assert [each["name"] for each in json.loads(run("datasets", "--json").stdout)] == ["june"]


def test_a_file_is_scored_at_several_weights_in_pieces(run, home, tmp_path, monkeypatch):
    monkeypatch.setenv("YOTO_MAX_ROWS", "64")
    columns = shop_columns(150, seed=5) | {"note": ["=1+1"] * 150}
    run("predict", "demand", write_csv(tmp_path / "new.csv", columns), "-w", "under=0.5,5", "-o", "out.csv")
    rows = rows_of((tmp_path / "out.csv").read_text())
    assert [float(row["price"]) for row in rows] == columns["price"].tolist()
    assert {row["note"] for row in rows} == {"'=1+1"}
    for weight in (0.5, 5):
        expected = Predictor(demand_bundle()).predict(
            {k: v[:64] for k, v in columns.items()}, {"under": weight}
        )
        scored = [float(row[f"predicted_demand@under={weight}"]) for row in rows]
        assert scored[:64] == pytest.approx(expected["demand"], rel=1e-5)


def test_classes_come_with_probabilities_and_blanks_are_counted(run, home, tmp_path):
    publish(home, "churn", churn_bundle())
    (tmp_path / "new.csv").write_text("Region,price,stock\nmoon,,3\nnorth,9,3\n")
    result = run("predict", "churn", "new.csv")
    for row in rows_of(result.stdout):
        chances = {label: float(row[f"churn_probability[{label}]"]) for label in ("no", "yes")}
        assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
        assert row["predicted_churn"] in chances
    assert "blank values: price=1" in result.stderr
    assert "new to the model: region=1" in result.stderr


def test_a_scored_file_is_scored_again_without_a_repeated_name(run, home, tmp_path):
    (tmp_path / "new.csv").write_text(
        "region,price,stock,Predicted_demand,predicted_demand_\nnorth,9,3,old,older\n"
    )
    result = run("predict", "demand", "new.csv")
    header, row = csv.reader(io.StringIO(result.stdout))
    assert header[3:] == ["Predicted_demand__", "predicted_demand_", "predicted_demand"]
    assert row[:5] == ["north", "9", "3", "old", "older"]
    assert "'Predicted_demand__'" in result.stderr


def test_latents_that_were_written_to_a_file_are_decoded(run, home, tmp_path):
    publish(home, "vae", vae_bundle())
    np.savez(tmp_path / "in.npz", images=(pixels := digit_pixels()[0][:2]))
    run("predict", "vae", "in.npz", "--operation", "encode", "-o", "latents.csv")
    run("predict", "vae", "latents.csv", "--operation", "decode", "-o", "out")
    expected = Predictor(vae_bundle()).predict({"image": pixels})["image"][1, :, :, 0]
    with Image.open(tmp_path / "out" / "000002-image.png") as written:
        assert np.abs(np.asarray(written, int) - expected).max() <= 1
    header, _, row = (tmp_path / "latents.csv").read_text().splitlines()
    (tmp_path / "gap.csv").write_text(f"{header}\n{row}\n,{row.partition(',')[2]}\n")
    refused = run("predict", "vae", "gap.csv", "--operation", "decode", "-o", "gap", status=2)
    assert "latent[0], row 2: it is blank" in refused.stderr


def test_a_failed_run_leaves_the_old_output(run, home, tmp_path):
    write_csv(tmp_path / "new.csv", shop_columns(5))
    (tmp_path / "out.csv").write_text("old")
    result = run("predict", "demand", "new.csv", "-w", "under=1,99", "-o", "out.csv", status=2)
    assert result.stderr.startswith("error: weights.under is 99, outside the trained range")
    assert "the file to score" in run("predict", "demand", "new.csv", "-o", "new.csv", status=2).stderr
    assert "end it with .csv" in run("predict", "demand", "new.csv", "-o", "out.xlsx", status=2).stderr
    assert (tmp_path / "out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"home", "new.csv", "out.csv"}


def test_pictures_are_scored_into_a_folder(run, home, tmp_path):
    publish(home, "vae", vae_bundle())
    pixels = digit_pixels()[0][:3]
    (tmp_path / "in").mkdir()
    for index, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / "in" / f"{index}.png")
    run("predict", "vae", "in", "-w", "kl=1", "-o", "out")
    expected = Predictor(vae_bundle()).predict({"image": pixels}, {"kl": 1})["image"].reshape(3, 8, 8)
    for row, picture in zip(
        rows_of((tmp_path / "out" / "predictions.csv").read_text()), expected, strict=True
    ):
        with Image.open(tmp_path / "out" / row["predicted_image"]) as written:
            assert np.abs(np.asarray(written, int) - picture).max() <= 1
    assert len(rows_of(run("predict", "vae", "in/0.png", "--operation", "encode").stdout)) == 1
    np.savez(tmp_path / "in.npz", images=pixels)
    assert "latent[7]" in rows_of(run("predict", "vae", "in.npz", "--operation", "encode").stdout)[2]


def test_an_export_takes_its_weights_as_an_input(run, home, tmp_path):
    run("export", "demand")
    session = onnxruntime.InferenceSession(tmp_path / "demand-1.onnx")
    assert "weights.under" in [each.name for each in session.get_inputs()]
    assert "demand-1.onnx exists" in run("export", "demand", "--weight", "under=1", status=2).stderr


def test_errors_are_one_line_with_an_exit_code(run, home, monkeypatch):
    unknown = run("models", "show", "demnd", status=3)
    assert unknown.stderr == "error: no model is called 'demnd'; did you mean 'demand'?\n"
    assert "start one with `yoto up`" in run("jobs", status=6).stderr
    monkeypatch.setenv("YOTO_HTTP_PORT", "eighty")
    assert "http_port: should be a valid integer" in run("serve", status=2).stderr


def test_a_flag_wins_over_the_environment(run, home, monkeypatch, tmp_path):
    monkeypatch.setenv("YOTO_URL", "not a url:x")
    monkeypatch.setenv("YOTO_HOME", str(tmp_path / "elsewhere"))
    assert "demand" in run("models", "--home", home).stdout
