"""The CSV file or the folder of `yoto predict`. It gets nothing until all rows have been scored."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from yoto_cli.output.files import replacing
from yoto_cli.output.terminal import plain
from yoto_spec.errors import InvalidInput


@contextmanager
def open_output(path: Path | None, gives_files: bool) -> Iterator[tuple[IO[str], Path | None]]:
    """The CSV file and, if the model gives files, the folder for them, which holds `predictions.csv` too."""
    if not gives_files:
        with _csv_file(path) as file:
            yield file, None
        return
    if path is None or path.exists():
        raise InvalidInput("--output: this model gives files; name a new folder for them")
    with replacing(path) as folder:
        folder.mkdir()
        with _csv_file(folder / "predictions.csv") as file:
            yield file, folder


@contextmanager
def _csv_file(path: Path | None) -> Iterator[IO[str]]:
    """A file, or standard output if there is no path."""
    if path is not None:
        with replacing(path, ".csv") as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    with TemporaryFile("w+", encoding="utf-8", newline="") as held:
        yield held
        held.seek(0)
        if sys.stdout.isatty():
            sys.stdout.writelines(plain(line.removesuffix("\n")) + "\n" for line in held)
        else:
            shutil.copyfileobj(held, sys.stdout)
