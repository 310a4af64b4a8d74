"""One codec for every λ beside four fixed ones: trained on photographs, and scored on Kodak in real files.

Each fixed model gets the better of two rates by validation loss. On a GPU the networks have full size.
"""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.quality import Sweep, print_gaps
from benchmarks.reporting import arguments, print_table
from tests.support.bundles import job, read
from yoto_engine.export.bundle import restore
from yoto_engine.formats.images import Pixels, decode
from yoto_engine.inference.predictor import Predictor
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.codec.targets import psnr
from yoto_spec.config.limits import Limits
from yoto_spec.model.manifest import Bundle

FULL = (
    {"task": {"kind": "codec", "width": 192, "depth": 4, "latent": 448, "crop": 256}, "batch_size": 16},
    8000,
    (7e-4, 1.4e-3),
)
SMALL = {"task": {"kind": "codec"}}, 3000, (2e-3, 4e-3)
PUBLISHED = ("bmshj2018-factorized", "mbt2018-mean", "vtm")
PLOT = Path(__file__).parents[1] / "docs/images/codec.png"

#: Mean bits per pixel, and mean PSNR, at each of some settings.
Curve = tuple[Sequence[float], Sequence[float]]


@dataclass
class Scored:
    """A model whose front holds the losses of its real files."""

    bundle: Bundle
    curve: Curve


def measure(pictures: Sequence[Pixels], files: Sequence[bytes], copies: Sequence[bytes]) -> list[float]:
    """The mean of the bits per pixel, of the PSNR and of the squared error."""
    rates = [8 * len(file) / picture[..., 0].size for picture, file in zip(pictures, files, strict=True)]
    qualities = np.array(list(map(psnr, pictures, (decode(copy, None, Limits()) for copy in copies))))
    return [float(np.mean(each)) for each in (rates, qualities, 255**2 * 10 ** (-qualities / 10))]


def compress(predictor: Predictor, picture: Pixels, weights: dict[str, float], **target: list[int]) -> bytes:
    return predictor.predict({"image": picture[None], **target}, weights)["data"][0]


def score(bundle: Bundle, pictures: Sequence[Pixels]) -> Scored:
    predictor, front = Predictor(bundle), bundle.manifest.front
    points, curve = [], []
    for point in front.points:
        files = [compress(predictor, picture, point.weights) for picture in pictures]
        copies = predictor.predict({"data": files}, operation="decompress")["image"]
        rate, quality, error = measure(pictures, files, copies)
        points.append(point.model_copy(update={"losses": {"rate": rate, "distortion": error}}))
        curve.append((rate, quality))
    manifest = bundle.manifest.model_copy(update={"front": front.model_copy(update={"points": points})})
    return Scored(Bundle(manifest, bundle.files), tuple(zip(*curve, strict=True)))


def classical(kind: str, pictures: Sequence[Pixels]) -> Curve:
    def save(picture: Pixels, quality: int) -> bytes:
        Image.fromarray(picture).save(file := io.BytesIO(), kind, quality=quality, optimize=True)
        return file.getvalue()

    sets = (
        [save(picture, quality) for picture in pictures] for quality in (1, 5, 10, 20, 35, 50, 70, 85, 92, 96)
    )
    return tuple(zip(*(measure(pictures, files, files)[:2] for files in sets), strict=True))


def extra_bits(curve: Curve, other: Curve) -> list[str]:
    """Bits beyond those of `other` at equal PSNR, averaged over the PSNR that both reach; and that span."""
    span = np.linspace(max(curve[1][0], other[1][0]), min(curve[1][-1], other[1][-1]), 200)
    own, theirs = (np.interp(span, qualities, np.log(rates)) for rates, qualities in (curve, other))
    return [f"{np.expm1((own - theirs).mean()):+.1%}", f"{span[0]:.1f} to {span[-1]:.1f} dB"]


@torch.no_grad()
def print_estimates(bundle: Bundle, points: Sequence[dict[str, float]], pictures: Sequence[Pixels]) -> None:
    task, predictor, rows = restore(bundle), Predictor(bundle), []
    for point in points:
        weights = Weights.repeat(task.space, point, 1, task.device)
        estimates = [
            float(task.losses({"image": torch.tensor(each)[None]}, weights)["rate"]) * each[..., 0].size / 8
            for each in pictures
        ]
        errors = np.divide([len(compress(predictor, each, point)) for each in pictures], estimates) - 1
        rows.append(
            [point["distortion"], *(f"{each:+.2%}" for each in (errors.mean(), max(errors, key=abs)))]
        )
    print_table(["distortion", "file above the estimate, mean", "worst picture"], rows)


def print_size_requests(bundle: Bundle, pictures: Sequence[Pixels]) -> None:
    predictor, rows = Predictor(bundle), []
    for limit in (25_000, 40_000, 50_000):
        sizes = [len(compress(predictor, each, {}, max_bytes=[limit])) for each in pictures]
        rows.append([limit, *(f"{size / limit - 1:+.2%}" for size in (min(sizes), max(sizes)))])
    print_table(["max_bytes", "smallest file", "largest file"], rows)


def plot(ours: Curve, fixed: Curve, others: dict[str, Curve]) -> None:
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(*ours, "o-", color="black", markersize=3, linewidth=2, label="one model", zorder=3)
    axes.plot(*fixed, "s", color="black", markersize=8, fillstyle="none", label="four fixed models", zorder=3)
    for name, curve in others.items():
        axes.plot(*curve, "--" if "published" in name else "-", linewidth=1.3, label=name)
    axes.set(xlabel="bits per pixel", ylabel="PSNR (dB)", xlim=(0, 2.4), ylim=(26, 43), title="Kodak")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=110)


def main(data: Path) -> None:
    settings, steps, rates = FULL if torch.cuda.is_available() else SMALL
    sweep = Sweep(read(data / "images/photos"))
    kodak = [decode(path.read_bytes(), None, Limits()) for path in sorted(data.glob("images/kodak/*.png"))]
    conditioned = sweep.best([job(**settings, steps=each)] for each in (2 * steps, steps))
    long, short = (score(each, kodak) for each in conditioned)
    fixed = [score(each, kodak) for each in sweep.fixed(long.bundle, 4, steps, rates)]
    print_gaps({"twice the steps": long.bundle, "equal steps": short.bundle}, [each.bundle for each in fixed])
    specs = [each.bundle.manifest.spec for each in fixed]
    print_table(
        ["distortion", "best rate"], ([each.weights["distortion"], each.optimizer.lr] for each in specs)
    )
    print_estimates(long.bundle, [each.weights for each in specs], kodak)
    print_size_requests(long.bundle, kodak)

    published = json.loads((data / "reference/kodak_rd.json").read_text())["curves"]
    others = {name: classical(name, kodak) for name in ("JPEG", "WebP")}
    others |= {
        f"{name}, published": (published[name]["bpp"], published[name]["psnr-rgb"]) for name in PUBLISHED
    }
    print_table(
        ["against", "bits", "over"], ([name, *extra_bits(long.curve, each)] for name, each in others.items())
    )
    plot(long.curve, tuple(np.hstack([each.curve for each in fixed])), others)


if __name__ == "__main__":
    main(arguments(__doc__).data)
