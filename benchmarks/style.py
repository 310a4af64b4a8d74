"""Style transfer: each term's loss on held-out photos as its weight rises, and grids of outputs.

On a GPU the job has the task's defaults.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from sklearn.datasets import load_sample_images

from benchmarks.reporting import arguments, print_table
from tests.support.bundles import read, train
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.export.bundle import restore
from yoto_engine.formats.images import Pixels
from yoto_engine.inference.predictor import Predictor
from yoto_engine.nn.devices import choose_device
from yoto_spec.model.manifest import Bundle

PAINTINGS = {"starry": "starry_night_google.jpg", "scream": "the_scream.jpg"}
FULL = {"task": {"kind": "style", "styles": {name: name for name in PAINTINGS}}}
SMALL = {"task": FULL["task"] | {"width": 16}, "validate_every": 800}
SHARES = (0, 0.25, 0.5, 0.75, 1)
MEASURED_PHOTOS = 50
#: The grid's columns. Each starts from the lowest weight for both styles and for smoothness.
BLENDS = [
    {},
    {"starry": 2},
    {"starry": 30},
    {"scream": 2},
    {"scream": 30},
    {"starry": 30, "scream": 30},
    {"scream": 2, "smoothness": 3},
]
CAPTION = 18


def paintings(images: Path) -> dict[str, Table]:
    return {f"task.styles.{name}": read(images / "styles" / file) for name, file in PAINTINGS.items()}


def print_losses(bundle: Bundle, photos: Table) -> None:
    """One weight crosses its range while the others stay in the middle of theirs."""
    task, space = restore(bundle).to(choose_device("auto")), bundle.manifest.space
    examples, rows = task.examples(Rows.all(photos)[:MEASURED_PHOTOS]), []
    for term, span in space.ranges.items():
        grid = [space.middle | {term: span.at(share)} for share in SHARES]
        points = measure_front(task, examples, np.arange(MEASURED_PHOTOS), grid).points
        rows.append([term, f"{span.low:g} to {span.high:g}", *(f"{p.losses[term]:.3f}" for p in points)])
    print_table(["term", "weight", *(f"{share:.0%}" for share in SHARES)], rows)


def draw_grid(bundle: Bundle, photos: Pixels, path: Path) -> None:
    predictor, ranges = Predictor(bundle), bundle.manifest.space.ranges
    lowest = {term: span.low for term, span in ranges.items() if term != "content"}
    columns = {"photo": photos}
    for blend in BLENDS:
        label = ", ".join(f"{term} {weight}" for term, weight in blend.items()) or "lowest weights"
        columns[label] = np.asarray(predictor.predict({"image": photos}, lowest | blend)["image"])
    grid = Image.fromarray(np.hstack([np.vstack(list(column)) for column in columns.values()]))
    grid = ImageOps.expand(grid, (0, CAPTION, 0, 0), "white")
    for index, label in enumerate(columns):
        ImageDraw.Draw(grid).text((index * photos.shape[2] + 4, 1), label, "black", font_size=13)
    grid.save(path, quality=85)
    print(f"\n{path}")


def report(bundle: Bundle, images: Path, side: int) -> None:
    held_out, folder = read(images / "photos" / "val"), Path(tempfile.mkdtemp(prefix="yoto-style-"))
    print_losses(bundle, held_out)
    draw_grid(bundle, held_out.images("image", range(4), (side, side, 3)), folder / "held-out.jpg")
    samples = [ImageOps.fit(Image.fromarray(photo), (side, side)) for photo in load_sample_images().images]
    draw_grid(bundle, np.stack(samples), folder / "samples.jpg")


if __name__ == "__main__":
    images, full = arguments(__doc__).data / "images", torch.cuda.is_available()
    model = train(read(images / "photos/train"), held_out=paintings(images), **(FULL if full else SMALL))
    report(model, images, side=512 if full else 192)
