"""The file store: keys and bytes, in a folder or a bucket. A file appears whole or not at all."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from yoto_spec.errors import InvalidInput, Unavailable, Unreadable, quote
from yoto_store.settings import StoreSettings


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise Unavailable(f"the file store failed ({cause}); check its disk or YOTO_STORE_URL") from error


class Files:
    """Files in a bucket. Any failure of the storage itself is `Unavailable`."""

    def __init__(self, store: S3Store | LocalStore) -> None:
        self._store = store

    @staticmethod
    def open(settings: StoreSettings) -> "Files":
        url = settings.store_url or str(settings.home / "store")
        with _reachable():
            match urlsplit(url).scheme:
                case "":
                    return LocalFiles(Path(url).expanduser().resolve())
                case "file":
                    return LocalFiles(Path(unquote(urlsplit(url).path)))
                case "s3":
                    store = S3Store.from_url(
                        url,
                        # A large file may take long in all, but a silent server must not hold anyone up.
                        # Plain HTTP is used only if AWS_ENDPOINT_URL asks for it.
                        client_options={"timeout": "6h", "read_timeout": "30s", "allow_http": True},
                        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
                    )
                    return Files(store)
                case scheme:
                    raise InvalidInput(f"YOTO_STORE_URL starts with {quote(scheme)}; use s3:// or a folder")

    def get(self, key: str) -> bytes | None:
        with _reachable(), suppress(FileNotFoundError):
            return bytes(obstore.get(self._store, key).bytes())
        return None

    def put(self, key: str, data: bytes | Path) -> None:
        with _reachable():
            self._write(key, data, overwrite=True)

    def create(self, key: str, data: bytes) -> bool:
        """Write a file unless it exists. Of all who try at once, on any host, one gets True."""
        with _reachable(), suppress(AlreadyExistsError, FileExistsError):
            self._write(key, data, overwrite=False)
            return True
        # A request that was retried after its reply got lost finds its own file.
        return self.get(key) == data

    def _write(self, key: str, data: bytes | Path, overwrite: bool) -> None:
        obstore.put(self._store, key, data, mode="overwrite" if overwrite else "create")

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        """The file on this machine's disk, for this process and as long as the block lasts."""
        # The copy has no name, so it goes with this process however that ends.
        with ExitStack() as stack:
            with _reachable():
                copy = stack.enter_context(TemporaryFile())
                try:
                    copy.writelines(obstore.get(self._store, key).stream())
                except FileNotFoundError:
                    raise _missing(key) from None
                copy.seek(0)
            yield Path(f"/dev/fd/{copy.fileno()}")

    def keys(self, prefix: str) -> dict[str, datetime]:
        """Every file under a folder, in order, with the time when it was written."""
        with _reachable():
            found = obstore.list(self._store, prefix, chunk_size=1000).collect()
        return dict(sorted((file["path"], file["last_modified"]) for file in found))

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly under one, in order."""
        with _reachable():
            found = obstore.list_with_delimiter(self._store, prefix)["common_prefixes"]
        return sorted(folder.rpartition("/")[2] for folder in found)

    def delete(self, *keys: str) -> None:
        for key in keys:
            with _reachable(), suppress(FileNotFoundError):
                obstore.delete(self._store, key)

    def delete_folder(self, prefix: str) -> None:
        self.delete(*self.keys(prefix))

    def delete_unfinished(self, older_than: float) -> None:
        """Remove what killed writers left half written. In a bucket, that is a lifecycle rule's work."""


class LocalFiles(Files):
    """Files in a folder. obstore does not sync what it writes there, so writing is done here."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._unfinished = root / "unfinished"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().__init__(LocalStore(root))

    def _write(self, key: str, data: bytes | Path, overwrite: bool) -> None:
        draft, target = self._unfinished / uuid4().hex, self._path(key)
        self._unfinished.mkdir(exist_ok=True)
        try:
            if isinstance(data, Path):
                shutil.copyfile(data, draft)
            else:
                draft.write_bytes(data)
            _sync(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            (os.replace if overwrite else os.link)(draft, target)
            for folder in Path(key).parents:
                _sync(self._root / folder)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        if not (path := self._path(key)).is_file():
            raise _missing(key)
        yield path

    def delete_folder(self, prefix: str) -> None:
        shutil.rmtree(self._path(prefix), ignore_errors=True)

    def delete_unfinished(self, older_than: float) -> None:
        for draft in self._unfinished.glob("*"):
            with _reachable(), suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - older_than:
                    draft.unlink()

    def _path(self, key: str) -> Path:
        if {"", ".", ".."} & set(key.split("/")):
            raise InvalidInput(f"{quote(key)} is not a name within the file store; use plain names")
        return self._root / key


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _missing(key: str) -> Unreadable:
    return Unreadable(f"{key} is missing from the file store; restore it from a backup")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
