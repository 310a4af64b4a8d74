"""Fronts as a table and as a plot."""

import math
from collections.abc import Mapping
from pathlib import Path

from yoto_cli.output.files import replacing
from yoto_cli.output.plots import Coordinate, Marker, Series, scatter_page
from yoto_cli.output.terminal import plain, remark, say, show_table
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.fronts import INTERVAL, Front, Measurement, Point


def show_front(front: Front, title: str) -> None:
    volume = "" if front.hypervolume is None else f", hypervolume {front.hypervolume:.3f}"
    say(f"{title}: {front.rows:,} held-out rows{volume}")
    ranged, metrics = _ranged(front), _metrics(front)
    show_table(
        [
            {f"λ {term}": point.weights[term] for term in ranged}
            | {f"loss {term}": loss for term, loss in point.losses.items()}
            | {name: with_margin(point.metrics[name]) for name in metrics if name in point.metrics}
            | {"dominated": "yes" if point.dominated else None}
            for point in front.points
        ],
        leading=len(ranged) or 1,
    )
    if front.supplied:
        remark("These figures came with the pushed model, and were not measured here.")
    if front.method:
        remark(front.method)
    if front.shifted:
        remark(f"These rows are unlike the training rows in {', '.join(front.shifted)}.")
    if front.single_point and ranged:
        say("This front is practically one point: no loss or metric moves by more than its noise.")


def with_margin(measured: Measurement) -> str:
    """A value, and half the width of its interval."""
    low, high = measured.interval
    if not 1e-9 < (margin := (high - low) / 2) < 1e9:
        return plain(measured.value)
    decimals = max(1 - math.floor(math.log10(margin * 3)), 0)
    return f"{measured.value:.{decimals}f} ±{margin:.{decimals}f}"


def plot_fronts(fronts: Mapping[str, Front], path: Path, x: str | None, y: str | None) -> None:
    """Write a page that works offline. By default it sets a ranged term's loss against another term's."""
    first = next(iter(fronts.values()))
    terms = list(dict.fromkeys([*_ranged(first), *first.points[0].losses, *_metrics(first)]))
    x = x or terms[0]
    y = y or next((name for name in terms if name != x), x)
    known = [name for point in first.points for name in (*point.metrics, *point.losses)]
    for flag, name in (("--x", x), ("--y", y)):
        if name not in known:
            raise InvalidInput(f"{flag}: no metric or term is called {quote(name)}; {suggest(name, terms)}")

    series = []
    for label, front in fronts.items():
        points = [point for point in front.points if {x, y} <= {*point.metrics, *point.losses}]
        markers = [_marker(point, x, y) for point in points]
        series.append(Series(label, markers, connected=len(_ranged(front)) == 1))
    if not any(each.markers for each in series):
        raise InvalidInput(f"--x and --y: no point of the front has both {quote(x)} and {quote(y)}")
    title = f"What each λ achieves ({INTERVAL:.0%} intervals on metrics; hollow points are dominated)"
    with replacing(path, ".html") as draft:
        draft.write_text(scatter_page(title, x, y, series), encoding="utf-8")
    remark(f"wrote {path}")


def _marker(point: Point, x: str, y: str) -> Marker:
    at_x, at_y = _coordinate(point, x), _coordinate(point, y)
    weights = ", ".join(f"{term}={weight:g}" for term, weight in point.weights.items())
    tooltip = f"λ: {weights}\n{x}: {at_x.value:g}\n{y}: {at_y.value:g}"
    return Marker(at_x, at_y, tooltip, hollow=point.dominated)


def _coordinate(point: Point, name: str) -> Coordinate:
    """A metric with its interval, or else the loss of that name."""
    if name in point.metrics:
        return Coordinate(point.metrics[name].value, *point.metrics[name].interval)
    loss = point.losses[name]
    return Coordinate(loss, loss, loss)


def _ranged(front: Front) -> list[str]:
    return [
        term for term in front.points[0].weights if len({point.weights[term] for point in front.points}) > 1
    ]


def _metrics(front: Front) -> list[str]:
    return distinct_metrics([name for point in front.points for name in point.metrics])


def distinct_metrics(names: list[str]) -> list[str]:
    """Each metric once: `<column>.recall` is left out where `recall` says the same."""
    known = dict.fromkeys(names)
    return [name for name in known if not any(name.endswith(f".{other}") for other in known)]
