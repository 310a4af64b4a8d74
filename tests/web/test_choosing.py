"""Choosing a point: what is on screen is what is used."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.support.stack import publish


def test_a_refused_goal_leaves_no_point_and_offers_the_closest(tab, up, model):
    name = model("errors")
    tab.open(f"#/models/{name}")
    tab.state_goal(0.7)
    tab.field("Limit").fill("1")
    goal = tab.card("Or state a goal")
    tab.complains("The closest that holds", within=goal)
    expect(goal).not_to_contain_text(re.compile("Met at|subject_to"))
    expect(tab.card("What it achieves")).to_contain_text("No point is chosen")
    tab.save_preset("stale")
    tab.complains("No point is chosen", within=tab.card("Presets"))
    assert list(up.client.presets(name)) == []

    goal.get_by_role("button", name="Use recall at least").click()
    tab.says("Met at")
    offered = float(tab.field("Limit").input_value())
    assert 0.7 < offered < 1
    tab.save_preset("closest")
    tab.says("has been saved")
    assert [preset.goal.subject_to["recall"].min for preset in up.client.presets(name)] == [offered]


def test_save_uses_a_limit_that_was_only_typed_and_refuses_a_weight_out_of_range(tab, up, model):
    name = model("errors")
    tab.open(f"#/models/{name}")
    tab.field("Exact weight of missed").fill("1e6")
    tab.complains("The weight of missed must be a number from")
    tab.save_preset("mine")
    tab.complains("No point is chosen", within=tab.card("Presets"))
    assert list(up.client.presets(name)) == []

    tab.state_goal(0.6)
    tab.state_goal(0.8)
    tab.save_preset("mine")
    tab.says("has been saved")
    (preset,) = up.client.presets(name)
    assert preset.goal.subject_to["recall"].min == 0.8
    resolved = up.client.resolve(name, preset.goal).metrics["recall"].value
    assert float(tab.figure("recall").text_content()) == pytest.approx(resolved, abs=0.001)
    tab.field("missed").press("Home")
    expect(tab.card("Presets")).not_to_contain_text("has been saved")


def test_the_point_survives_a_reload_and_a_change_of_version(tab, model):
    page = tab.open(f"#/models/{model('errors', 'errors', 'demand')}")
    tab.choose("Across", "λ missed")
    tab.field("Exact weight of missed").fill("3.21")
    expect(page).to_have_url(re.compile("3.21"))
    page.reload()
    expect(tab.chosen("Across")).to_have_text("λ missed")
    expect(tab.card("Trade-off")).to_contain_text("Missing a “yes” costs 3.21 times as much as a false alarm")
    expect(tab.card("What it achieves")).to_contain_text("Estimated between")

    page.get_by_text("Other versions").click()
    page.get_by_role("link", name="Version 2").click()
    expect(tab.button("Promote version 2")).to_be_visible()
    expect(tab.field("Exact weight of missed")).to_have_value("3.21")
    page.get_by_text("Other versions").click()
    page.get_by_role("link", name="Version 3").click()
    tab.complains("The weight of under must be a number")
    expect(tab.card("What it achieves")).to_contain_text("No point is chosen")


def test_a_link_to_a_deleted_preset_says_so(tab, model):
    tab.open(f"#/models/{model('errors')}?preset=gone")
    tab.complains("The preset gone does not exist")
    expect(tab.card("What it achieves")).to_contain_text("No point is chosen")


def test_a_slow_reply_never_replaces_a_newer_choice(tab, up, model):
    name = model("demand")
    page = tab.open(f"#/models/{name}")
    answer = tab.card("Predictions").get_by_role("cell").first
    expect(answer).to_be_visible()
    tab.settled()
    held = []
    page.route(re.compile("/(predict|resolve)$"), lambda route: held.append(route), times=2)
    with page.expect_request("**/predict"):
        tab.field("under").press("Home")
    with page.expect_request("**/resolve"):
        tab.field("Limit").fill("1000")
    tab.field("Exact weight of under").fill("9")
    expect(tab.card("Trade-off")).to_contain_text("predicts the 90% quantile")
    inputs = held[0].request.post_data_json["inputs"]
    for route in held:
        route.continue_()

    tab.settled()
    newest = up.client.predict(name, inputs, weights={"under": 9}).outputs["demand"][0]
    assert float(answer.text_content()) == pytest.approx(newest, rel=1e-3)
    expect(tab.field("Exact weight of under")).to_have_value("9")


def test_with_three_weights_the_figures_are_those_of_the_chosen_point(tab, up, model):
    name = model("three")
    page = tab.open(f"#/models/{name}")
    for term, key in [("missed", "ArrowRight"), ("fair", "End"), ("smooth", "ArrowLeft")]:
        tab.field(term).press(key)
    shown = {
        term: float(tab.field(f"Exact weight of {term}").input_value())
        for term in ("missed", "fair", "smooth")
    }
    (point,) = [point for point in up.client.front(name).points if point.weights == shown | {"alarm": 1}]
    assert float(tab.figure("recall").text_content()) == pytest.approx(
        point.metrics["recall"].value, abs=0.001
    )
    figures = tab.card("What it achieves")
    for title in ("recall missed", "parity_gap fair", "smooth loss"):
        expect(figures.get_by_role("term").filter(has_text=title)).to_be_visible()
    expect(tab.card("Front").locator(".interval")).to_have_count(1)

    tab.field("Exact weight of fair").fill(str(shown["fair"] * 0.8))
    expect(figures).to_contain_text("were not measured")
    expect(figures.locator(".value")).to_have_count(0)
    page.get_by_role("button", name="Go to the nearest").click()
    assert float(tab.field("Exact weight of fair").input_value()) == shown["fair"]


def test_dominated_points_and_a_front_of_one_point_are_called_that(tab, up, trained):
    bundle = trained("errors")
    front = bundle.manifest.front
    # Points at the ends may have no precision, and are then not drawn.
    middle = len(front.points) // 2
    points = [
        point.model_copy(update={"dominated": abs(index - middle) <= 1})
        for index, point in enumerate(front.points)
    ]
    front = front.model_copy(update={"points": points, "single_point": True})
    publish(up.home, "flat", replace(bundle, manifest=bundle.manifest.model_copy(update={"front": front})))
    tab.open("#/models/flat")
    expect(tab.card("Front")).to_contain_text("practically one point")
    expect(tab.card("Front").locator("circle.dominated")).to_have_count(3)
