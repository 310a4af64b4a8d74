"""Training on two cores, with and without another program on one of them. It needs an idle Linux machine.

Each figure is the median time from a job's first step to its last, under `yoto train`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from benchmarks.reporting import print_table
from tests.support.bundles import DEMAND, shop_columns, write_csv

JOBS = {
    "table": {"dataset": "shop.csv", "task": DEMAND, "steps": 2000},
    "pictures": {
        "dataset": "noise.npz",
        "task": {"kind": "vae", "width": 16},
        "steps": 150,
        "batch_size": 64,
    },
}
SPINNING = {"GOMP_SPINCOUNT": "300000"}  # OpenMP's own default
#: For each case: the cores, whether one of them is busy, and the variables.
CASES = {
    "one free core": (1, False, {"OMP_NUM_THREADS": "1"}),
    "two cores, one busy": (2, True, {}),
    "the same, with spinning threads": (2, True, SPINNING),
    "two free cores": (2, False, {}),
    "two free cores, with spinning threads": (2, False, SPINNING),
}


def on_cores(count: int) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))]


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([*on_cores(1), sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def training_seconds(job_file: Path, cores: int, is_busy: bool, variables: dict[str, str]) -> float:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("YOTO_", "OMP_"))}
    command = [
        *on_cores(cores),
        sys.executable,
        "-m",
        "yoto_cli",
        "train",
        job_file,
        "--home",
        job_file.parent,
    ]
    with (
        busy_core() if is_busy else nullcontext(),
        subprocess.Popen(
            command, env=inherited | variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        times = [time.monotonic() for line in process.stderr if line.startswith(("training for", "step "))]
    if process.returncode:
        sys.exit(f"`yoto train` ended with status {process.returncode}")
    return times[-1] - times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_csv(folder / "shop.csv", shop_columns(20_000))
        pixels = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8)
        np.savez(folder / "noise.npz", image=pixels)
        for model, job in JOBS.items():
            (folder / f"{model}.yaml").write_text(yaml.safe_dump({"model": model} | job))

        def seconds(model: str, case: str) -> float:
            return median(training_seconds(folder / f"{model}.yaml", *CASES[case]) for _ in range(repeats))

        rows = ([case, *(seconds(model, case) for model in JOBS)] for case in CASES)
        print_table(["", *(f"{model}, s" for model in JOBS)], rows)


if __name__ == "__main__":
    main()
