"""`yoto predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.parsing.flags import read_goal, read_options, read_weight_grid
from yoto_cli.parsing.options import Goal, Home, ModelRef, Operation, Preset, Read, Url
from yoto_cli.stack.connection import connect


def predict(
    ref: ModelRef,
    source: Annotated[Path, Argument(metavar="FILE", exists=True, help="A table, or pictures.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file, or a new folder if the model gives files.")
    ] = None,
    weight: Annotated[
        list[str] | None,
        Option("--weight", "-w", metavar="TERM=NUMBER,…", help="One term's weight, or several. Repeatable."),
    ] = None,
    goal: Goal = None,
    preset: Preset = None,
    operation: Operation = None,
    read: Read = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Score a whole file at one λ or several. Its columns are copied, and the outputs follow them."""
    from yoto_cli.predict.scoring import Choice, Scorer

    choice = Choice(read_weight_grid(weight), read_goal(goal), preset)
    with connect(url, home) as client:
        Scorer(client, client.model(ref), operation).score(source, read_options(read), choice, output)
