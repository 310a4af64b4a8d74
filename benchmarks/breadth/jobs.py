"""What a job costs before its first step and after its last, on an idle worker.

Each takes only a few steps. The networks are the defaults, but for style, whose default front takes minutes
on a CPU.
"""

import time
from collections.abc import Iterator
from typing import Any

from benchmarks.breadth import inputs
from benchmarks.breadth.measuring import Cost, Row, Site, peaks, row
from yoto_client import InferenceClient
from yoto_spec.job.progress import Progress

Job = dict[str, Any]


def _costs_of_mistakes(column: str, positive: str) -> dict[str, Any]:
    kinds = {"missed": "false_negative", "wasted": "false_positive"}
    objectives = {
        term: {"kind": kind, "column": column, "positive": positive} for term, kind in kinds.items()
    }
    return {"kind": "supervised", "objectives": objectives}


def table_job(site: Site, rows: int, seed: int = 0) -> Job:
    dataset = site.up.client.upload(inputs.orders(site.folder, rows, *[seed] * bool(seed))).id
    task = _costs_of_mistakes("returned", "yes")
    return {"model": f"returns-{rows}", "dataset": dataset, "task": task, "split": {"kind": "random"}}


def table_jobs(site: Site) -> Iterator[Row]:
    rows, sizes = f"{inputs.ROWS:,} rows", (inputs.ROWS, 10 * inputs.ROWS)
    yield from _rows(site, "table", rows, [table_job(site, size) for size in sizes])
    later = [table_job(site, size, seed=1) | {"init_from": f"returns-{size}"} for size in sizes]
    yield from _rows(site, "table, warm start on new rows", rows, later)


def picture_jobs(site: Site) -> Iterator[Row]:
    client, pictures = site.up.client, f"{inputs.PICTURES:,} pictures"
    spots = [client.upload(inputs.arrays(site.folder, inputs.PICTURES * times)).id for times in (1, 10)]
    classifier = {"model": "classifier", "task": _costs_of_mistakes("label", "1")}
    yield from _rows(site, "classifier", pictures, [classifier | {"dataset": each} for each in spots])
    yield from _rows(site, "vae", pictures, [{"model": "vae", "dataset": spots[0], "task": {"kind": "vae"}}])


def photo_jobs(site: Site) -> Iterator[Row]:
    client = site.up.client
    photos = client.upload(site.data / "images/photos")
    style = client.upload(min((site.data / "images/styles").glob("*.jpg"))).id
    small = {"features": "timm/resnet18.a1_in1k", "image_size": 64, "style_size": 96}
    for name, task in {
        "codec": {"kind": "codec"},
        "small style": {"kind": "style", "styles": {"painting": style}, **small},
    }.items():
        job = {"model": task["kind"], "dataset": photos.id, "task": task, "steps": 3}
        yield from _rows(site, name, f"{photos.rows} photos", [job])


def _rows(site: Site, name: str, size: str, specs: list[Job]) -> Iterator[Row]:
    before, after = zip(*(_run(site, {"steps": 40} | spec) for spec in specs), strict=True)
    yield row(f"{name}: submission to first step", "worker", size, *before)
    yield row(f"{name}: last step to first answer", "worker, gRPC", size, *after)


def _run(site: Site, spec: Job) -> tuple[Cost, Cost]:
    """Both have the memory of the whole job."""
    client, reports = site.up.client, []
    columns = client.sample(spec["dataset"], limit=1).columns
    with peaks() as added, InferenceClient(site.up.grpc) as inference:
        submitted = time.perf_counter()
        job = client.submit(spec)
        for event in client.events(job.id):
            if isinstance(event.data, Progress):
                reports.append((time.perf_counter(), event.data))
        inference.predict(f"{job.model}@{client.wait(job.id).version}", columns)
        answered = time.perf_counter()
    (heard, first), (last, _) = reports[0], reports[-1]
    # A report comes some steps in, and says how long those took.
    first_step = heard - (first.step - 1) / first.steps_per_second
    megabytes = max(added.values()) // 1000
    return Cost(first_step - submitted, megabytes), Cost(answered - last, megabytes)
