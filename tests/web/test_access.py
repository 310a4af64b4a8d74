"""Every screen by keyboard, on a phone, and under axe-core's rules."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.stack import publish

LONG_NAME = "customers_who_left_in_the_last_quarter_by_region_and_segment_v2"
#: What sticks out of the screen sideways. A table of data may, since it scrolls by itself.
CUT_OFF = """[...document.querySelectorAll("main *")]
    .filter((each) => !each.closest(".scroll *, svg *"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 1)
    .map((each) => each.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def screens(up, trained):
    publish(up.home, LONG_NAME, trained("errors"), trained("errors"))
    up.client.set_preset(
        LONG_NAME, LONG_NAME, goal={"maximize": "precision", "subject_to": {"recall": {"min": 0.8}}}
    )
    job = up.client.job(up.client.model("errors").job)
    dataset = up.client.dataset("shop").id
    tabs = [
        f"models/{LONG_NAME}?version=2&preset={LONG_NAME}&tab={tab}"
        for tab in ("explore", "use", "check", "manage")
    ]
    return [
        "datasets",
        f"datasets/{dataset}",
        f"train?dataset={dataset}",
        "jobs",
        f"jobs/{job.id}",
        "models",
        *tabs,
    ]


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_no_screen_is_cut_off_or_breaks_a_serious_rule(tab, screens, width, scheme):
    page = tab.page
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    faults = {}
    for screen in screens:
        tab.open(f"#/{screen}")
        # The address changes before the screen does, so wait for the focus that a new screen takes.
        if screen != screens[0]:
            expect(page.get_by_role("main")).to_be_focused()
        tab.settled()
        violations = Axe().run(page).response["violations"]
        serious = [
            (rule["id"], rule["nodes"][0]["html"])
            for rule in violations
            if rule["impact"] in ("serious", "critical")
        ]
        if found := serious + page.evaluate(CUT_OFF):
            faults[screen] = found
        page.get_by_role("link", name="API").focus()
    assert faults == {}


def test_a_point_is_chosen_saved_and_promoted_by_keyboard(tab, up, model):
    name = model("errors", "errors")
    page = tab.open(f"#/models/{name}?version=2")
    tab.settled()

    def tab_to(control, key="Tab"):
        for _ in range(40):
            page.keyboard.press(key)
            if control.evaluate("(element) => element === document.activeElement"):
                return
        pytest.fail(f"the keyboard does not reach {control}")

    tab_to(tab.field("Point of the front"))
    page.keyboard.press("Home")
    lowest = min(
        point.metrics["recall"].value
        for point in up.client.front(name).points
        if "precision" in point.metrics
    )
    assert float(tab.figure("recall").text_content()) == pytest.approx(lowest, abs=0.001)
    first = tab.field("Exact weight of missed").input_value()
    page.keyboard.press("ArrowRight")
    expect(tab.field("Exact weight of missed")).not_to_have_value(first)
    weight = float(tab.field("Exact weight of missed").input_value())

    tab_to(tab.field("Up"))
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url(re.compile("&y="))
    expect(tab.field("Up")).to_be_focused()

    tab_to(tab.field("Preset name"), "Shift+Tab")
    page.keyboard.type("typed\n")
    tab_to(tab.button("Save it"))
    page.keyboard.press("Enter")
    tab.says("has been saved")
    expect(tab.field("Preset name")).to_be_focused()
    assert [preset.weights for preset in up.client.presets(name)] == [{"missed": weight}]

    tab_to(tab.button("Promote version 2"), "Shift+Tab")
    page.keyboard.press("Enter")
    tab_to(tab.button("Promote"))
    page.keyboard.press("Enter")
    tab.says("Version 2 is now live")
    expect(page.get_by_role("main")).to_be_focused()
