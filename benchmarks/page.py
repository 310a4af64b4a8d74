"""How soon the web page follows a slider, and opens long lists. It needs an idle machine with Chromium."""

import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from benchmarks.reporting import print_table
from tests.support.bundles import CHURN, shop_columns, write_csv
from tests.support.stack import Up, publish
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings

JOBS, MODELS, REPEATS = 10_000, 200, 21

#: Runs `change`, and gives the milliseconds until nothing on the page is pending and a frame has begun.
_TIMED = """async (argument) => {
    const frame = () => new Promise(requestAnimationFrame);
    const start = performance.now();
    await (%s)(argument);
    do await frame(); while (document.querySelector("[aria-busy=true]"));
    return performance.now() - start;
}"""
_MOVE = """(step) => {
    const slider = document.querySelector("[type=range]");
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
}"""
_OPEN = """(address) => new Promise((resolve) => {
    addEventListener("hashchange", resolve, { once: true });
    location.hash = address;
})"""


def fill(up: Up, folder: Path) -> None:
    """Train the model `churn`, copy it under other names, and queue jobs that no worker can take."""
    up.client.upload(write_csv(folder / "shop.csv", shop_columns()))
    job = up.client.wait(up.client.submit({"model": "churn", "dataset": "shop", "task": CHURN}).id)
    settings = StoreSettings(home=up.home, store_url=None)
    bundle = ModelStore(Files.open(settings)).load("churn", 1)
    for number in range(MODELS - 1):
        publish(up.home, f"copy-{number}", bundle)
    jobs = JobStore.open(settings)
    for _ in range(JOBS - 1):
        jobs.submit(job.spec.model_copy(update={"device": "cuda"}))
    jobs.close()


def timings(page: Page) -> dict[str, list[float]]:
    opening = _TIMED % _OPEN
    times: dict[str, list[float]] = {f"opening {JOBS:,} jobs": [], f"opening {MODELS} models": []}
    for _ in range(REPEATS):
        for found, address in zip(times.values(), ["#/jobs", "#/models"], strict=True):
            found.append(page.evaluate(opening, address))
    page.evaluate(opening, "#/models/churn")
    times["a slider's move, with its predictions"] = [
        page.evaluate(_TIMED % _MOVE, step) for step in range(REPEATS)
    ]
    return times


def main() -> None:
    with TemporaryDirectory() as folder, Up(Path(folder, "home")) as up, sync_playwright() as playwright:
        fill(up, Path(folder))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1440, "height": 960})
        page.goto(f"{up.url}/#/datasets")
        page.get_by_role("heading", name="Datasets").wait_for()
        rows = [(what, f"{median(ms):.0f}", f"{max(ms):.0f}") for what, ms in timings(page).items()]
    print_table(["", "median ms", "slowest ms"], rows)


if __name__ == "__main__":
    main()
