"""Writing a result such that it is whole or absent."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from yoto_spec.errors import InvalidInput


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
        draft = Path(folder, target.name)
        yield draft
        draft.replace(target)


def unused(default: Path) -> Path:
    """Refuse a default path that exists: only a file that the user named may be replaced."""
    if default.exists():
        raise InvalidInput(f"{default} exists; name it with --output to replace it")
    return default
