"""`yoto predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.terminal import pairs, progress_bar, remark
from yoto_cli.parsing.flags import read_goal, read_options, read_weight_grid
from yoto_cli.parsing.options import Goal, Home, ModelRef, Operation, Preset, Read, Url
from yoto_cli.predict.outputs import open_output
from yoto_cli.stack.connection import connect
from yoto_spec.errors import InvalidInput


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
    from yoto_service.management.scoring.scorer import Choice, Scorer
    from yoto_spec.config.limits import Limits

    choice, options = Choice(read_weight_grid(weight), read_goal(goal), preset), read_options(read)
    if output is not None and output.exists() and output.samefile(source):
        raise InvalidInput(f"--output is {source}, the file to score; choose another name")
    with connect(url, home) as client:
        scorer = Scorer(client.send_message, client.model(ref), operation, choice)
        with open_output(output, scorer.gives_files) as (file, folder), progress_bar() as bar:
            task = bar.add_task("reading", total=None, detail="")

            def show(done: int, total: int) -> None:
                bar.update(task, description="scoring", total=total, completed=done)

            scored = scorer.score(source, source.name, options, Limits(), file, folder, show)
    for note in scored.notes:
        remark(f"note: {note}")
    for warning in scored.warnings:
        remark(warning, "yellow")
    remark(f"scored {scored.rows:,} rows with {scorer.ref} at {'; '.join(map(pairs, scored.points))}")
