"""A scatter plot with error bars, as one HTML file that needs no script and no network."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 800, 520
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 780, 20, 460
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
)  # Okabe and Ito's, which colour-blind readers can tell
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.1em }
.grid { stroke: #e4e4e4 }
.bar { stroke: currentColor; opacity: 0.3 }
polyline { stroke: currentColor; fill: none }
circle { stroke: currentColor; stroke-width: 1.5; fill: currentColor }
.hollow { fill: white }
"""


@dataclass(frozen=True)
class Coordinate:
    """A value and the ends of its error bar."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Marker:
    x: Coordinate
    y: Coordinate
    tooltip: str
    hollow: bool


@dataclass(frozen=True)
class Series:
    name: str
    markers: Sequence[Marker]
    connected: bool


class _Axis:
    """A linear scale from values to pixels, which starts and ends at round numbers."""

    def __init__(self, coordinates: Iterable[Coordinate], start: int, end: int):
        values = [value for each in coordinates for value in (each.low, each.value, each.high)]
        low, high = min(values), max(values)
        if math.isclose(low, high):
            margin = abs(low) / 10 or 1
            low, high = low - margin, high + margin
        least_step = (high - low) / 8
        magnitude = 10 ** math.floor(math.log10(least_step))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= least_step)
        self.ticks: list[float] = [
            n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)
        ]
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self._start + share * (self._end - self._start), 1)


def scatter_page(title: str, x_label: str, y_label: str, series: Sequence[Series]) -> str:
    """The page's HTML. At least one series must have a marker."""
    markers = [marker for each in series for marker in each.markers]
    x = _Axis((marker.x for marker in markers), _LEFT, _RIGHT)
    y = _Axis((marker.y for marker in markers), _BOTTOM, _TOP)
    shapes, legend = _frame(x, y, x_label, y_label), []
    for index, each in enumerate(series):
        colour = _COLOURS[index % len(_COLOURS)]
        shapes += [f'<g color="{colour}">', *_draw(each, x, y), "</g>"]
        legend.append(f'<span style="color: {colour}">●</span> {escape(each.name)}')
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style>",
            f"<h1>{escape(title)}</h1><p>{' '.join(legend)}</p>",
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" text-anchor="middle" font-size="13">',
            *shapes,
            "</svg></html>",
        ]
    )


def _frame(x: _Axis, y: _Axis, x_label: str, y_label: str) -> list[str]:
    shapes = [
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 12}">{escape(x_label)}</text>',
        f'<text transform="translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{escape(y_label)}</text>',
    ]
    for tick in x.ticks:
        shapes.append(_line("grid", x(tick), _TOP, x(tick), _BOTTOM))
        shapes.append(f'<text x="{x(tick)}" y="{_BOTTOM + 20}">{tick:g}</text>')
    for tick in y.ticks:
        shapes.append(_line("grid", _LEFT, y(tick), _RIGHT, y(tick)))
        shapes.append(f'<text x="{_LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>')
    return shapes


def _draw(series: Series, x: _Axis, y: _Axis) -> list[str]:
    bars, circles, centres = [], [], []
    for marker in series.markers:
        cx, cy = x(marker.x.value), y(marker.y.value)
        centres.append(f"{cx},{cy}")
        bars.append(_line("bar", x(marker.x.low), cy, x(marker.x.high), cy))
        bars.append(_line("bar", cx, y(marker.y.low), cx, y(marker.y.high)))
        kind = "hollow" if marker.hollow else "filled"
        tooltip = f"<title>{escape(marker.tooltip)}</title>"
        circles.append(f'<circle class="{kind}" cx="{cx}" cy="{cy}" r="4">{tooltip}</circle>')
    connection = [f'<polyline points="{" ".join(centres)}"/>'] if series.connected else []
    return [*bars, *connection, *circles]


def _line(kind: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line class="{kind}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'
