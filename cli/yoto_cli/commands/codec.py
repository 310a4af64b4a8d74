"""`yoto compress` and `yoto decompress`."""

from base64 import b64decode
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.files import replacing, unused
from yoto_cli.output.terminal import pairs, say
from yoto_cli.parsing.flags import read_goal, read_weights
from yoto_cli.parsing.options import Goal, Home, ModelRef, Preset, Url, Weights
from yoto_cli.stack.connection import connect
from yoto_spec.api.inference import PredictReply
from yoto_spec.compressed import SUFFIX
from yoto_spec.errors import InvalidInput

Source = Annotated[Path, Argument(metavar="FILE", exists=True, dir_okay=False)]


def compress(
    ref: ModelRef,
    source: Source,
    output: Annotated[Path | None, Option("--output", "-o", help=f"By default, FILE with {SUFFIX}.")] = None,
    max_bytes: Annotated[int | None, Option(min=1, help="The best file that is no larger.")] = None,
    min_psnr: Annotated[float | None, Option(help="The smallest file with this many decibels.")] = None,
    weight: Weights = None,
    goal: Goal = None,
    preset: Preset = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Compress a picture with a codec: at a λ, to a size or to a quality."""
    targets = {"max_bytes": max_bytes, "min_psnr": min_psnr}
    if sum(choice is not None for choice in (*targets.values(), weight or None, goal, preset)) > 1:
        raise InvalidInput("--max-bytes, --min-psnr, --weight, --goal and --preset each choose λ; give one")
    path = output or unused(source.with_suffix(SUFFIX))
    with connect(url, home) as client, replacing(path, SUFFIX) as draft:
        reply = client.predict(
            ref,
            [{"image": source.read_bytes(), **targets}],
            weights=read_weights(weight),
            goal=read_goal(goal),
            preset=preset,
            operation="compress",
        )
        report = _write(reply, "data", draft, path)
    say(report)


def decompress(
    ref: ModelRef,
    source: Source,
    output: Annotated[Path | None, Option("--output", "-o", help="By default, FILE with .png.")] = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Turn a compressed file into a PNG, with whichever version of the model made it."""
    path = output or unused(source.with_suffix(".png"))
    with connect(url, home) as client, replacing(path, ".png") as draft:
        reply = client.predict(ref, {"data": [source.read_bytes()]}, operation="decompress")
        report = _write(reply, "image", draft, path)
    say(report)


def _write(reply: PredictReply, port: str, draft: Path, path: Path) -> str:
    size = draft.write_bytes(b64decode(str(reply.outputs[port][0])))
    return f"wrote {path} ({size:,} bytes) with {reply.model}@{reply.version} at {pairs(reply.weights)}"
