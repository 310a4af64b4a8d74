import json

import pytest
import torch
import yaml
from safetensors.torch import save_file

from tests.support.bundles import DEMAND, demand_bundle, shop_columns, write_csv
from tests.support.stack import publish, shared_stack
from tests.support.waiting import wait_for
from yoto_spec.errors import Conflict, InvalidInput, NotFound
from yoto_spec.model.manifest import Bundle

WAITING = {"model": "idle", "dataset": "shop", "task": DEMAND, "device": "cuda", "steps": 10**8}


@pytest.fixture
def up():
    return shared_stack()


def publish_on_shop(up, model, **changes):
    """The demand model, as if a job on this stack had trained it."""
    manifest = demand_bundle().manifest
    spec = manifest.spec.model_copy(
        update={"model": model, "dataset": up.client.dataset("shop").id} | changes
    )
    publish(up.home, model, Bundle(manifest.model_copy(update={"spec": spec}), demand_bundle().files))


def test_next_months_model_starts_from_this_months_and_is_audited(run, up, tmp_path):
    publish_on_shop(up, "monthly")
    old, new = shop_columns(), shop_columns(300, seed=7)
    write_csv(tmp_path / "grown.csv", {name: [*old[name], *new[name]] for name in old})
    job = {"model": "monthly", "dataset": "grown.csv", "task": DEMAND, "init_from": "monthly", "steps": 60}
    # The default range ends at levels that only two of these rows lie beyond, where an audit's gap is noise.
    job["weights"] = {"under": {"low": 0.1, "high": 10}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    submitted = run("submit", "job.yaml", "--url", up.url)
    assert "parameters from monthly@1" in submitted.stderr
    assert "no row measures a network that had learnt from it in monthly@1" in submitted.stderr
    assert up.client.model("monthly@2").spec.init_from == "monthly@1"
    assert up.client.evaluate("monthly@2", "grown").front == up.client.front("monthly@2")

    shown = run("models", "audit", "monthly@2", "--points", 2, "--url", up.url).stdout
    (audit,) = up.client.audits("monthly@2")
    assert [point.weights["under"] for point in audit.points] == [0.1, 10]
    assert all(abs(point.gap) < 0.2 and point.conditioned != point.fixed for point in audit.points)
    assert f"worst {audit.worst_gap:+.1%}" in shown
    assert [each.version for each in up.client.versions("monthly")] == [1, 2]

    for point in audit.points:
        # An audit has its figure a moment before the worker records that the job has ended.
        wait_for(lambda point=point: up.client.job(point.job).status != "running")
        job = up.client.job(point.job)
        assert (job.status, job.version, job.audits) == ("succeeded", None, "monthly@2")
        up.client.delete_job(job.id)
    again = run("models", "audit", "monthly@2", "--points", 2, "--json", "--url", up.url).stdout
    assert json.loads(again) == audit.model_dump(mode="json")
    assert run("models", "audits", "monthly@2", "--url", up.url).stdout == shown


def test_the_version_that_a_live_one_started_from_is_missed(up):
    publish_on_shop(up, "forebear")
    publish_on_shop(up, "forebear")
    publish_on_shop(up, "heir", init_from="forebear@2")
    with pytest.raises(Conflict, match="heir@live started from model forebear@2"):
        up.client.delete_model("forebear@2")
    up.client.delete_model("forebear@2", force=True)
    with pytest.raises(Conflict, match="a version that training started from is gone"):
        up.client.evaluate("heir", "shop")


def test_an_audit_that_was_cut_short_goes_on_when_it_is_asked_for_again(up):
    publish_on_shop(up, "audited", device="cuda")
    settings = {"points": 2, "steps": 10**8}
    first, second = (point.job for point in up.client.start_audit("audited", settings).points)
    with pytest.raises(Conflict, match="in use by job-"):
        up.client.delete_model("audited")
    for job in (first, second):
        up.client.cancel(job)
    up.client.delete_job(second)
    (audit,) = up.client.audits("audited")
    assert (audit.finished, audit.mean_gap) == (True, None)

    again = up.client.start_audit("audited", settings)
    assert (again.id, again.finished, again.points[0].job) == (audit.id, False, first)
    for point in again.points:
        up.client.cancel(point.job)
    up.client.delete_model("audited", force=True)


def test_an_audit_needs_the_versions_dataset(up):
    with pytest.raises(InvalidInput, match="dataset: no dataset is called 'data'"):
        up.client.start_audit(publish(up.home, "orphan", demand_bundle()))


def test_a_file_of_parameters_is_uploaded_pinned_and_kept_while_a_job_needs_it(run, up, tmp_path):
    save_file(
        {"layers.1.layer.weight": torch.zeros(128, 256, dtype=torch.bfloat16)}, tmp_path / "a.safetensors"
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(WAITING | {"init_from": "a.safetensors"}))
    job = up.client.job(run("submit", "job.yaml", "--no-wait", "--url", up.url).stdout.strip())
    assert f"{job.spec.init_from}  1        32768" in run("parameters", "--url", up.url).stdout
    assert job.id in run("parameters", "delete", job.spec.init_from, "--url", up.url, status=4).stderr
    up.client.cancel(job.id)
    up.client.delete_job(job.id)
    run("parameters", "delete", job.spec.init_from, "--url", up.url)
    with pytest.raises(NotFound):
        up.client.delete_parameters(job.spec.init_from)

    write_csv(tmp_path / "rows.csv", shop_columns(300))
    local = {"dataset": "rows.csv", "init_from": "a.safetensors", "device": "cpu", "steps": 20}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(WAITING | local))
    notes = run("train", "job.yaml").stderr
    assert "Took 32,768 of" in notes
    assert "Not all the rows that trained ps-" in notes


@pytest.mark.parametrize(
    ("init_from", "problem"),
    [("nets/a.safetensors", "reads no paths"), ("ps-" + "0" * 24, "upload the file"), ("nobody", "no model")],
)
def test_what_a_job_cannot_start_from_is_refused_at_submission(up, init_from, problem):
    with pytest.raises(InvalidInput, match=f"init_from: .*{problem}"):
        up.client.submit(WAITING | {"init_from": init_from})


def test_only_a_whole_safetensors_file_is_taken(up, tmp_path):
    save_file({"weight": torch.ones(100)}, path := tmp_path / "cut.safetensors")
    path.write_bytes(path.read_bytes()[:-8])
    torch.save({"weight": torch.ones(100)}, tmp_path / "pickled.pt")
    for name in ("cut.safetensors", "pickled.pt"):
        with pytest.raises(InvalidInput, match="not a whole safetensors file"):
            up.client.upload_parameters(tmp_path / name)
