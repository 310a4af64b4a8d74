"""The example's U-Net on noisy Fashion-MNIST: one conditioned model against a fixed one at five weights.

It needs the example: pip install ./examples/restoration
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.quality import Sweep, print_gaps
from benchmarks.reporting import print_table
from tests.support.bundles import job, read
from tests.support.fashion import fashion_arrays
from yoto_engine.dataset.table import Table
from yoto_spec.model.audits import gap

NOISE = 0.2


def noisy_pairs(rows: int) -> Table:
    clean = fashion_arrays(rows)["images"]
    noisy = (clean / 255 + np.random.default_rng(0).normal(0, NOISE, clean.shape)).clip(0, 1)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "pairs.npz", noisy=noisy, clean=clean)
        return read(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of each fixed model")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.005, 0.015, 0.04])
    asked = parser.parse_args()

    sweep = Sweep(noisy_pairs(20_000))
    task = {"kind": "restoration", "input": "noisy", "target": "clean", "width": asked.width}
    conditioned = {}
    for name, steps in (("twice the steps", 2 * asked.steps), ("equal steps", asked.steps)):
        jobs = [job(task, steps=steps, optimizer={"kind": "adam", "lr": lr}) for lr in asked.rates]
        (conditioned[name],) = sweep.best([jobs])
    model = conditioned["twice the steps"]
    fixed = sweep.fixed(model, 5, asked.steps, asked.rates)
    print_gaps(conditioned, fixed)

    rows = []
    for theirs in (each.manifest.front.points[0] for each in fixed):
        ours = next(point for point in model.manifest.front.points if point.weights == theirs.weights)
        losses = gap(model.manifest, theirs)
        pairs = [(ours.metrics[name].value, theirs.metrics[name].value) for name in ("psnr", "ssim")]
        pairs += [(ours.losses["roughness"], theirs.losses["roughness"]), (losses.conditioned, losses.fixed)]
        weights = [theirs.weights[term] for term in ("structure", "roughness")]
        rows.append([*weights, *(f"{one:.4g} ({other:.4g})" for one, other in pairs)])
    print_table(["structure", "roughness", "PSNR (fixed)", "SSIM", "roughness loss", "weighted loss"], rows)


if __name__ == "__main__":
    main()
