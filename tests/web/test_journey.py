"""From a file to a preset, on a server that needs a token."""

import ast
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.bundles import shop_columns, write_csv
from tests.support.stack import Up
from yoto_client import Client

TOKEN = "a-token-for-this-test"
#: Text that would do something if a page, a shell or Python took it for code.
QUOTED = 'it\'s "$(touch made)" `touch made` \\ {x} \u202e é'
MARKUP = "<img src=x onerror=alert(1)>"
REFUSALS = ["401 /v1/", "422 /v1/datasets", "422 /v1/jobs", "422 /v1/models/shop@1/resolve"]


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with (
        Up(tmp_path_factory.mktemp("home"), YOTO_MANAGE_TOKENS=TOKEN) as up,
        Client(up.url, token=TOKEN) as client,
    ):
        yield up.url, client


@pytest.fixture
def table(tmp_path):
    shop = shop_columns()
    columns = {
        "day": [f"{1 + row % 12:02}/{1 + row % 11:02}/2024" for row in range(2000)],
        "<script>": shop["price"],
        "stock": ["" if row % 100 == 0 else stock for row, stock in enumerate(shop["stock"])],
        QUOTED: [f"{region} {QUOTED}" for region in shop["region"]],
        "__proto__": shop["segment"],
        "churn": [MARKUP if churn == "yes" else "no" for churn in shop["churn"]],
    }
    return write_csv(tmp_path / "shop.csv", columns)


def sign_in(tab, token):
    tab.page.get_by_role("textbox", name="Token").fill(token)
    tab.page.keyboard.press("Enter")


def test_from_upload_to_preset(tab, server, table, tmp_path):
    url, client = server
    page = tab.open(url, refusals=REFUSALS)
    sign_in(tab, "not-the-token")
    expect(page.get_by_role("dialog")).to_contain_text("not one of this server's")
    sign_in(tab, TOKEN)

    page.get_by_role("link", name="Upload data").click()
    upload(tab, table)
    page.get_by_role("link", name="Train a model").click()
    submit(tab)

    expect(page.get_by_role("img", name="The loss false_negative by step")).to_be_visible()
    page.get_by_role("link", name="Explore version 1").click()
    explore(tab, client)
    weights = save_goal(tab, client)

    page.reload()
    expect(page.get_by_role("button", name="thorough highest")).to_have_attribute("aria-pressed", "true")
    exact = page.get_by_label("Exact weight of false_negative")
    assert float(exact.input_value()) == weights["false_negative"]
    reply = json.loads(tab.run_copied("curl", tmp_path, YOTO_TOKEN=TOKEN))
    assert (reply["weights"], reply["unseen"]) == (weights, {})
    expect(tab.card("Predictions").get_by_role("cell").first).to_have_text(reply["outputs"]["churn"][0])
    assert ast.literal_eval(tab.run_copied("Python", tmp_path, YOTO_TOKEN=TOKEN)) == reply["outputs"]
    assert not (tmp_path / "made").exists()
    assert TOKEN not in page.url + page.content()
    assert page.locator("main script, main img").count() == 0

    page.set_viewport_size({"width": 320, "height": 640})
    for section in ("Datasets", "Jobs", "Models"):
        assert not tab.overflows()
        page.get_by_role("link", name=section, exact=True).click()
        expect(page.get_by_role("table", name=section).get_by_role("link", name="shop")).to_be_visible()


def upload(tab, table):
    page = tab.page
    page.get_by_label("File", exact=True).set_input_files(table)
    page.get_by_text("Reading options").click()
    page.get_by_label("Date order").select_option("dmy")
    tab.button("Upload").click()
    columns = tab.card("Columns")
    expect(columns.get_by_role("cell", name="<script>", exact=True)).to_be_visible()
    expect(columns.get_by_role("row", name="stock")).to_contain_text("20 (1%)")
    expect(columns.get_by_label("Type of day")).to_have_value("date")


def submit(tab):
    page = tab.page
    page.get_by_label("Missed positives against false alarms").check()
    editor = page.get_by_label("As JSON")
    editor.fill(json.dumps(json.loads(editor.input_value()) | {"steps": 0}))
    page.get_by_label("Rows to test on").select_option("")
    job = json.loads(editor.input_value())
    assert (job["steps"], job["split"]) == (0, {"kind": "random"})
    assert job["task"]["objectives"]["false_negative"]["positive"] == MARKUP
    tab.button("Start training").click()
    expect(page.get_by_role("alert")).to_contain_text("steps: should be greater")
    editor.fill(json.dumps(job | {"steps": 120}))
    tab.button("Start training").click()


def explore(tab, client):
    page, front = tab.page, client.front("shop")
    expect(tab.card("Predictions").get_by_role("columnheader", name="<script>")).to_be_visible()
    expect(tab.card("Front").locator("circle.dot")).to_have_count(len(front.points))
    recall = tab.card("What it achieves").locator("div", has=page.get_by_text("recall", exact=True))
    for key, point, answer in (("Home", front.points[0], "no"), ("End", front.points[-1], MARKUP)):
        page.get_by_role("slider", name="false_negative").press(key)
        expect(tab.card("Predictions").get_by_role("cell").first).to_have_text(answer)
        shown = float(recall.locator(".value").text_content())
        assert shown == pytest.approx(point.metrics["recall"].value, abs=0.005)


def save_goal(tab, client):
    limit = tab.page.get_by_label("Limit", exact=True)
    limit.fill("1")
    limit.press("Enter")
    expect(tab.card("Or state a goal").get_by_role("alert")).to_contain_text("The closest that holds")
    limit.fill("0.7")
    limit.press("Enter")
    expect(tab.card("Or state a goal").get_by_role("status")).to_contain_text("Met at")
    tab.page.get_by_label("Preset name").fill("thorough")
    tab.page.keyboard.press("Enter")
    expect(tab.page).to_have_url(re.compile("preset=thorough"))
    (preset,) = client.presets("shop")
    assert (preset.goal.maximize, preset.goal.subject_to["recall"].min) == ("precision", 0.7)
    return client.resolve("shop", preset.goal).weights


def test_a_running_job_shows_its_progress_and_can_be_cancelled(tab, server, tmp_path):
    url, client = server
    client.upload(write_csv(tmp_path / "long.csv", shop_columns(rows=200)))
    task = {"kind": "supervised", "objectives": {"level": {"kind": "quantile", "column": "demand"}}}
    job = client.submit({"model": "long", "dataset": "long", "task": task, "steps": 10**6})
    page = tab.open(url, f"#/jobs/{job.id}", refusals=["401 /v1/jobs"])
    sign_in(tab, TOKEN)
    expect(page.get_by_role("img", name="The loss level by step")).to_be_visible()
    expect(tab.card("Progress")).to_contain_text(re.compile(r"of 1,000,000Time left\d"))
    tab.button("Cancel").click()
    expect(tab.button("Resume")).to_be_visible()
    assert client.job(job.id).status == "cancelled"
