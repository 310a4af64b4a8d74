"""Half a year of hourly bike rentals through the real API, with a preset that follows outcomes."""

import pandas as pd
import pytest

from tests.support.stack import Up

pytestmark = pytest.mark.soak

INPUTS = ["dteday", "hr", "holiday", "weekday", "workingday", "weathersit", "temp", "hum", "windspeed"]
JOB = {
    "model": "bikes",
    "dataset": "bikes",
    "task": {
        "kind": "supervised",
        "inputs": INPUTS,
        "objectives": {"level": {"kind": "quantile", "column": "cnt"}},
    },
    "split": {"kind": "time", "column": "dteday"},
}
NINE_IN_TEN = {"minimize": "excess", "subject_to": {"coverage": {"min": 0.9}}, "confidence": 0.5}
TWO_WEEKS = 14 * 24


def test_a_preset_that_follows_outcomes_keeps_its_coverage(shared_data, tmp_path):
    rows = pd.read_csv(shared_data / "series/bikes.csv.xz")
    rows = rows.assign(dteday=pd.to_datetime(rows["dteday"], format="%m/%d/%y"), id=rows.index)
    is_past = rows["dteday"] < "2012-07-01"
    rows[is_past][[*INPUTS, "cnt"]].to_csv(tmp_path / "bikes.csv", index=False)
    days = []
    with Up(tmp_path / "home") as up:
        client = up.client
        client.upload(tmp_path / "bikes.csv")
        client.wait(client.submit(JOB).id)
        client.start_logging("bikes", window=TWO_WEEKS)
        client.set_preset("bikes", "fixed", goal=NINE_IN_TEN)
        client.set_preset("bikes", "following", goal=NINE_IN_TEN, follow=True)
        for _, day in rows[~is_past].groupby("dteday"):
            fixed = client.predict("bikes", day[INPUTS], preset="fixed").outputs["cnt"]
            following = client.predict("bikes", day[["id", *INPUTS]], preset="following").outputs["cnt"]
            days.append(day.assign(fixed=day["cnt"] <= fixed, following=day["cnt"] <= following))
            client.post_outcomes("bikes", day[["id", "cnt"]])
            client.monitor("bikes")
    covered = pd.concat(days).set_index("dteday")[["fixed", "following"]]
    by_month = covered.resample("MS").mean()
    print(by_month.round(3), covered.mean().round(3), sep="\n")
    assert 0.88 <= covered["following"].mean() <= 0.94
    assert by_month["following"].min() >= 0.85
