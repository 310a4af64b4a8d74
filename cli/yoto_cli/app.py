"""The list of commands, and how their errors end the process."""

import sys
from importlib import import_module
from typing import NoReturn

from pydantic import ValidationError
from typer import Typer

from yoto_cli.output.terminal import remark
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

#: For each panel of the help, its commands and their modules. A module's `app` is a group under its name.
_PANELS = {
    None: {
        "demo": "servers",
        "up": "servers",
        "train": "train",
        "submit": "jobs",
        "predict": "predict",
        "export": "evaluations",
        "datasets": "datasets",
        "parameters": "parameters",
        "jobs": "jobs",
        "models": "models",
    },
    "For a codec": {"compress": "codec", "decompress": "codec"},
    "For deployment": {
        "api": "servers",
        "worker": "servers",
        "serve": "servers",
        "tokens": "deployment",
        "health": "deployment",
    },
}


def build_app(asked: str | None = None) -> Typer:
    """With only the command that was asked for, if there is one by that name."""
    app = Typer(
        help="Train once, choose the trade-off per request.",
        callback=lambda: None,  # or a lone command would lose its name
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    commands = [(name, module, panel) for panel, each in _PANELS.items() for name, module in each.items()]
    for name, module, panel in [each for each in commands if each[0] == asked] or commands:
        found = vars(import_module(f"yoto_cli.commands.{module}"))
        if name in found:
            app.command(rich_help_panel=panel)(found[name])
        else:
            app.add_typer(found["app"], name=name)
    return app


def run(app: Typer) -> None:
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
