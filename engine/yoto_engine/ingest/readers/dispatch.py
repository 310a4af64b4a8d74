"""Choosing the reader for a file by its content, since names are often wrong."""

import errno
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from yoto_engine.formats import images
from yoto_engine.ingest.chunks import Chunk, ReadContext
from yoto_engine.ingest.readers.archives import (
    Member,
    copy_out,
    decompress,
    head,
    is_tar,
    open_file,
    open_members,
    parts_of,
    suffix_of,
)
from yoto_engine.ingest.readers.csv import read_delimited
from yoto_engine.ingest.readers.excel import read_workbook
from yoto_engine.ingest.readers.image_folders import join_pictures, read_pictures
from yoto_engine.ingest.readers.jsonl import read_json_lines
from yoto_engine.ingest.readers.npz import read_arrays
from yoto_engine.ingest.readers.parquet import read_parquet
from yoto_spec.errors import InvalidInput, quote

TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".ndjson"}
_DAMAGE = (
    EOFError,
    NotImplementedError,
    UnicodeError,
    lzma.LZMAError,
    pa.ArrowException,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
)


def read_source(path: Path, filename: str, context: ReadContext) -> Generator[Chunk, None, None]:
    """The chunks of a file or folder. Damage that a library reports is raised as `InvalidInput`."""
    if not path.exists():
        raise InvalidInput(f"there is no file or folder {quote(str(path), 200)}; check the path")
    try:
        if path.is_dir():
            yield from _read_collection(path, context)
        elif suffix_of(parts_of(filename)) in images.SUFFIXES:
            picture = Member(parts_of(filename)[-1:], path.stat().st_size, open_file, path)
            yield from read_pictures([picture], context)
        else:
            yield from _read_file(path, context, nested=False)
    except _DAMAGE as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # the machine's trouble, not the file's
        raise InvalidInput(
            f"the file is damaged or cut short ({quote(str(error), 100)}); save it again"
        ) from error


def _read_file(path: Path, context: ReadContext, nested: bool) -> Iterator[Chunk]:
    path = decompress(path, context)
    start = head(path)
    if start.startswith((b"PK\3\4", b"PK\5\6")) or is_tar(start):
        return _read_collection(path, context, nested)
    if start.startswith(b"PAR1") and b"\0" in start:
        return read_parquet(path, context)
    if start.startswith(
        (b"\xd0\xcf\x11\xe0", b"%PDF-", b"\x93NUMPY", b"7z\xbc", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")
    ):
        raise InvalidInput(
            "this format cannot be read; save it as CSV, xlsx, Parquet, JSON Lines, zip, tar or .npz"
        )
    if re.search(rb'(?m)^[\s\xef\xbb\xbf\xfe\xff]*(\[\s*)?\{\s*"[^"]*"\s*:', start.replace(b"\0", b"")):
        return read_json_lines(path, context)
    return read_delimited(path, context)


def _read_collection(path: Path, context: ReadContext, nested: bool = False) -> Iterator[Chunk]:
    with open_members(path, context) as members:
        files = [m for m in members if m.regular and not any(map(_is_hidden, m.parts))]
        if not path.is_dir() and any(m.parts == ("xl", "workbook.xml") for m in files):
            yield from read_workbook(path, context)
        elif nested:
            raise InvalidInput("the archive holds another archive; unpack that one")
        elif files and all(m.suffix == ".npy" for m in files):
            yield from read_arrays(files, context)
        else:
            yield from _read_files(files, members, context)


def _read_files(files: list[Member], members: list[Member], context: ReadContext) -> Iterator[Chunk]:
    pictures = [m for m in files if m.suffix in images.SUFFIXES]
    others = (m for m in files if m.suffix not in images.SUFFIXES)
    tables = [m for m in others if TABLE_SUFFIXES & {suffix.lower() for suffix in m.name.suffixes[-2:]}]
    if not pictures and len(tables) != 1:
        raise InvalidInput(f"found no pictures and {len(tables)} tables; give pictures, one table, or both")
    joins = {}
    for table in tables if pictures else ():
        if joined := _join(pictures, table, context):
            joins[table.parts] = joined
    if len(joins) > 1:
        raise InvalidInput(
            f"several tables name the pictures: {quote(list(map('/'.join, joins)), 200)}; keep one"
        )
    if joins:
        chunks = next(iter(joins.values()))
    else:
        chunks = read_pictures(pictures, context) if pictures else _read_table(tables[0], context)
    used = {m.parts for m in pictures or tables} | set(joins)
    if stray := [m.name for m in members if m.parts not in used]:
        context.notes.append(f"skipped {len(stray)} other file(s), such as {quote(str(stray[0]))}")
    yield from chunks


def _join(pictures: list[Member], table: Member, context: ReadContext) -> Iterator[Chunk] | None:
    chunks = list(_read_table(table, context))
    if not chunks:
        return None
    columns = {
        name: pa.concat_arrays([chunk.columns.get(name, pa.repeat("", len(chunk.rows))) for chunk in chunks])
        for name in chunks[-1].columns
    }
    return join_pictures(pictures, Chunk(np.concatenate([chunk.rows for chunk in chunks]), columns), context)


def _read_table(table: Member, context: ReadContext) -> Iterator[Chunk]:
    try:
        with table.open() as content:
            path = copy_out(content, context)
        yield from _read_file(path, context, nested=True)
    except InvalidInput as error:
        raise type(error)(f"{quote(str(table.name))}: {error}") from None


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith((".", "~$")) and name != "..")
