"""Datasets. Every one is a table; a set of pictures is a table with an `image` column."""

from datetime import datetime
from typing import Literal
from unicodedata import normalize

from pydantic import Field

from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.schema import Record, Spec, Stored

ColumnType = Literal["number", "category", "date", "text", "image"]
Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]
Label = bool | int | float | str

#: A column with at most this many distinct values lists them in its profile.
MOST_COUNTED = 100


def label_key(value: Label) -> str:
    """What makes two labels, or two column names, the same: `" Male."` is `"male"`, and `7.0` is `"7"`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value)
    text = (text if text.isascii() else normalize("NFKC", text)).strip().casefold()
    if "." in text:
        whole, _, fraction = text.rstrip(".").partition(".")
        if not fraction.strip("0") and whole.removeprefix("-").isdecimal():
            return whole
        return text.rstrip(".") or text
    return text


def claim_name(name: str, taken: set[str]) -> str:
    """The name, with as many `_` after it as keep its `label_key` out of `taken`, which then gets it."""
    while label_key(name) in taken:
        name += "_"
    taken.add(label_key(name))
    return name


class ReadOptions(Spec):
    """What settles a file that can be read in more than one way."""

    types: dict[str, ColumnType] = {}
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = Field(default=None, ge=1)
    #: Column names for a file that has no header.
    columns: list[str] | None = None
    #: More words for a blank among numbers or dates, such as `-` or `unknown`.
    missing: list[str] = []
    #: Words such as `NA` or `null` that are real values wherever a category has them.
    not_missing: list[str] = []


class Column(Record):
    name: str
    type: ColumnType
    missing: int = 0
    #: Exact for all but very many values, and then an estimate.
    distinct: int = 0
    #: Rows per value, for a number or category column with few values.
    counts: dict[str, int] | None = None
    #: Text or a counter that is unique per row, which says nothing about a new row.
    identifier: bool = False
    #: How the file spelt numbers and dates, so that a request's text is read the same way.
    decimal: Decimal = "."
    date_order: DateOrder | None = None
    #: The median height and width of the pictures, and their channels (1 if all are grey, else 3).
    image_shape: tuple[int, int, int] | None = None


class Profile(Record):
    """What reading a file found."""

    rows: int
    columns: list[Column]
    #: What was passed over, such as a title line or a stray file.
    notes: list[str] = []

    def column(self, name: str, field: str) -> Column:
        """The column that a job names in `field`, in any letter case."""
        exact = [column for column in self.columns if column.name == name]
        for column in exact or self.columns:
            if label_key(column.name) == label_key(name):
                return column
        known = (column.name for column in self.columns)
        raise InvalidInput(f"{field}: the dataset has no column {quote(name)}; {suggest(name, known)}")


class Dataset(Profile, Stored):
    """An uploaded dataset. Its `id` is a hash of its content, so it never changes."""

    id: str
    name: str
    created_at: datetime
