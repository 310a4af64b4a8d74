"""From a file to a preset: with a token, over TLS, and behind a proxy's path prefix."""

import ast
import json
import re

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from tests.support.bundles import shop_columns, write_csv
from tests.web.proxy import proxy
from tests.web.tabs import TOKEN, Tab

#: Text that would do something if a page, a shell or Python took it for code.
QUOTED = 'it\'s "$(touch made)" `touch made` \\ {x} \u202e é'
MARKUP = "<img src=x onerror=alert(1)>"


def table(path):
    shop = shop_columns()
    columns = {
        "day": [f"{1 + row % 12:02}/{1 + row % 11:02}/2024" for row in range(2000)],
        "<script>": shop["price"],
        "stock": ["" if row % 100 == 0 else stock for row, stock in enumerate(shop["stock"])],
        QUOTED: [f"{region} {QUOTED}" for region in shop["region"]],
        "__proto__": shop["segment"],
        "churn": [MARKUP if churn == "yes" else "no" for churn in shop["churn"]],
    }
    return write_csv(path, columns)


def test_from_upload_to_preset(browser, up, tmp_path):
    name, authority = "journey", trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with (
        proxy(up.url, authority) as address,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        tab = Tab(context, address)
        page = tab.open()
        sign_in(tab, "not-the-token")
        tab.complains("not one of this server's")
        sign_in(tab, TOKEN)
        upload(tab, table(tmp_path / f"{name}.csv"))
        submit(tab)
        explore(tab, up.client.front(name))
        weights = save_goal(tab, up.client, name)

        page.reload()
        expect(page.get_by_role("button", name="thorough")).to_have_attribute("aria-pressed", "true")
        expect(tab.field("Exact weight of false_negative")).to_have_value(f"{weights['false_negative']:g}")
        tab.view("Use")
        reply = json.loads(tab.run_call("curl", tmp_path, CURL_CA_BUNDLE=str(ca)))
        assert (reply["weights"], reply["unseen"]) == (weights, {})
        expect(tab.card("Try your own values").get_by_role("definition").first).to_have_text(
            reply["outputs"]["churn"][0]
        )
        assert ast.literal_eval(tab.run_call("Python", tmp_path, SSL_CERT_FILE=str(ca))) == reply["outputs"]
        assert not (tmp_path / "made").exists()
        assert TOKEN not in page.url + page.content()
        assert page.locator("main script, main img").count() == 0
        assert tab.faults == []


def sign_in(tab, token):
    tab.field("Token").fill(token)
    tab.page.keyboard.press("Enter")


def upload(tab, path):
    tab.settled()
    tab.page.get_by_role("link", name="Datasets", exact=True).click()
    tab.field("File").set_input_files(path)
    tab.button("Upload").click()
    expect(tab.card("Questions about this file")).to_contain_text("can be read in two ways")
    tab.button("The day comes first").click()
    expect(tab.chosen("Type of day")).to_have_text("date")
    expect(tab.card("Columns").get_by_role("cell", name="<script>", exact=True)).to_be_visible()
    expect(tab.card("Columns").get_by_role("row", name="stock")).to_contain_text("20 (1%)")


def submit(tab):
    tab.page.get_by_role("link", name="Train a model").click()
    editor = tab.field("As JSON")
    editor.fill(json.dumps(json.loads(editor.input_value()) | {"steps": 0, "split": {"folds": 1}}))
    tab.choose("Rows to test on", "Rows picked at random")
    job = json.loads(editor.input_value())
    assert (job["steps"], job["split"]) == (0, {"folds": 1, "kind": "random"})
    assert job["task"]["objectives"]["false_negative"]["positive"] == MARKUP
    tab.button("Start training").click()
    tab.complains("steps: should be greater")
    editor.fill(json.dumps(job | {"steps": 120}))
    tab.button("Start training").click()
    expect(tab.page.get_by_role("img", name="The loss false_negative by step")).to_be_visible()
    tab.page.get_by_role("link", name="Explore version 1").click()


def explore(tab, front):
    expect(tab.card("Predictions").get_by_role("columnheader", name="<script>")).to_be_visible()
    drawn = [point for point in front.points if "precision" in point.metrics]  # not where nobody is flagged
    assert len(drawn) > len(front.points) / 2
    expect(tab.card("Front").locator("circle.dot")).to_have_count(len(drawn))
    for key, point, answer in (("Home", front.points[0], "no"), ("End", front.points[-1], MARKUP)):
        tab.field("false_negative").press(key)
        expect(tab.card("Predictions").get_by_role("cell").first).to_have_text(answer)
        shown = float(tab.figure("recall").text_content())
        assert shown == pytest.approx(point.metrics["recall"].value, abs=0.005)


def save_goal(tab, client, name):
    tab.state_goal(0.7)
    tab.save_preset("thorough")
    expect(tab.page).to_have_url(re.compile("preset=thorough"))
    (preset,) = client.presets(name)
    assert (preset.goal.maximize, preset.goal.subject_to["recall"].min) == ("precision", 0.7)
    return client.resolve(name, preset.goal).weights


def test_the_policy_forbids_markup_from_strings(tab):
    page = tab.open()
    tab.settled()
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    assert tab.faults, "the check for console errors missed this one"
    tab.faults.clear()


@pytest.mark.parametrize("path", ["%2e%2e/__init__.py", "..%2f__init__.py", "lib", "%00"])
def test_only_the_static_files_are_served(up, path):
    assert httpx.get(f"{up.url}/static/{path}", trust_env=False).status_code == 404
