"""Writing results such that a file is whole or absent, and that a spreadsheet runs nothing from it."""

import csv
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from yoto_cli.terminal import plain
from yoto_spec.errors import InvalidInput

Write = Callable[[Iterable[Sequence[object]]], None]


@contextmanager
def replacing(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Where to write a file or a folder, which takes the place of `path` if the block ends well."""
    if suffix and path.suffix.lower() != suffix:
        raise InvalidInput(
            f"{path} would be a {suffix} file under another kind of name; end it with {suffix}"
        )
    if not path.parent.is_dir():
        raise InvalidInput(f"there is no folder {path.parent} to write {path.name} in; make it first")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} exists and is not an ordinary file; choose another name")
    target = path.resolve()
    with TemporaryDirectory(prefix=".yoto-", dir=target.parent) as folder:
        yield (draft := Path(folder, target.name))
        draft.replace(target)


@contextmanager
def csv_rows(path: Path | None) -> Iterator[Write]:
    """Rows for a CSV file or, once they are all there, for standard output."""
    with ExitStack() as stack:
        if path is None:
            file = stack.enter_context(TemporaryFile("w+", encoding="utf-8", newline=""))
        else:
            file = stack.enter_context(
                stack.enter_context(replacing(path, ".csv")).open("w", encoding="utf-8", newline="")
            )
        yield csv.writer(file, lineterminator="\n").writerows
        if path is None:
            file.seek(0)
            if sys.stdout.isatty():
                sys.stdout.writelines(plain(line.removesuffix("\n")) + "\n" for line in file)
            else:
                shutil.copyfileobj(file, sys.stdout)


def inert(values: Iterable[object]) -> list[object]:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return [f"'{each}" if isinstance(each, str) and _is_formula(each) else each for each in values]


def _is_formula(text: str) -> bool:
    if not text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return False
    return not text[1:].replace(".", "", 1).isdecimal() or text[0] not in "+-"
