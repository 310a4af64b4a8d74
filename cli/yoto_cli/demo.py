"""`yoto demo`: a whole job on a throwaway stack, with a simulated bakery's sales as its data."""

import csv
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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

Days = dict[str, NDArray[Any]]

_JOB = """\
model: bread
dataset: sales.csv
task:
  kind: supervised
  objectives:
    under: {kind: under, column: loaves}
    over: {kind: over, column: loaves}
weights:
  under: {low: 0.1, high: 10}
  over: 1"""

_KNOWN_DAYS = 1000
_NEW_DAYS = 500
_LOG_LINES = 20


def run_demo() -> None:
    say(
        "How many loaves should a (simulated) bakery bake? Running out and throwing bread away have",
        "different costs. This job trains one model for every ratio between them, from 1:10 to 10:1.",
        "",
        *(f"    {line}" for line in _JOB.splitlines()),
        "",
    )
    remark("starting Redis, the API, a worker and inference")
    spec = parse(JobSpec, load_yaml(_JOB, "the demo's job"))
    with TemporaryDirectory(prefix="yoto-demo-") as folder:
        table = Path(folder, spec.dataset)
        _write_csv(table, _simulate(_KNOWN_DAYS, seed=0))
        with _own_stack(Path(folder)) as stack, Client(stack.url) as client:
            client.upload(table, spec.dataset)
            follow(client, client.submit(spec))
            outcomes = list(_outcomes(stack, spec.model, _simulate(_NEW_DAYS, seed=1)))
    say("", f"The one model, asked over gRPC about {_NEW_DAYS} days that it has never seen:", "")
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


def _simulate(days: int, seed: int) -> Days:
    """Sales that rise at weekends, and fall with rain and with the price."""
    random = np.random.default_rng(seed)
    weekday = random.choice(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], days)
    rain = random.exponential(3, days).round(1)
    price = random.choice([2.5, 3, 3.5, 4], days)
    expected = 200 + 60 * np.isin(weekday, ["Sat", "Sun"]) - 20 * np.log1p(rain) - 20 * price
    loaves = (expected * random.lognormal(0, 0.15, days)).round()
    return {"weekday": weekday, "rain": rain, "price": price, "loaves": loaves}


def _write_csv(path: Path, days: Days) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(days)
        writer.writerows(zip(*days.values(), strict=True))


@contextmanager
def _own_stack(home: Path) -> Iterator[Stack]:
    # The user's settings may name a real Redis or bucket, which the demo must not touch.
    for name in [name for name in os.environ if name.upper().startswith("YOTO_")]:
        del os.environ[name]
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # so small a job needs no GPU, and no driver can stop it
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


def _outcomes(stack: Stack, model: str, days: Days) -> Iterator[dict[str, object]]:
    with InferenceClient(stack.grpc_address) as client:
        for weight in (0.1, 0.3, 1, 3, 10):
            forecast = np.asarray(client.predict(model, days, weights={"under": weight}).outputs["loaves"])
            shortfall = days["loaves"] - forecast
            yield {
                "λ under": weight,
                "mean forecast": f"{forecast.mean():.0f}",
                "mean shortfall": f"{shortfall.clip(min=0).mean():.1f}",
                "mean excess": f"{-shortfall.clip(max=0).mean():.1f}",
                "high enough": f"{(shortfall <= 0).mean():.0%}",
                "ideal": f"{weight / (weight + 1):.0%}",
            }
