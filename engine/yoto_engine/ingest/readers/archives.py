"""The files inside a folder, zip or tar. A member's name is only ever a key, never a path to write to."""

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from sys import intern
from typing import IO, Any, NamedTuple
from unicodedata import normalize

from yoto_engine.ingest.chunks import CHUNK_BYTES, ReadContext
from yoto_spec.errors import InvalidInput

_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


class Member(NamedTuple):
    """One file in a folder or an archive. There may be a million, so it is kept small."""

    parts: tuple[str, ...]
    size: int
    #: `opener(entry)` opens it.
    opener: Callable[[Any], Any]
    entry: object
    #: False for a link or a device, which is never opened.
    regular: bool = True

    @property
    def name(self) -> PurePosixPath:
        return PurePosixPath(*self.parts)

    @property
    def suffix(self) -> str:
        return suffix_of(self.parts)

    def open(self) -> Any:
        return self.opener(self.entry)


def parts_of(written: str) -> tuple[str, ...]:
    """The folders and the file in a name, as any system would have written it."""
    text = normalize("NFC", written.encode(errors="replace").decode())
    return tuple(intern(part) for part in text.replace("\\", "/").split("/") if part not in ("", "."))


def suffix_of(parts: tuple[str, ...]) -> str:
    stem, dot, ending = (parts[-1] if parts else "").rpartition(".")
    return (dot + ending).lower() if stem else ""


def open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


@contextmanager
def open_members(path: Path, context: ReadContext) -> Iterator[list[Member]]:
    """The files of a folder or an archive, sorted by name, once their total size is known to be allowed."""
    lister = _folder if path.is_dir() else _tar if is_tar(head(path)) else _zip
    with lister(path) as members:
        context.limits.check(
            "max_unpacked_bytes", sum(m.size for m in members), "the unpacked size of the files"
        )
        yield sorted(members, key=lambda member: member.parts)


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_tar(start: bytes) -> bool:
    return start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]


def decompress(path: Path, context: ReadContext) -> Path:
    """The file itself, or its content if it is gzip, bzip2 or xz."""
    start = head(path)
    for magic, opener in _COMPRESSED.items():
        if start.startswith(magic):
            with path.open("rb") as packed, opener(packed) as content:
                return copy_out(content, context, lambda: packed.tell() / path.stat().st_size)
    return path


def copy_out(content: IO[bytes], context: ReadContext, progress: Callable[[], float] = lambda: 1) -> Path:
    """Copy a stream to a temporary file; `progress` tells what share of the packed file has been read."""
    path = context.scratch.new_file()
    with path.open("wb") as target:
        while block := content.read(CHUNK_BYTES):
            size = target.tell() + len(block)
            context.limits.check("max_unpacked_bytes", size, "the unpacked size of the file so far")
            if size > 8 * CHUNK_BYTES:  # a file on course for twice the limit is not unpacked to the end
                expected = int(size / progress())
                if expected > 2 * context.limits.max_unpacked_bytes:
                    context.limits.check(
                        "max_unpacked_bytes", expected, "the likely unpacked size of the file"
                    )
            target.write(block)
    return path


@contextmanager
def _folder(root: Path) -> Iterator[list[Member]]:
    members = []
    for folder, subfolders, files in os.walk(root):
        for path in (Path(folder, name) for name in subfolders + files):
            status = path.lstat()
            if not stat.S_ISDIR(status.st_mode):
                parts = parts_of(path.relative_to(root).as_posix())
                members.append(Member(parts, status.st_size, open_file, path, stat.S_ISREG(status.st_mode)))
    yield members


@contextmanager
def _tar(path: Path) -> Iterator[list[Member]]:
    with tarfile.open(path, "r:") as archive:
        yield [
            Member(parts_of(entry.name), entry.size, archive.extractfile, entry, entry.isreg())
            for entry in archive
            if not entry.isdir()
        ]


@contextmanager
def _zip(path: Path) -> Iterator[list[Member]]:
    with zipfile.ZipFile(path) as archive:
        members, opener = [], archive.open
        for entry in archive.infolist():
            # Deflate is the only method for which Python limits how much one read unpacks.
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InvalidInput(
                    "the zip has a password or unusual compression; zip it again with the defaults"
                )
            name = entry.filename
            if not (entry.flag_bits & 0x800 or name.isascii()):  # a Mac writes UTF-8 without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if not name.endswith("/"):
                regular = not stat.S_ISLNK(entry.external_attr >> 16)
                members.append(Member(parts_of(name), entry.file_size, opener, entry, regular))
        yield members
