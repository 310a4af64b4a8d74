"""The `yoto` command. Only the commands that need the engine or a server import them."""

import sys
from collections.abc import Callable
from typing import NoReturn

import typer
from pydantic import ValidationError

from yoto_cli.commands import (
    assessment,
    audits,
    codec,
    datasets,
    deployment,
    jobs,
    models,
    parameters,
    predict,
    servers,
    train,
)
from yoto_cli.terminal import remark
from yoto_spec import errors
from yoto_spec.schema import explain

_EXIT_CODES: dict[type, int] = {
    errors.InvalidInput: 2,
    errors.NotFound: 3,
    errors.Conflict: 4,
    errors.Unauthenticated: 5,
    errors.Forbidden: 5,
    errors.Overloaded: 6,
    errors.Unavailable: 6,
    errors.YotoError: 1,
}

app = typer.Typer(
    help="Train once, choose the trade-off per request.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
command: Callable[..., None]
for command in (servers.demo, servers.up, train.train, jobs.submit, predict.predict, assessment.export):
    app.command()(command)
for command in (codec.compress, codec.decompress):
    app.command(rich_help_panel="For a codec")(command)
for command in (servers.api, servers.worker, servers.serve, deployment.tokens, deployment.health):
    app.command(rich_help_panel="For deployment")(command)
for command in (
    assessment.front,
    assessment.evaluate,
    assessment.compare,
    assessment.tune,
    audits.audit,
    audits.audits,
):
    models.app.command()(command)
app.add_typer(datasets.app, name="datasets")
app.add_typer(parameters.app, name="parameters")
app.add_typer(jobs.app, name="jobs")
app.add_typer(models.app, name="models")


def main() -> None:
    try:
        app(prog_name="yoto")
    except errors.YotoError as error:
        _fail(error)
    except ValidationError as error:  # all else that users write goes through `parse`
        settings = {each["loc"][0]: each["input"] for each in error.errors() if each["loc"]}
        _fail(errors.InvalidInput(f"{explain(error.errors(), settings)}; check its flag or YOTO_* variable"))
    except OSError as error:
        _fail(errors.YotoError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def _fail(error: errors.YotoError) -> NoReturn:
    remark(f"error: {error}", "red")
    sys.exit(next(_EXIT_CODES[kind] for kind in type(error).__mro__ if kind in _EXIT_CODES))
