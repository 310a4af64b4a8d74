"""Datasets. Every one is a table; a set of pictures is a table with an `image` column."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import ClassVar, Literal, Self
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
#: From this many values on, an input whose values are mostly new to the model is probably a mistake.
LARGE_REQUEST = 20

#: Sixteen hex digits for the content, then eight that tell uploads of equal content apart.
DATASET_ID = re.compile(r"ds-[0-9a-f]{24}")
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uid|key|code|zip|zipcode|postcode|sku)$)|[a-z](Id|ID|Code)$")


def content_of(dataset_id: str) -> str:
    """The part of an id that is the same for all uploads of one table."""
    return dataset_id[:19]


def label_key(value: Label) -> str:
    """The key that labels and column names are compared by: `" Male."` is `"male"`, and `7.0` is `"7"`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value)
    text = (text if text.isascii() else normalize("NFKC", text)).strip().casefold()
    if "." in text:
        whole, _, fraction = text.rstrip(".").partition(".")
        if not fraction.strip("0") and whole.removeprefix("-").replace(":", "").isdecimal():
            return whole
        return text.rstrip(".") or text
    return text


def is_id_name(name: str) -> bool:
    """Whether a column's name says that it holds ids or codes, as `customer_id` and `zip` do."""
    return bool(_ID_NAME.search(name))


def claim_name(name: str, taken: set[str]) -> str:
    """Make a name unique by appending `_`, and add its `label_key` to `taken`."""
    while label_key(name) in taken:
        name += "_"
    taken.add(label_key(name))
    return name


class ReadOptions(Spec):
    """How to read a file that can be read in more than one way."""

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
    #: For a column, the units or signs to take off its numbers, such as `kg` or `>`.
    strip: dict[str, list[str]] = {}

    def updated(self, changes: "ReadOptions") -> Self:
        """These options with those that `changes` sets. `types` and `strip` change column by column."""
        fields = {name: getattr(changes, name) for name in changes.model_fields_set}
        changed = set(map(label_key, (*changes.types, *changes.strip)))
        for option in ("types", "strip"):
            kept = {
                name: each for name, each in getattr(self, option).items() if label_key(name) not in changed
            }
            fields[option] = kept | getattr(changes, option)
        return self.model_copy(update=fields)


class Choice(Record):
    """One way to settle a column."""

    #: In plain words, such as "the day comes first".
    meaning: str
    #: The read options to change, such as `{"date_order": "dmy"}`.
    options: dict[str, str | dict[str, str | list[str]]]

    def __str__(self) -> str:
        [(option, value)] = self.options.items()
        if isinstance(value, str):
            return f"`{option}={value}` if {self.meaning}"
        [(column, setting)] = value.items()
        written = setting if isinstance(setting, str) else ",".join(setting)
        return f"`{option}.{column}={written}` if {self.meaning}"


class Unsettled(Record):
    """Why a column cannot be read without guessing. It is kept as written, with the type `text`."""

    reason: str
    choices: list[Choice]

    def __str__(self) -> str:
        return f"{self.reason}; set {', or '.join(map(str, self.choices))}"


class OddCells(Record):
    """The words in a column of numbers or dates, which were read as blanks."""

    count: int
    #: The first few, by the row number that a spreadsheet shows.
    first: dict[int, str]

    def __str__(self) -> str:
        shown = ", ".join(f"{quote(text)} in row {row}" for row, text in self.first.items())
        others = self.count - len(self.first)
        return f"{shown} and {others:,} more" if others else shown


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
    # These are left out when empty, so that a clean table has the same content hash in every release.
    unsettled: Unsettled | None = Field(default=None, exclude_if=lambda value: value is None)
    odd_cells: OddCells | None = Field(default=None, exclude_if=lambda value: value is None)


class Profile(Record):
    """The number of rows and the columns of a table."""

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
    """One reading of an uploaded file. The table behind an `id` never changes."""

    FORMAT: ClassVar[int] = 2

    id: str
    name: str
    created_at: datetime
    #: The options that it was read with. Format 1 did not record them.
    options: ReadOptions = Field(default_factory=ReadOptions)
    #: Whether the uploaded file is kept, so that any option can still be changed.
    has_file: bool = False


def check_readable(used: Iterable[Column], targets: Iterable[Column] = (), field: str = "dataset") -> None:
    """Refuse unsettled columns, and targets with odd cells, naming all of them at once."""
    targets = list(targets)
    problems = {
        column.name: f"column {quote(column.name)} is unsettled ({column.unsettled})"
        for column in (*used, *targets)
        if column.unsettled
    }
    for column in targets:
        if column.odd_cells:
            problems[column.name] = (
                f"column {quote(column.name)} has cells that are not {column.type}s ({column.odd_cells}; "
                "correct them, list them in `missing` to leave those rows out, or make the column a category)"
            )
    if problems:
        raise InvalidInput(
            f"{field}: {'; '.join(problems.values())}. Change how the dataset is read with "
            "`yoto datasets settle` or on the page, or leave an input out with `ignore`"
        )


def unseen_notes(rows: int, blanks: Mapping[str, int], unseen: Mapping[str, int]) -> list[str]:
    """A warning for each input of a large request whose values are mostly new to the model."""
    notes = []
    for name, count in unseen.items():
        filled = rows - blanks.get(name, 0)
        if filled >= LARGE_REQUEST and 2 * count > filled:
            share = "all" if count == filled else f"{count:,} of the"
            notes.append(
                f"{share} {filled:,} values of {quote(name)} are new to the model; "
                "check that it is the right column, and spelt as in training"
            )
    return notes
