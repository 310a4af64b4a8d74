"""Predicting, scoring, exporting and assessing, each against what the API gives directly."""

import ast
import csv
import io
import json
import re

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.bundles import digit_pixels, shop_columns, vae_bundle, write_csv
from tests.support.saved import tagger
from tests.support.stack import publish


def test_typed_values_a_file_and_an_export_use_the_chosen_point(tab, up, model, tmp_path):
    name = model("demand")
    page = tab.open(f"#/models/{name}?tab=use")
    tab.field("Exact weight of under").fill("4")
    tab.field("price").fill("cheap")
    tab.complains("cheap")
    expect(tab.field("price")).to_have_attribute("aria-invalid", "true")
    tab.field("price").fill("2.5")
    tab.field("stock").fill("900")
    tab.choose("region", "north")
    tab.settled()
    row = {"price": [2.5], "stock": [900], "region": ["north"]}
    (expected,) = up.client.predict(name, row, weights={"under": 4}).outputs["demand"]
    trial = tab.card("Try your own values")
    assert float(trial.get_by_role("definition").text_content()) == pytest.approx(expected, rel=1e-3)
    expect(trial).to_contain_text("Training saw stock only from 0 to 49")
    tab.button("Copy").click()
    expect(tab.button("Copied")).to_be_visible()
    assert '"stock": [900]' in page.evaluate("navigator.clipboard.readText()")

    exported = onnxruntime.InferenceSession(tab.downloaded("Export at this point"))
    assert [each.name for each in exported.get_inputs()] == list(row)
    assert tab.downloaded("Export at this point") == up.client.export(name, weights={"under": 4})

    tab.field("File to score").set_input_files(write_csv(tmp_path / "new.csv", {"id": ["007"], **row}))
    (scored,) = csv.DictReader(io.StringIO(tab.downloaded("Score and download").decode()))
    assert list(scored) == ["id", *row, "predicted_demand"]
    assert (scored["id"], float(scored["predicted_demand"])) == ("007", pytest.approx(expected, rel=1e-5))


def test_comparing_evaluating_and_auditing(tab, up, model, tmp_path):
    name = model("errors", "three")
    up.client.upload(write_csv(tmp_path / "june.csv", shop_columns(900, seed=1)))
    page = tab.open(f"#/models/{name}?tab=check")
    expect(tab.card("Findings").get_by_role("row").nth(1)).to_contain_text("price")
    tab.state_goal(0.7)
    tab.button("Compare").click()
    goal = {"maximize": "precision", "subject_to": {"recall": {"min": 0.7}}}
    recalls = (
        page.get_by_role("table", name="Comparison").get_by_role("row", name="recall").get_by_role("cell")
    )
    expect(recalls.last).to_contain_text(" to ")
    for version in (1, 2):
        expected = up.client.resolve(f"{name}@{version}", goal).metrics["recall"].value
        assert float(recalls.nth(version).text_content().split()[0]) == pytest.approx(expected, abs=0.005)

    tab.choose("Newer data", "june")
    tab.choose("Also for each", "segment")
    tab.button("Evaluate").click()
    expect(tab.chosen("Rows measured")).to_have_text("On june")
    tab.choose("Rows that it holds for", "for each segment")
    tab.field("Limit").fill("1")
    page.get_by_role("button", name=re.compile("Use recall at least .* for each segment")).click()
    tab.says("Met at")
    tab.save_preset("everywhere")
    tab.says("has been saved")
    (preset,) = up.client.presets(name)
    assert (preset.goal.evaluation, preset.goal.subject_to["recall"].each) == ("june", "segment")

    tab.button("Start an audit").click()
    tab.agree("Queue the jobs", to="queues a training job")
    expect(tab.card("Audit")).to_contain_text("on average")
    (audit,) = up.client.audits(name)
    assert f"{100 * audit.worst_gap:.2g}% at worst" in tab.card("Audit").text_content()


def test_pictures_follow_the_slider_and_the_calls_give_the_same(tab, up, tmp_path):
    publish(up.home, "digits", vae_bundle())
    Image.fromarray(digit_pixels()[0][0]).save(picture := tmp_path / "picture.png")
    tab.open("#/models/digits")
    tab.field("Your picture").set_input_files(picture)
    images = []
    for key, weight in (("End", 128), ("Home", 0.125)):
        tab.field("kl").press(key)
        images += up.client.predict(
            "digits", {"image": [picture.read_bytes()]}, weights={"kl": weight}
        ).outputs["image"]
        expect(tab.card("Pictures").get_by_role("img").last).to_have_attribute(
            "src", f"data:image/png;base64,{images[-1]}"
        )
    assert images[0] != images[1]

    tab.view("Use")
    assert json.loads(tab.run_call("curl", tmp_path))["outputs"] == {"image": [images[-1]]}
    tab.choose("Operation", "encode → decode")
    tab.field("image").set_input_files(picture)
    expect(tab.card("Try your own values").get_by_role("term")).to_have_text(["latent", "image"])
    assert len(ast.literal_eval(tab.run_call("Python", tmp_path))["latent"][0]) == 8


def test_a_pushed_text_model_answers_typed_text(tab, up, model):
    name = model("errors")
    tab.open(f"#/models/{name}?tab=manage")
    tab.field("Add a saved model").set_input_files(tagger()[1])
    tab.says("Version 2 has been added")
    tab.open(f"#/models/{name}?version=2")
    expect(tab.card("What it achieves")).to_contain_text("came with the model")
    expect(tab.card("Predictions").get_by_role("cell").first).to_be_visible()
    tab.view("Check")
    expect(tab.card("Measuring again")).to_contain_text("pushed without its losses")
    tab.view("Use")
    tab.field("Exact weight of size").fill("3")
    tab.field("text").fill("very good")
    tab.settled()
    outputs = up.client.predict(f"{name}@2", {"text": ["very good"]}, weights={"size": 3}).outputs
    shown = tab.card("Try your own values").get_by_role("definition").first.text_content()
    assert float(shown.split(",")[0]) == pytest.approx(np.ravel(next(iter(outputs.values())))[0], rel=0.06)
