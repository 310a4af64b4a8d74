"""JSON Lines. Values are spelt out as text, so that every format is typed by the same rules."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from yoto_engine.formats.cells import PADDING
from yoto_engine.ingest.chunks import Chunk, ReadContext, Row, gather
from yoto_engine.ingest.readers.csv import lines
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput

# Whole numbers stay text, so that no id is too long; and NaN, which Python writes, is a blank.
_parse_json = json.JSONDecoder(parse_int=str, parse_constant=str).decode


def read_json_lines(path: Path, context: ReadContext) -> Iterator[Chunk]:
    names: list[str] = []
    places: dict[str, int] = {}

    def place(key: str) -> int:
        if (same := label_key(key)) not in places:
            places[same] = len(names)
            names.append(key.strip() or "column")
            context.limits.check("max_columns", len(names), "the number of columns")
        return places[same]

    def rows(text: Iterator[str]) -> Iterator[Row]:
        keys: list[str] = []
        order: list[int] = []
        for number, line in enumerate(text, 1):
            if not line.strip(PADDING):
                continue
            record = _record(line, number)
            if list(record) != keys:
                keys, order = list(record), [place(key) for key in record]
                if len(set(order)) < len(order):
                    raise InvalidInput(
                        f"row {number} has two keys that differ only by case or padding; rename one"
                    )
            row = [""] * len(names)
            whole = None  # the record again, with whole numbers as numbers
            for at, (key, value) in zip(order, record.items(), strict=True):
                if isinstance(value, dict | list):
                    context.nested.add(names[at])
                    whole = whole or json.loads(line.strip(PADDING))
                    row[at] = json.dumps(whole[key], separators=(",", ":"))
                else:
                    row[at] = context.spell(value)
            yield number, row

    with closing(lines(path, context)) as text:
        yield from gather(rows(text), names)


def _record(line: str, number: int) -> dict[str, object]:
    try:
        record = _parse_json(line.strip(PADDING))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InvalidInput(f"row {number} is not a JSON object; JSON Lines has one whole object on each line")
    return record
