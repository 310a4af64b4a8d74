"""The explorer, on models whose training data is not on the server."""

import ast
import base64
import json
import re
from dataclasses import replace

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.bundles import churn_bundle, demand_bundle, digit_pixels, vae_bundle
from tests.support.stack import publish, shared_stack

NO_DATASET = "404 /v1/datasets/data"


@pytest.fixture(scope="module")
def up(browser):
    return shared_stack()


def test_the_policy_forbids_markup_from_strings(tab, up):
    page = tab.open(up.url)
    expect(page.get_by_role("heading", name="Models", exact=True)).to_be_visible()
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    assert tab.faults, "the check for console errors missed this one"
    tab.faults.clear()


@pytest.mark.parametrize("path", ["%2e%2e/__init__.py", "..%2f__init__.py", "lib", "%00"])
def test_only_the_static_files_are_served(up, path):
    assert httpx.get(f"{up.url}/static/{path}", trust_env=False).status_code == 404


def test_a_slow_reply_never_replaces_a_newer_choice(tab, up):
    publish(up.home, "page-slow", demand_bundle())
    page = tab.open(up.url, "#/models/page-slow", [NO_DATASET])
    answer, slider = tab.card("Predictions").get_by_role("cell").first, page.get_by_role("slider")
    expect(answer).to_be_visible()
    held = []
    page.route(re.compile("/(predict|resolve)$"), lambda route: held.append(route), times=2)
    with page.expect_request("**/predict"):
        slider.press("Home")
    with page.expect_request("**/resolve"):
        page.get_by_label("Limit", exact=True).fill("1000")
        tab.button("Find the point").click()
    slider.press("End")
    expect(page).to_have_url(re.compile("under%22%3A10"))
    inputs = held[0].request.post_data_json["inputs"]
    for route in held:
        route.continue_()

    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    (newest,) = up.client.predict("page-slow", inputs, weights={"under": 10}).outputs["demand"]
    assert float(answer.text_content()) == pytest.approx(newest, rel=1e-3)
    expect(page.get_by_label("Exact weight of under")).to_have_value("10")


def test_the_point_and_the_axes_survive_a_reload(tab, up):
    publish(up.home, "page-kept", churn_bundle())
    page = tab.open(up.url, "#/models/page-kept", [NO_DATASET])
    page.get_by_label("Across").select_option("λ parity")
    weight = page.get_by_label("Exact weight of parity")
    weight.fill("0.123")
    weight.press("Enter")
    expect(page).to_have_url(re.compile("0.123"))
    page.reload()
    expect(weight).to_have_value("0.123")
    expect(page.get_by_label("Across")).to_have_value("λ parity")
    expect(tab.card("What it achieves")).to_contain_text("At the nearest measured λ")
    page.get_by_label("Preset name").fill("mine")
    tab.button("Save").click()
    expect(page).to_have_url(re.compile("preset=mine"))
    assert [preset.weights for preset in up.client.presets("page-kept")] == [{"parity": 0.123}]


def test_dominated_points_and_a_front_of_one_point_are_called_that(tab, up):
    bundle = churn_bundle()
    front = bundle.manifest.front
    points = [point.model_copy(update={"dominated": index < 3}) for index, point in enumerate(front.points)]
    front = front.model_copy(update={"points": points, "single_point": True})
    publish(
        up.home, "page-flat", replace(bundle, manifest=bundle.manifest.model_copy(update={"front": front}))
    )
    tab.open(up.url, "#/models/page-flat", [NO_DATASET])
    expect(tab.card("Front")).to_contain_text("practically one point")
    expect(tab.card("Front").locator("circle.dominated")).to_have_count(3)


def test_a_promotion_that_would_break_callers_must_be_forced(tab, up):
    publish(up.home, "page-moved", demand_bundle(), churn_bundle())
    up.client.set_preset("page-moved", "safe", weights={"under": 5})
    page = tab.open(
        up.url, "#/models/page-moved?version=2", [NO_DATASET, "409 /v1/models/page-moved/aliases"]
    )
    expect(tab.card("Call it")).to_contain_text("page-moved@2/predict")
    tab.button("Promote version 2").first.click()
    expect(page.get_by_role("alert")).to_contain_text("would break its callers")
    assert up.client.model("page-moved").version == 1
    tab.button("Move it anyway").click()
    expect(tab.card("Call it")).to_contain_text("page-moved/predict")
    assert up.client.model("page-moved").version == 2


def test_pictures_follow_the_slider_and_the_copied_calls_give_the_same(tab, up, tmp_path):
    publish(up.home, "page-vae", vae_bundle())
    Image.fromarray(digit_pixels()[0][0]).save(picture := tmp_path / "picture.png")
    page = tab.open(up.url, "#/models/page-vae", [NO_DATASET])
    page.get_by_label("Your picture").set_input_files(picture)
    output = tab.card("Pictures").get_by_role("img").last
    images = []
    for key, weight in (("End", 128), ("Home", 0.125)):
        page.get_by_role("slider", name="kl").press(key)
        images += up.client.predict(
            "page-vae", {"image": [picture.read_bytes()]}, weights={"kl": weight}
        ).outputs["image"]
        expect(output).to_have_attribute("src", f"data:image/png;base64,{images[-1]}")
    assert images[0] != images[1]
    assert json.loads(tab.run_copied("curl", tmp_path))["outputs"] == {"image": [images[-1]]}

    page.get_by_label("Operation").select_option("encode → decode")
    expect(tab.card("Pictures")).to_contain_text("latent: ")
    assert base64.b64decode(output.get_attribute("src").split(",")[1]).startswith(b"\x89PNG")
    assert len(ast.literal_eval(tab.run_copied("Python", tmp_path))["latent"][0]) == 8
