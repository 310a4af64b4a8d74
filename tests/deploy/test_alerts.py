import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"
CASES = Path(__file__).with_name("alert_cases.yml")


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
@pytest.mark.parametrize(
    "arguments", [["check", "config", "--syntax-only", DEPLOY / "prometheus.yml"], ["test", "rules", CASES]]
)
def test_promtool_accepts_the_configuration_and_sees_the_alerts_fire(arguments):
    subprocess.run(["promtool", *arguments], check=True)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    (group,) = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {(case["alertname"], "exp_alerts" in case) for case in cases} == {
        (rule["alert"], fires) for rule in group["rules"] for fires in (True, False)
    }
