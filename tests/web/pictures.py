"""Follows the tutorial on the page, and renews the manual's pictures: `python -m tests.web.pictures`."""

import io
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.examples.test_tutorial import TUTORIAL, blocks
from tests.support.stack import Up
from tests.web.tabs import PATIENCE_MS, Tab

_TRAINING_MS = 300_000


def save(tab, name, width, height):
    tab.page.set_viewport_size({"width": width, "height": height})
    tab.settled()
    tab.page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    tab.page.mouse.move(0, 0)
    picture = Image.open(io.BytesIO(tab.page.screenshot())).convert("RGB")
    small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE)
    small.save(TUTORIAL.with_name("images") / f"{name}.png", optimize=True)


def upload(tab, folder, rows):
    table = folder / "customers.csv"
    table.write_bytes(subprocess.check_output([sys.executable, "-c", *blocks("python"), str(rows)]))
    tab.open("#/datasets")
    tab.field("File").set_input_files(table)
    tab.button("Upload").click()
    expect(tab.card("Columns")).to_be_visible()


def describe_job(tab):
    tab.page.get_by_role("link", name="Train a model").click()
    tab.field("Model name").fill("churn")


def train(tab, version):
    tab.button("Start training").click()
    tab.page.get_by_role("link", name=f"Explore version {version}").click(timeout=_TRAINING_MS)


def follow_tutorial(tab, folder):
    upload(tab, folder, 2000)
    save(tab, "tutorial-dataset", 900, 530)
    describe_job(tab)
    save(tab, "tutorial-train", 1100, 940)
    train(tab, 1)
    tab.state_goal(0.9)
    tab.save_preset("thorough")
    tab.says("has been saved")
    save(tab, "tutorial-goal", 1100, 1090)

    upload(tab, folder, 4000)
    describe_job(tab)
    train(tab, 2)
    tab.page.get_by_role("button", name="thorough").click()
    tab.button("Promote version 2").click()
    save(tab, "tutorial-promote", 1100, 700)
    tab.agree("Promote", to="Promote version 2?")
    tab.says("is now live")
    tab.page.reload()
    expect(tab.card("Predictions").get_by_role("table")).to_be_visible()
    save(tab, "page", 1440, 960)


def main():
    expect.set_options(timeout=PATIENCE_MS)
    with TemporaryDirectory() as folder, Up(Path(folder, "home")) as up, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        follow_tutorial(Tab(browser.new_context(device_scale_factor=1.5), up.url), Path(folder))


if __name__ == "__main__":
    main()
