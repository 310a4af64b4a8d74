import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.bundles import DEMAND, shop_columns, write_csv
from tests.support.stack import YOTO, environment, shared_stack, yoto
from yoto_cli.stack import connection


@pytest.fixture
def job_file(tmp_path):
    def write(**fields):
        (folder := tmp_path / "project").mkdir(exist_ok=True)
        write_csv(folder / "rows.csv", shop_columns(300))
        (folder / "job.yaml").write_text(yaml.safe_dump({"dataset": "rows.csv", "task": DEMAND} | fields))
        return folder / "job.yaml"

    return write


def test_train_stops_at_a_checkpoint_goes_on_and_publishes(run, job_file, tmp_path):
    job = job_file(model="local", steps=600, split={"test": "later.csv"})
    write_csv(tmp_path / "later.csv", shop_columns(77, seed=1))
    command = [*YOTO, "train", job, "--home", "home"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(), stderr=subprocess.PIPE, text=True
    ) as first:
        assert any(line.startswith("step ") for line in first.stderr)
        first.send_signal(signal.SIGINT)
        assert first.stderr.read().endswith("stopped at a checkpoint; the same command goes on from there\n")
    assert first.returncode == 130

    second = run("train", job)
    assert ", from step " in second.stderr
    assert second.stdout == "local@1 is live\n"
    assert json.loads(run("models", "front", "local", "--json").stdout)["rows"] == 77
    assert "under=10" in run("models", "tune", "local", "--loss", "under").stdout
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_train_keeps_compiled_kernels_in_a_private_folder(run, job_file, monkeypatch, tmp_path):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR")
    run("train", job_file(model="m", steps=5))
    folder = tmp_path / "home" / "kernels"
    assert (os.environ["TORCHINDUCTOR_CACHE_DIR"], folder.stat().st_mode & 0o777) == (str(folder), 0o700)


def test_a_model_that_fails_its_trial_is_not_published(run, job_file, monkeypatch):
    monkeypatch.setenv("YOTO_MAX_TRIAL_BYTES", "1")
    assert "cannot be served" in run("train", job_file(model="m", steps=5), status=1).stderr
    run("models", "front", "m", status=3)


def test_a_missing_file_is_named(run, job_file):
    job = job_file(model="m", dataset="data/gone.csv")
    assert "dataset: there is no file 'data/gone.csv'" in run("train", job, status=2).stderr


def test_submit_uploads_follows_and_says_why_a_job_failed(run, job_file):
    home = shared_stack().home
    job = job_file(model="diverging", steps=200, optimizer={"kind": "sgd", "lr": 1e30})
    result = run("submit", job, "--home", home, status=1)
    assert "300 rows" in result.stderr
    (listed,) = json.loads(run("jobs", "--model", "diverging", "--json", "--home", home).stdout)
    assert "diverged" in listed["error"]
    assert listed["error"] in result.stderr
    assert listed["error"] in run("jobs", "show", listed["id"], "--url", shared_stack().url).stdout


def test_submit_takes_a_priority_and_show_gives_the_place_in_the_queue(run, job_file):
    home = shared_stack().home
    job = job_file(model="urgent", device="cuda", priority=1)
    assert "priority: " in run("submit", job, "--priority", 9999, "--home", home, status=2).stderr
    job_id = run("submit", job, "--no-wait", "--priority", 7, "--home", home).stdout.strip()
    shown = run("jobs", "show", job_id, "--home", home).stdout
    run("jobs", "cancel", job_id, "--home", home)
    assert "priority: 7\n" in shown
    assert "position: 1\n" in shown or "status: running" in shown  # as it is if this machine has a GPU


def test_serving_and_its_health_check_import_nothing_for_jobs():
    program = (
        "import sys, yoto_cli.app, yoto_service.serve; "
        "[yoto_cli.app.build_app(name) for name in ('serve', 'health')]; "
        "print(*{'redis', 'rq', 'pyarrow', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def test_with_nothing_named_the_default_address_is_used(run, monkeypatch, tmp_path):
    monkeypatch.delenv("YOTO_HOME")
    monkeypatch.setattr(connection, "served_at", lambda _: None)  # whatever runs on the user's own home
    monkeypatch.setattr(connection, "DEFAULT_URL", shared_stack().url)
    assert "cpu" in run("jobs", "workers").stdout


def test_up_refuses_a_home_or_a_port_that_is_in_use(run, tmp_path):
    up = shared_stack()
    assert "already running" in run("up", "--home", up.home, status=4).stderr
    taken = urlsplit(up.url).port
    assert "--http-port" in run("up", "--http-port", taken, "--grpc-port", 0, status=6).stderr


def test_the_demo_shows_a_trade_off_and_leaves_nothing(tmp_path):
    result = yoto("demo", TMPDIR=str(tmp_path), YOTO_HOME=str(tmp_path / "home"), YOTO_REDIS_URL="unusable")
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines() if line.rstrip().endswith("%")]
    covered = [int(row[-2].rstrip("%")) for row in rows]
    assert covered == sorted(covered)
    assert covered[0] < 25 < 75 < covered[-1]
    assert not [*tmp_path.glob("yoto-*"), *tmp_path.glob("home")]
