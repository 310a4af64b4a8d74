"""The demo, on scikit-learn's copy of the diabetes data of Efron, Hastie, Johnstone and Tibshirani."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from yoto_cli.output.terminal import remark, say, show_table
from yoto_cli.output.watching import follow
from yoto_cli.parsing.documents import load_yaml
from yoto_cli.stack.local import Stack, running
from yoto_client import Client, InferenceClient
from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import YotoError
from yoto_spec.job.spec import JobSpec
from yoto_spec.schema import parse

Patients = dict[str, NDArray[np.float64]]

_JOB = """\
model: diabetes
dataset: diabetes.csv
task:
  kind: supervised
  objectives:
    under: {kind: under, column: progression}
    over: {kind: over, column: progression}
weights:
  under: {low: 0.1, high: 10}
  over: 1"""

_NEW_PATIENTS = 100
_LOG_LINES = 20


def run_demo() -> None:
    say(
        "How far will a patient's diabetes progress in a year? Forecasting too little and too much have",
        "different costs. This job trains one model for every ratio between them, from 1:10 to 10:1.",
        "",
        *(f"    {line}" for line in _JOB.splitlines()),
        "",
    )
    remark("starting Redis, the API, a worker and inference")
    spec = parse(JobSpec, load_yaml(_JOB, "the demo's job"))
    with TemporaryDirectory(prefix="yoto-demo-") as folder:
        new_patients = _write_known_patients(table := Path(folder, spec.dataset))
        with _own_stack(Path(folder)) as stack, Client(stack.url) as client:
            client.upload(table, spec.dataset)
            follow(client, client.submit(spec))
            outcomes = list(_outcomes(stack, spec.model, new_patients))
    say("", f"The one model, asked over gRPC about {_NEW_PATIENTS} patients that it has never seen:", "")
    show_table(outcomes)
    yoto = "yoto" if shutil.which("yoto") else os.path.relpath(Path(sys.executable).with_name("yoto"))
    say(
        "",
        "To go on, write a job like the one above for a table of your own, and run:",
        "",
        f"    {yoto} up",
        f"    {yoto} submit job.yaml    # in another terminal",
        f"    {yoto} models front MODEL",
        f"    {yoto} predict MODEL new.csv --weight under=0.5,1,5",
    )


def _write_known_patients(path: Path) -> Patients:
    """Write all but some patients to a file, and give those."""
    from sklearn.datasets import load_diabetes

    study = load_diabetes(scaled=False)
    names = [*study.feature_names, "progression"]
    rows = np.random.default_rng(0).permutation(np.column_stack([study.data, study.target]))
    np.savetxt(path, rows[_NEW_PATIENTS:], fmt="%g", delimiter=",", header=",".join(names), comments="")
    return dict(zip(names, rows[:_NEW_PATIENTS].T, strict=True))


@contextmanager
def _own_stack(home: Path) -> Iterator[Stack]:
    # The user's settings may name a real Redis or bucket, which the demo must not touch.
    for name in [name for name in os.environ if name.upper().startswith("YOTO_")]:
        del os.environ[name]
    log = home / "log"
    try:
        with (
            log.open("wb") as file,
            running(ServiceSettings(home=home, http_port=0, grpc_port=0), file) as stack,
        ):
            yield stack
    except YotoError:
        for line in log.read_text(errors="replace").splitlines()[-_LOG_LINES:]:
            remark(line)
        raise


def _outcomes(stack: Stack, model: str, patients: Patients) -> Iterator[dict[str, object]]:
    with InferenceClient(stack.grpc_address) as client:
        for weight in (0.1, 0.3, 1, 3, 10):
            forecast = np.asarray(
                client.predict(model, patients, weights={"under": weight}).outputs["progression"]
            )
            shortfall = patients["progression"] - forecast
            yield {
                "λ under": weight,
                "mean forecast": f"{forecast.mean():.0f}",
                "mean shortfall": f"{shortfall.clip(min=0).mean():.1f}",
                "mean excess": f"{-shortfall.clip(max=0).mean():.1f}",
                "high enough": f"{(shortfall <= 0).mean():.0%}",
                "ideal": f"{weight / (weight + 1):.0%}",
            }
