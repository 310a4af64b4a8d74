"""The commands about what a version achieves, and `yoto export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.commands.datasets import uploader
from yoto_cli.output.files import replacing, unused
from yoto_cli.output.fronts import distinct_metrics, plot_fronts, show_front, with_margin
from yoto_cli.output.terminal import pairs, say, show_json
from yoto_cli.parsing.documents import find_upload
from yoto_cli.parsing.flags import read_goal, read_options, read_weights
from yoto_cli.parsing.options import Goal, Home, Json, ModelRef, Operation, Preset, Read, Url, Weights
from yoto_cli.stack.connection import connect
from yoto_client.http.client import Client
from yoto_spec.model.fronts import Front

Plot = Annotated[Path | None, Option(metavar="FILE.html", help="Where to write a plot.")]
Axis = Annotated[str | None, Option(metavar="NAME", help="The metric or term on this axis of the plot.")]
Unchecked = Annotated[bool, Option("--force", help="The training data is gone, and no row here was in it.")]
_DATASET = "A file, or the name of an uploaded dataset."


def front(
    ref: ModelRef,
    evaluation: Annotated[str | None, Option(help="Show a kept evaluation instead.")] = None,
    plot: Plot = None,
    x: Axis = None,
    y: Axis = None,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Show what each λ achieves on held-out rows, and plot it, by default to MODEL-VERSION-front.html."""
    with connect(url, home) as client:
        info = client.model(ref)
        found = client.front(pinned := f"{info.model}@{info.version}", evaluation)
    default = None if json else Path(f"{info.model}-{info.version}-front.html")
    if json:
        show_json(found)
    _show({pinned: found}, plot or default, x, y, json)


def evaluate(
    ref: ModelRef,
    dataset: Annotated[str, Argument(help=_DATASET)],
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also for each value of this column.")] = None,
    name: Annotated[str | None, Option(help="What goals call it; by default, the dataset's name.")] = None,
    plot: Plot = None,
    x: Axis = None,
    y: Axis = None,
    read: Read = None,
    force: Unchecked = False,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Measure the front again on other rows, and keep it for goals to rest on."""
    with connect(url, home) as client:
        rows = client.dataset(dataset := _uploaded(client, dataset, read)).rows
        result = client.evaluate(ref, dataset, by=by, name=name, force=force)
    groups = {f"{by} = {value}": each for value, each in result.groups.items()}
    _show({f"{result.model}@{result.version} on {result.name}": result.front} | groups, plot, x, y, json)
    if json:
        show_json(result)
    else:
        if known := rows - result.front.rows:
            say(f"{known:,} rows that trained or validated the model were left out.")
        if small := result.front.unmeasured:
            say(f"These values of {by} have too few rows for a front of their own: {', '.join(small[:20])}.")
        say(f"A goal with `evaluation: {result.name}` rests on this.")


def compare(
    ref: ModelRef,
    other: Annotated[str, Argument(help="The version to set beside it.")],
    dataset: Annotated[
        str | None, Option(help=f"{_DATASET} By default, the one that they were tested on.")
    ] = None,
    plot: Plot = None,
    x: Axis = None,
    y: Axis = None,
    read: Read = None,
    force: Unchecked = False,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Show the fronts of two versions on the same rows."""
    with connect(url, home) as client:
        result = client.compare(ref, other, dataset and _uploaded(client, dataset, read), force=force)
    if json:
        show_json(result)
    _show({f"{each.model}@{each.version}": each.front for each in result.versions}, plot, x, y, json)


def tune(
    ref: ModelRef,
    loss: Annotated[str | None, Option(metavar="TERM", help="By default, the model's first term.")] = None,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Find the λ at which one term's validation loss is lowest."""
    with connect(url, home) as client:
        best, terms = client.tune(ref, loss), client.model(ref).terms
    if json:
        return show_json(best)
    say(f"weights: {pairs(best.weights)}", f"validation losses: {pairs(best.losses)}")
    if any(each.scale and best.weights[term] in (each.low, each.high) for term, each in terms.items()):
        say("That is an end of the range. Where the terms trade off, choose λ with a goal instead.")
    return say(
        *(f"{name}: {with_margin(best.metrics[name])}" for name in distinct_metrics(list(best.metrics)))
    )


def export(
    ref: ModelRef,
    output: Annotated[Path | None, Option("--output", "-o", help="By default, MODEL-VERSION.onnx.")] = None,
    weight: Weights = None,
    goal: Goal = None,
    preset: Preset = None,
    operation: Operation = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Write a version as ONNX: an ordinary network if a λ is chosen, or else one that takes λ as an input."""
    with connect(url, home) as client:
        info = client.model(ref)
        path = output or unused(Path(f"{info.model}-{info.version}.onnx"))
        with replacing(path) as draft:
            pinned, weights = f"{info.model}@{info.version}", read_weights(weight)
            data = client.export(
                pinned, weights=weights, goal=read_goal(goal), preset=preset, operation=operation
            )
            draft.write_bytes(data)
    say(f"wrote {path} ({len(data):,} bytes)")


def _uploaded(client: Client, dataset: str, read: list[str] | None) -> str:
    return find_upload(dataset, "dataset", Path(), uploader(client, read_options(read)))


def _show(fronts: dict[str, Front], plot: Path | None, x: str | None, y: str | None, json: bool) -> None:
    if not json:
        for title, each in fronts.items():
            show_front(each, title)
    if plot:
        plot_fronts(fronts, plot, x, y)
