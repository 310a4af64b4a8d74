"""`yoto datasets`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.terminal import moment, remark, say, show_json, show_records, show_table
from yoto_cli.parsing.flags import read_options
from yoto_cli.parsing.options import Home, Json, Read, Url, group
from yoto_cli.stack.connection import connect
from yoto_client.http.client import Client
from yoto_spec.datasets import Column, Dataset, ReadOptions
from yoto_spec.errors import InvalidInput

DatasetName = Annotated[str, Argument(metavar="DATASET", help="A dataset's name or id.")]


def list_datasets(url: Url = None, home: Home = None, json: Json = False) -> None:
    """List every upload."""
    with connect(url, home) as client:
        show_records(list(client.datasets()), _summary, json, "datasets")


app = group("Upload, list, settle and delete datasets.", list_datasets)


@app.command()
def upload(
    path: Annotated[
        Path, Argument(exists=True, help="A table, a picture, or an archive or a folder of pictures.")
    ],
    name: Annotated[str | None, Option(help="By default, made from the file's name.")] = None,
    read: Read = None,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Add a dataset, and show how its columns were read."""
    with connect(url, home) as client:
        _show(client.upload(path, name, read_options(read)), json)


@app.command()
def show(dataset: DatasetName, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Show a dataset's columns."""
    with connect(url, home) as client:
        _show(client.dataset(dataset), json)


@app.command()
def settle(
    dataset: DatasetName, read: Read = None, url: Url = None, home: Home = None, json: Json = False
) -> None:
    """Read a dataset again with other options or types, without sending its file again."""
    if not read:
        raise InvalidInput("--read: say what to change, such as date_order=dmy or types.zip=category")
    with connect(url, home) as client:
        _show(client.settle(dataset, read_options(read)), json)


@app.command()
def delete(
    dataset: DatasetName,
    force: Annotated[bool, Option("--force", help="Even if a job or a version in use needs it.")] = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Delete one upload by its id, or all of a name. It takes a server to know that no job needs them."""
    with connect(url, home, needs_queue=not force) as client:
        client.delete_dataset(dataset, force=force)
    say(f"deleted {dataset}")


def uploader(client: Client, options: ReadOptions) -> Callable[[Path], str]:
    """A function that uploads a file for another command, and returns its id."""

    def add(path: Path) -> str:
        dataset = client.upload(path, options=options)
        remark(f"read {path} as {dataset.name}: {dataset.rows:,} rows, {len(dataset.columns)} columns")
        for note in dataset.notes:
            remark(f"note: {note}")
        return dataset.id

    return add


def _summary(dataset: Dataset) -> dict[str, object]:
    sizes = {"rows": dataset.rows, "columns": len(dataset.columns)}
    return {"name": dataset.name, "id": dataset.id, **sizes, "uploaded": moment(dataset.created_at)}


def _show(dataset: Dataset, json: bool) -> None:
    if json:
        show_json(dataset)
        return
    say(f"{dataset.name} ({dataset.id}): {dataset.rows:,} rows")
    show_table([_column_row(column) for column in dataset.columns])
    say(*(f"note: {note}" for note in dataset.notes))
    if any(column.unsettled for column in dataset.columns):
        say(f"to settle a column: yoto datasets settle {dataset.name} --read OPTION=VALUE")


def _column_row(column: Column) -> dict[str, object]:
    kind = "unsettled" if column.unsettled else column.type
    return {"name": column.name, "type": kind, "missing": column.missing, "distinct": column.distinct}
