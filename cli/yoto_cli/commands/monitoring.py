"""`yoto models log` and `yoto models monitor`."""

from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.fronts import with_margin
from yoto_cli.output.terminal import moment, pairs, say, show_json, show_table
from yoto_cli.parsing.options import Home, Json, Url
from yoto_cli.stack.connection import connect
from yoto_spec.model.monitoring import PresetReport

ModelName = Annotated[str, Argument(metavar="MODEL", help="A model's name.")]


def log(
    name: ModelName,
    id_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The input that holds each row's id; by default `id`.")
    ] = None,
    retention_days: Annotated[int | None, Option(help="How long to keep rows; by default 30.")] = None,
    window: Annotated[
        int | None,
        Option(metavar="ROWS", help="How many recent rows presets are measured on; by default 1000."),
    ] = None,
    off: Annotated[bool, Option("--off", help="Stop logging.")] = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Log a model's predictions, so that outcomes can be joined to them."""
    with connect(url, home) as client:
        if off:
            client.stop_logging(name)
            say(f"{name} logs no more predictions")
        else:
            chosen = client.start_logging(name, id_column, retention_days=retention_days, window=window)
            say(f"{name} logs each row with an input `{chosen.id_column}`, for {chosen.retention_days} days")


def monitor(
    name: ModelName,
    last: Annotated[bool, Option("--last", help="Show the last measurement, and change nothing.")] = False,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Measure a model's goal presets on its newest outcomes, and move those that follow them."""
    with connect(url, home) as client:
        report = client.monitoring(name) if last else client.monitor(name)
    if json:
        show_json(report)
        return
    say(
        f"{name}@{report.version} on {report.rows:,} recent rows, at {moment(report.measured_at)}",
        f"outcomes so far: {pairs(dict(report.outcomes))}",
    )
    if report.presets:
        show_table([_row(preset, found) for preset, found in report.presets.items()])


def _row(preset: str, report: PresetReport) -> dict[str, object]:
    return {
        "preset": preset,
        "status": report.status,
        "weights": pairs(report.weights),
        "measured": ", ".join(f"{name} {with_margin(each)}" for name, each in report.metrics.items()),
        "moved to": pairs(report.moved_to or {}),
        "note": report.note,
    }
