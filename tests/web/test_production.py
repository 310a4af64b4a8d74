"""Changes that callers notice. Each names its effect first, and replaces only what is on screen."""

import re

from playwright.sync_api import expect

from tests.support.bundles import shop_columns
from tests.support.waiting import wait_for

THOROUGH = {"maximize": "precision", "subject_to": {"recall": {"min": 0.8}}}


def test_a_preset_that_another_tab_has_made_is_not_replaced_unasked(new_tab, up, model):
    name, first, second = model("errors"), new_tab(), new_tab()
    for tab, weight in [(first, "2"), (second, "3")]:
        tab.open(f"#/models/{name}")
        tab.field("Exact weight of missed").fill(weight)
    first.save_preset("ours")
    first.says("has been saved")
    second.save_preset("ours")
    second.complains("someone else changed this first")
    assert [preset.weights for preset in up.client.presets(name)] == [{"missed": 2}]

    second.button("Save").click()
    second.agree("Replace", to="now get missed 2. They will get missed 3")
    second.says("has been saved")
    second.button("Undo last change").click()
    second.agree("Undo", to="will get its earlier value")
    expect(second.field("Exact weight of missed")).to_have_value("2")
    second.button("Delete preset").click()
    second.agree("Delete", to="Requests that name it will fail")
    second.says("has been deleted")
    assert list(up.client.presets(name)) == []


def test_saving_default_from_another_version_asks_first(tab, up, model):
    name = model("errors", "errors")
    tab.open(f"#/models/{name}?version=2")
    tab.save_preset("default")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Every request that chooses no point")
    tab.agree("Go back", to="the live version 1 will answer with it")
    tab.settled()
    assert list(up.client.presets(name)) == []


def test_promotion_asks_and_a_stale_tab_cannot_roll_back_too_far(new_tab, up, model):
    name, first, second = model("errors", "errors", "errors"), new_tab(), new_tab()
    up.client.promote(name, 2)
    first.open(f"#/models/{name}?tab=manage")
    first.button("Promote version 3").click()
    first.agree("Promote", to="will get version 3 instead of version 2")
    first.says("Version 3 is now live")

    second.open(f"#/models/{name}?tab=manage")
    second.button("Roll back").click()
    first.button("Roll back").click()
    first.agree("Roll back", to="Roll back from version 3?")
    first.says("Version 2 is live again")
    second.agree("Roll back", to="Roll back from version 3?")
    second.complains("someone else changed this first")
    assert up.client.model(name).version == 2
    expect(second.card("History").get_by_role("row").nth(1)).to_contain_text(
        re.compile("live went back to version 2.*token:")
    )


def test_a_promotion_that_would_break_callers_must_be_insisted_on(tab, up, model):
    name = model("errors", "demand")
    up.client.set_preset(name, "thorough", goal=THOROUGH)
    tab.open(f"#/models/{name}?version=2&tab=use")
    expect(tab.card("Presets")).to_contain_text("not met by version 2")
    expect(tab.card("Call it")).to_contain_text(f"{name}@2/predict")
    tab.button("Promote version 2").click()
    tab.agree("Promote", to="Promote version 2?")
    expect(tab.page.get_by_role("dialog")).to_contain_text("would break its callers")
    assert up.client.model(name).version == 1
    tab.button("Promote anyway").click()
    expect(tab.card("Call it")).to_contain_text(f"{name}/predict")
    assert up.client.model(name).version == 2


def test_a_version_and_a_model_can_be_deleted_and_the_history_stays(tab, up, model):
    name = model("errors", "errors")
    tab.open(f"#/models/{name}?version=2&tab=manage")
    tab.button("Delete version 2").click()
    tab.agree("Delete", to=f"Requests for {name}@2 will fail")
    tab.says("Version 2 has been deleted")
    tab.button("Delete the model").click()
    tab.agree("Delete", to="Its 1 version and its presets")
    tab.agree("Delete anyway", to="is in production")
    tab.says(f"The model {name} has been deleted")
    tab.open(f"#/models/{name}")
    expect(tab.card("History")).to_contain_text("The model was deleted")


def test_a_preset_says_when_outcomes_show_that_it_no_longer_holds(tab, up, model):
    name, rows = model("errors"), shop_columns(600, seed=5)
    ids = list(range(600))
    up.client.start_logging(name)
    up.client.set_preset(name, "thorough", goal=THOROUGH)
    inputs = {column: rows[column].tolist() for column in ("price", "stock", "region")}
    up.client.predict(name, inputs | {"id": ids}, preset="thorough")
    up.client.post_outcomes(
        name, {"id": ids, "churn": ["yes" if price < 7 else "no" for price in rows["price"]]}
    )
    wait_for(lambda: up.client.monitor(name).rows == 600)
    tab.open(f"#/models/{name}?preset=thorough")
    expect(tab.card("Presets")).to_contain_text(
        re.compile("(no longer holds|can no longer be met).*600 recent outcomes")
    )


def test_a_model_whose_log_has_a_gap_can_be_repaired(tab, up, model):
    name = model("errors", "errors", "errors")
    (up.home / "store" / "models" / name / "log" / "00000002.json").unlink()
    tab.open(f"#/models/{name}?tab=manage")
    tab.button("Repair").click()
    tab.agree("Repair", to="goes on without the lost changes")
    expect(tab.card("History")).to_contain_text("A change was lost here")
    assert up.client.model(f"{name}@3").version == 3
    assert all(fault.startswith("500 ") for fault in tab.faults), "a damaged model is the server's error"
    tab.faults.clear()
