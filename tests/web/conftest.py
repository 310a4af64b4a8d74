import re
import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.bundles import shop_columns, write_csv
from tests.support.stack import Up, publish
from tests.web.tabs import PATIENCE_MS, TOKEN, Tab
from yoto_client import Client
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.settings import StoreSettings

_CHURN = {"column": "churn", "positive": "yes"}
_ERRORS = {"missed": {"kind": "false_negative", **_CHURN}, "alarm": {"kind": "false_positive", **_CHURN}}
_OBJECTIVES = {
    "errors": _ERRORS,
    "demand": {"under": {"kind": "under", "column": "demand"}, "over": {"kind": "over", "column": "demand"}},
    "three": _ERRORS
    | {"fair": {"kind": "parity_gap", "group": "segment", **_CHURN}, "smooth": {"kind": "l2"}},
}


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="package")
def up(browser, tmp_path_factory):
    """A server that needs a token, with the dataset `shop`."""
    folder = tmp_path_factory.mktemp("page")
    with Up(folder / "home", YOTO_MANAGE_TOKENS=TOKEN) as up:
        up.client.close()
        up.client = Client(up.url, token=TOKEN)
        up.client.upload(write_csv(folder / "shop.csv", shop_columns()))
        yield up


@pytest.fixture(scope="package")
def trained(up):
    """Gives the bundle of a small model of `shop`: `errors`, `demand` or `three`. Each is trained once."""

    @cache
    def bundle(kind):
        task = {"kind": "supervised", "objectives": _OBJECTIVES[kind], "inputs": ["price", "stock", "region"]}
        job = {"model": kind, "dataset": "shop", "task": task | {"hidden": [16]}, "steps": 150}
        up.client.wait(up.client.submit(job | {"split": {"folds": 1}}).id)
        return ModelStore(Files.open(StoreSettings(home=up.home, store_url=None))).load(kind, 1)

    return bundle


@pytest.fixture
def model(up, trained, request):
    """Gives the name of a new model, which has a version for each kind that is listed."""
    name = re.sub(r"\W", "-", request.node.name.removeprefix("test_"))[:60]
    return lambda *kinds: publish(up.home, name, *map(trained, kinds))


@pytest.fixture(scope="package")
def context(browser):
    """The tests share one cache, so that the page's files are read once. They have signed in."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.add_init_script(f"if (location.host) sessionStorage.setItem('yoto-token', '{TOKEN}')")
        yield context


@pytest.fixture
def new_tab(context, up):
    tabs = []
    with ExitStack() as closing:

        def new():
            tabs.append(Tab(context, up.url))
            closing.callback(tabs[-1].page.close)
            return tabs[-1]

        yield new
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
