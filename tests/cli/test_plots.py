import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_cli.output.plots import Coordinate, Marker, Series, scatter_page


def drawn(points, name="front"):
    markers = [Marker(Coordinate(x, x, x), Coordinate(y, y, y), name, hollow=False) for x, y in points]
    page = scatter_page(name, name, name, [Series(name, markers, connected=True)])
    return page, ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])


def test_a_marker_stands_at_the_ticks_of_its_values():
    _, svg = drawn([(0, 10), (0.4, 50), (0.8, 90)])
    ticks = {text.text: text for text in svg.iter("text")}
    _, middle, _ = svg.iter("circle")
    assert middle.get("cx") == ticks["0.4"].get("x")
    assert float(middle.get("cy")) == pytest.approx(float(ticks["50"].get("y")), abs=5)


@given(st.lists(st.tuples(*[st.floats(-(2.0**100), 2.0**100, width=32)] * 2), min_size=1))
def test_every_marker_is_inside_the_picture(points):
    _, svg = drawn(points)
    _, _, width, height = map(float, svg.get("viewBox").split())
    centres = [(float(each.get("cx")), float(each.get("cy"))) for each in svg.iter("circle")]
    assert len(centres) == len(points)
    assert all(0 < x < width and 0 < y < height for x, y in centres)


def test_names_stay_text():
    page, svg = drawn([(1, 2)], name="<script>&")
    assert "<script>" not in page
    assert svg.find("text").text == "<script>&"
