"""Temporary files that cannot outlive their process."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO


class Scratch(ExitStack):
    """Hands out temporary files, and removes them when its `with` block ends."""

    def new_file(self) -> Path:
        return self.enter_context(path_of(self.enter_context(TemporaryFile())))


@contextmanager
def path_of(file: IO[bytes]) -> Iterator[Path]:
    """A path by which an unnamed temporary file can be opened again.

    On Linux the file stays unnamed, so not even a killed process leaves it behind. Elsewhere it is copied.
    """
    if sys.platform == "linux":
        descriptor = file.fileno()
        file.flush()
        yield Path("/proc/self/fd").resolve() / str(descriptor)
    else:
        with NamedTemporaryFile(prefix="yoto-") as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield Path(copy.name)
