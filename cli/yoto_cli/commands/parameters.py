"""`yoto parameters`: uploaded safetensors files for jobs to start from."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.terminal import moment, say, show_records
from yoto_cli.parsing.options import Home, Json, Url, group
from yoto_cli.stack.connection import connect
from yoto_spec.api.management import Parameters


def list_parameters(url: Url = None, home: Home = None, json: Json = False) -> None:
    """List every upload."""
    with connect(url, home) as client:
        show_records(list(client.parameters()), _summary, json, "uploaded parameters")


app = group("Upload, list and delete safetensors files for jobs to start from.", list_parameters)


@app.command()
def upload(
    path: Annotated[Path, Argument(exists=True, dir_okay=False)], url: Url = None, home: Home = None
) -> None:
    """Add a safetensors file, and print the id that a job gives as init_from."""
    with connect(url, home) as client:
        say(client.upload_parameters(path).id)


@app.command()
def delete(
    upload_id: Annotated[str, Argument(metavar="ID")],
    force: Annotated[bool, Option("--force", help="Even if a job may still start from it.")] = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Delete an upload."""
    with connect(url, home) as client:
        client.delete_parameters(upload_id, force=force)
    say(f"deleted {upload_id}")


def _summary(each: Parameters) -> dict[str, object]:
    return each.model_dump(include={"id", "tensors", "parameters"}) | {"uploaded": moment(each.created_at)}
