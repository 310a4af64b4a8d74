"""The file store: keys and bytes, in a folder or a bucket. A file appears whole or not at all."""

import hashlib
import os
import re
import shutil
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from threading import RLock
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from yoto_spec.errors import InvalidInput, Unavailable, Unreadable, quote
from yoto_store.settings import StoreSettings

_MARKER = "yoto-store"
#: A dataset's record or an entry of a model's log. The first release wrote no marker, so these stand for it.
_RECORD = re.compile(r"(datasets/[^/]+|models/[^/]+/log)/[^/]+\.json")
_RESERVE_BYTES = 2**20

#: How long S3 may take to answer. The time includes sending the request, so large uploads get longer.
REPLY_TIMEOUT = timedelta(seconds=30)
_UPLOAD_TIMEOUT = timedelta(minutes=10)
_LARGE_UPLOAD_BYTES = 2**18


class FileInfo(NamedTuple):
    key: str
    written: datetime
    #: Changes whenever the file is replaced with other content.
    etag: str


class Files(ABC):
    """Files by key. Any failure of the storage itself is raised as `Unavailable`."""

    _initialised = False
    _has_seen_marker = False

    @staticmethod
    def open(settings: StoreSettings) -> "Files":
        """The store that the settings name. Opening it reads and writes nothing."""
        url = settings.store_url or str(settings.home / "store")
        with _as_unavailable():
            match urlsplit(url).scheme:
                case "":
                    return LocalFiles(Path(url).expanduser().resolve())
                case "file":
                    return LocalFiles(Path(unquote(urlsplit(url).path)))
                case "s3":
                    return S3Files(url)
                case scheme:
                    raise InvalidInput(f"YOTO_STORE_URL starts with {quote(scheme)}; use s3:// or a folder")

    def initialise(self) -> None:
        """Mark the store as in use, and refuse one that would let two writers create the same file.

        Writers call this at start. Once it has succeeded, further calls do nothing.
        """
        if self._initialised:
            return
        self.check_mounted()
        note = b"This is a file store of yoto-serve.\n"
        self._try_create(_MARKER, note)
        if self._try_create(_MARKER, note):
            raise InvalidInput(
                "the file store ignores `If-None-Match: *`, so changes to a model would overwrite each "
                "other; upgrade it, or set YOTO_STORE_URL to one that has conditional writes"
            )
        self._initialised = self._has_seen_marker = True

    def is_initialised(self) -> bool:
        """Whether a writer has used this store. False for an empty or unmounted volume."""
        return self._has_marker() or self._has_records()

    def check_mounted(self) -> None:
        """Raise `Unavailable` if the store has vanished since this process saw it.

        Otherwise a write would start a second store in the bare mount point.
        """
        if not self._has_marker() and self._has_seen_marker and not self._has_records():
            raise vanished()

    def put(self, key: str, data: bytes | Path) -> None:
        self.check_mounted()
        with _as_unavailable():
            self._write(key, data, overwrite=True)

    def create(self, key: str, data: bytes) -> bool:
        """Write a file unless it exists. Of all who try at once, on any host, one gets True."""
        self.check_mounted()
        # A request that was retried after its reply got lost finds its own file.
        return self._try_create(key, data) or self.get(key) == data

    def keys(self, prefix: str) -> dict[str, datetime]:
        """Every file under a folder, in order, with the time when it was written."""
        found = {file.key: file.written for file in sorted(self.walk(prefix))}
        if not found or not self._has_seen_marker:
            self.check_mounted()
        return found

    def delete_folder(self, prefix: str) -> None:
        self.delete(*self.keys(prefix))

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """A file's content, or None if there is no such file."""

    @abstractmethod
    def local(self, key: str) -> AbstractContextManager[Path]:
        """The file on this machine's disk, for this process and as long as the block lasts."""

    @abstractmethod
    def walk(self, prefix: str) -> Iterator[FileInfo]:
        """Every file under a folder, in any order. It is lazy: in a bucket, 1,000 files take one request."""

    @abstractmethod
    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly under one, in order."""

    @abstractmethod
    def delete(self, *keys: str) -> None:
        """Delete those of these files that exist."""

    @abstractmethod
    def delete_unfinished(self, older_than: float) -> None:
        """Remove what killed writers left half written, at least `older_than` seconds ago."""

    @abstractmethod
    def reserve_released(self) -> AbstractContextManager[None]:
        """Free some reserved space for a block, so that a deletion can be recorded on a full disk."""

    @abstractmethod
    def _write(self, key: str, data: bytes | Path, overwrite: bool) -> None: ...

    def _has_marker(self) -> bool:
        found = self.get(_MARKER) is not None
        if found:
            self._has_seen_marker = True
        return found

    def _has_records(self) -> bool:
        files = chain(self.walk("datasets"), self.walk("models"))
        return any(_RECORD.fullmatch(file.key) for file in files)

    def _try_create(self, key: str, data: bytes) -> bool:
        with _as_unavailable(), suppress(AlreadyExistsError, FileExistsError):
            self._write(key, data, overwrite=False)
            return True
        return False


class S3Files(Files):
    """Files in a bucket."""

    def __init__(self, url: str) -> None:
        self._store = _s3_client(url, REPLY_TIMEOUT)
        self._large_uploads = _s3_client(url, _UPLOAD_TIMEOUT)

    def get(self, key: str) -> bytes | None:
        with _as_unavailable(), suppress(FileNotFoundError):
            return bytes(obstore.get(self._store, key).bytes())
        return None

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        # The copy has no name, so it goes with this process however that ends.
        with ExitStack() as stack:
            with _as_unavailable():
                copy = stack.enter_context(TemporaryFile())
                try:
                    copy.writelines(obstore.get(self._store, key).stream())
                except FileNotFoundError:
                    raise _missing(key) from None
                copy.seek(0)
            yield Path(f"/dev/fd/{copy.fileno()}")

    def walk(self, prefix: str) -> Iterator[FileInfo]:
        with _as_unavailable():
            for chunk in obstore.list(self._store, prefix, chunk_size=1000):
                for file in chunk:
                    written = file["last_modified"]
                    yield FileInfo(file["path"], written, file["e_tag"] or written.isoformat())

    def folders(self, prefix: str) -> list[str]:
        with _as_unavailable():
            found = obstore.list_with_delimiter(self._store, prefix)["common_prefixes"]
        return sorted(folder.rpartition("/")[2] for folder in found)

    def delete(self, *keys: str) -> None:
        for key in keys:
            with _as_unavailable(), suppress(FileNotFoundError):
                obstore.delete(self._store, key)

    def delete_unfinished(self, older_than: float) -> None:
        """In a bucket, a lifecycle rule does this."""

    def reserve_released(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _write(self, key: str, data: bytes | Path, overwrite: bool) -> None:
        size = data.stat().st_size if isinstance(data, Path) else len(data)
        store = self._large_uploads if size > _LARGE_UPLOAD_BYTES else self._store
        obstore.put(store, key, data, mode="overwrite" if overwrite else "create")


class LocalFiles(Files):
    """Files in a folder, synced to disk before a write returns. The first write makes the folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._unfinished = root / "unfinished"
        self._reserve = root / "reserve"
        self._reserve_lock = RLock()
        self._reserve_is_released = False

    def initialise(self) -> None:
        """Also close the folder to other users, and set the reserve aside."""
        if self._initialised:
            return
        with _as_unavailable(), suppress(FileNotFoundError, PermissionError):
            # A folder that is open to its group alone was shared on purpose.
            if self._root.stat().st_mode & stat.S_IRWXO:
                self._root.chmod(0o700)
        super().initialise()
        with self._reserve_lock:
            self._fill_reserve()

    def get(self, key: str) -> bytes | None:
        with _as_unavailable(), suppress(FileNotFoundError):
            return self._path(key).read_bytes()
        return None

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        if not (path := self._path(key)).is_file():
            raise _missing(key)
        yield path

    def walk(self, prefix: str) -> Iterator[FileInfo]:
        prefix = prefix.rstrip("/")
        with _as_unavailable():
            for entry in self._entries(prefix):
                key = f"{prefix}/{entry.name}" if prefix else entry.name
                if entry.is_dir():
                    yield from self.walk(key)
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    written = datetime.fromtimestamp(status.st_mtime, UTC)
                    yield FileInfo(key, written, f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}")

    def folders(self, prefix: str) -> list[str]:
        with _as_unavailable():
            return sorted(entry.name for entry in self._entries(prefix.rstrip("/")) if entry.is_dir())

    def delete(self, *keys: str) -> None:
        for key in keys:
            with _as_unavailable():
                self._path(key).unlink(missing_ok=True)

    def delete_folder(self, prefix: str) -> None:
        shutil.rmtree(self._path(prefix), ignore_errors=True)

    def delete_unfinished(self, older_than: float) -> None:
        for draft in self._unfinished.glob("*"):
            with _as_unavailable(), suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - older_than:
                    draft.unlink()

    @contextmanager
    def reserve_released(self) -> Iterator[None]:
        self.check_mounted()
        with self._reserve_lock:
            self.delete(self._reserve.name)
            self._reserve_is_released = True
            try:
                yield
            finally:
                self._reserve_is_released = False
                self._fill_reserve()

    def _fill_reserve(self) -> None:
        """Take as much of the reserve as the disk has room for. Zeros could be compressed away."""
        if not self._reserve_is_released:
            with suppress(OSError), self._reserve.open("ab") as file:
                file.write(os.urandom(max(_RESERVE_BYTES - file.tell(), 0)))

    def _write(self, key: str, data: bytes | Path, overwrite: bool) -> None:
        draft, target = self._unfinished / uuid4().hex, self._path(key)
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._unfinished.mkdir(exist_ok=True)
        try:
            if isinstance(data, Path):
                shutil.copyfile(data, draft)
            else:
                draft.write_bytes(data)
            _sync(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            if overwrite:
                draft.replace(target)
            else:
                os.link(draft, target)
            for folder in Path(key).parents:
                _sync(self._root / folder)
        finally:
            draft.unlink(missing_ok=True)

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._path(prefix) if prefix else self._root) as entries:
                return list(entries)
        except FileNotFoundError:
            return []

    def _path(self, key: str) -> Path:
        if {"", ".", ".."} & set(key.split("/")):
            raise InvalidInput(f"{quote(key)} is not a name within the file store; use plain names")
        return self._root / key


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _s3_client(url: str, reply_timeout: timedelta) -> S3Store:
    return S3Store.from_url(
        url,
        # A large download may take long in all. Plain HTTP is used only if AWS_ENDPOINT_URL asks for it.
        client_options={"timeout": "6h", "read_timeout": reply_timeout, "allow_http": True},
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise Unavailable(
            f"the file store failed ({_cause(error)}); check its disk, or YOTO_STORE_URL and its credentials"
        ) from error


def _cause(error: Exception) -> str:
    """Why a request failed, without its path or timing, so that a lasting fault is logged only once."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error).partition("\n\nDebug source:")[0]
    if code := re.search(r"<Code>(\w+)</Code>", text):
        message = re.search(r"<Message>(.*?)\.?</Message>", text)
        return f"{code[1]}: {message[1]}" if message else code[1]
    return text.partition("\n")[0].rpartition(" - ")[2].strip(": ")


def vanished() -> Unavailable:
    return Unavailable("the file store is empty all of a sudden; check that its volume is mounted")


def _missing(key: str) -> Unreadable:
    return Unreadable(f"{key} is missing from the file store; restore it from a backup")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
