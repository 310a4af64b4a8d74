import json
import shutil

import pytest
import trustme

from tests.support.bundles import shop_columns, write_csv
from tests.web.firefox import END, ENTER, firefox
from tests.web.proxy import proxy
from tests.web.tabs import TOKEN

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(not PROGRAM, reason="there is no firefox on PATH")
def test_from_upload_to_preset(up, tmp_path):
    task = {"kind": "supervised", "objectives": {"level": {"kind": "quantile", "column": "demand"}}}
    job = {"model": "fox", "dataset": "fox", "task": task, "steps": 100, "split": {"folds": 1}}
    with proxy(up.url, trustme.CA()) as address, firefox(PROGRAM, tmp_path / "profile") as tab:
        tab.open(f"{address}/#/datasets")
        tab.type("Token", TOKEN + ENTER)
        tab.choose_file("File", write_csv(tmp_path / "fox.csv", shop_columns(500)))
        tab.click("Upload")
        tab.click("Train a model")
        tab.type("As JSON", json.dumps(job))
        tab.shows("Number to predict")
        tab.click("Start training")
        tab.click("Explore version 1")
        tab.type("level", END)
        tab.shows("Predicts the 99.9% quantile of demand")
        tab.shows("Rows of fox")
        tab.type("Exact weight of level", "0.9")
        tab.type("Preset name", "high" + ENTER)
        tab.shows("The preset high has been saved")
    assert [preset.weights for preset in up.client.presets("fox")] == [{"level": 0.9}]
    assert tab.faults == []
