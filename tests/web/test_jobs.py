import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.bundles import write_csv

LEVEL = {"kind": "supervised", "objectives": {"level": {"kind": "quantile", "column": "demand"}}}
#: No worker of the tests has a GPU, so such a job waits.
WAITING = {"dataset": "shop", "task": LEVEL, "device": "cuda"}


@pytest.fixture(autouse=True)
def _empty_queue(up):
    yield
    for job in [*up.client.jobs(status="queued"), *up.client.jobs(status="running")]:
        up.client.cancel(job.id)


def open_form(tab, up):
    tab.open(f"#/train?dataset={up.client.dataset('shop').id}")
    return tab.field("As JSON")


def test_the_form_the_json_and_the_address_agree(tab, up):
    editor = open_form(tab, up)
    job = json.loads(editor.input_value()) | {"model": "agreed", "device": "cuda"}
    job["task"]["ignore"] = ["DEMAND"]
    editor.fill(json.dumps(job)[:-1])
    expect(tab.field("stock")).to_have_count(0)
    tab.button("Start training").click()
    tab.complains("not valid JSON")

    editor.fill(json.dumps(job))
    expect(tab.field("demand")).to_be_checked()
    expect(tab.field("Model name")).to_have_value("agreed")
    tab.field("stock").check()
    tab.choose("Priority", "High")
    expect(tab.page).to_have_url(re.compile("priority"))
    tab.page.reload()
    expect(tab.field("stock")).to_be_checked()

    tab.button("Start training").dblclick()
    expect(tab.card("Progress")).to_contain_text("Place in the queue1Priority10")
    (submitted,) = up.client.jobs(model="agreed")
    assert submitted.spec.task.ignore == ["DEMAND", "stock"]


def test_a_job_whose_reply_was_lost_is_not_queued_twice(tab, up):
    editor = open_form(tab, up)
    editor.fill(json.dumps(WAITING | {"model": "once"}))
    expect(tab.page.get_by_role("radio", name="Any quantile")).to_be_checked()
    tab.page.route("**/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    tab.button("Start training").click()
    tab.complains("cannot be reached")
    tab.button("Start training").click()
    expect(tab.card("Progress")).to_be_visible()
    assert len(list(up.client.jobs(model="once"))) == 1


def test_a_refusal_names_its_control(tab, up):
    open_form(tab, up)
    tab.field("Model name").fill("two words")
    tab.button("Start training").click()
    tab.complains("Model name: 'two words' is not a valid name")
    expect(tab.field("Model name")).to_have_attribute("aria-invalid", "true")


def test_a_double_click_on_cancel_does_not_resume(tab, up):
    job = up.client.submit({"model": "long", "dataset": "shop", "task": LEVEL, "steps": 10**6})
    page = tab.open(f"#/jobs/{job.id}")
    expect(page.get_by_role("img", name="The loss level by step")).to_be_visible()
    expect(tab.card("Progress")).to_contain_text(re.compile(r"of 1,000,000Time left\d"))
    tab.button("Cancel").click()
    # The second click of a slow double click, which lands on the button that has appeared.
    tab.button("Resume").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    tab.button("Delete").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    assert up.client.job(job.id).status == "cancelled"


def test_the_list_reads_one_page_at_a_time(tab, up):
    for number in range(52):
        up.client.submit(WAITING | {"model": f"waiting-{number}"})
    page = tab.open("#/jobs?status=queued")
    rows = page.get_by_role("table", name="Jobs").locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("Place 52 in the queue")
    page.get_by_role("link", name="Older jobs").click()
    expect(rows).to_contain_text(["waiting-1", "waiting-0"])
    expect(rows).to_have_count(2)


def test_the_form_asks_about_unsettled_columns_and_repeated_entities(tab, up, tmp_path):
    rows = range(600)
    columns = {
        "day": [f"{1 + row % 12:02}/{1 + row % 11:02}/2024" for row in rows],
        "patient_id": [f"p{row // 6}" for row in rows],
        "dose": ["about 4" if row == 7 else row % 17 + 0.5 for row in rows],
        "ill": ["yes" if row // 6 % 3 else "no" for row in rows],
    }
    dataset = up.client.upload(write_csv(tmp_path / "visits.csv", columns))
    page = tab.open(f"#/datasets/{dataset.id}")
    expect(tab.card("Questions about this file")).to_contain_text("“about 4” in row 9")
    tab.button("These words mean a blank").click()
    tab.says("has been read again")
    expect(tab.card("Questions about this file")).not_to_contain_text("about 4")

    page.get_by_role("link", name="Train a model").click()
    tab.button("Start training").click()
    tab.complains("settle how to read day first")
    tab.field("day").check()
    tab.button("Start training").click()
    tab.complains("“Those with a new patient_id”")
    tab.choose("Rows to test on", "Those with a new patient_id")
    tab.button("Start training").click()
    expect(tab.card("Progress")).to_be_visible()
    (job,) = up.client.jobs(model="visits")
    assert (job.spec.split.kind, job.spec.split.column) == ("group", "patient_id")
