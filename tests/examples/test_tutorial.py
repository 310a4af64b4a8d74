import csv
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.stack import environment, shared_stack

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)


def test_the_tutorials_commands_lead_to_a_promoted_preset(tmp_path):
    stack = shared_stack()
    # Other tests on this stack have a model `churn` and a dataset `customers`.
    (program,), (job,) = blocks("python"), blocks("yaml")
    job = job.replace("model: churn", "model: tutorial").replace("customers", "subscribers")
    script = re.sub(r"(front |preset |predict |promote |models/)churn", r"\1tutorial", "".join(blocks("sh")))
    script = script.replace("customers.csv", "subscribers.csv").replace("http://127.0.0.1:8000", stack.url)
    (tmp_path / "customers.py").write_text(program)
    (tmp_path / "churn.yaml").write_text(job)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=tmp_path,
        env=environment(PATH=path, YOTO_URL=stack.url, no_proxy="127.0.0.1"),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert '"churn":["yes"]' in done.stdout
    with (tmp_path / "scored.csv").open() as scored:
        assert len(list(csv.DictReader(scored))) == 2000
    (preset,) = stack.client.presets("tutorial")
    resolved = stack.client.resolve("tutorial", preset.goal)
    assert (preset.name, resolved.version) == ("thorough", 2)
    assert resolved.metrics["recall"].value >= 0.9
