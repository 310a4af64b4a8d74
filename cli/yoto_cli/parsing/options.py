"""The arguments and flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperGroup

Url = Annotated[str | None, Option("--url", metavar="URL", help="The server to talk to (YOTO_URL).")]
Home = Annotated[
    Path | None, Option("--home", metavar="DIR", help="The folder of datasets, jobs and models (YOTO_HOME).")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Read = Annotated[
    list[str] | None,
    Option(
        "--read", metavar="KEY=VALUE", help="How to read a file: decimal=, or types.zip=category. Repeatable."
    ),
]

JobFile = Annotated[Path, Argument(metavar="JOB.yaml", exists=True, dir_okay=False, help="The job.")]
ModelRef = Annotated[str, Argument(metavar="MODEL", help="name, name@3, name@latest or name@<alias>.")]

Weights = Annotated[
    list[str] | None, Option("--weight", "-w", metavar="TERM=NUMBER", help="One term's weight. Repeatable.")
]
Goal = Annotated[
    str | None,
    Option("--goal", metavar="YAML", help="Like '{maximize: accuracy, subject_to: {recall: {min: 0.9}}}'."),
]
Preset = Annotated[str | None, Option("--preset", metavar="NAME", help="Use the λ of a preset.")]
Operation = Annotated[
    str | None, Option("--operation", metavar="NAME", help="By default, the model's first.")
]


def group(summary: str, listing: Callable[..., None]) -> Typer:
    """Commands on one kind of thing. With no command named, `listing` runs, as `list` would."""
    app = Typer(cls=_ListsByDefault, help=summary)
    app.command("list")(listing)
    return app


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] != "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)
