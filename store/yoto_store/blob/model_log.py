"""Each model's append-only log of changes.

models/<name>/log/<n>.json   the nth change
heads/<name>                 how many entries the log has at least, which reveals the loss of its last ones
last-change                  a random token, replaced after every change to any model

Only one writer can create entry n + 1, so every change is decided on the state that it really follows, with
no lock and no server. The other two files are written afterwards, and may lag if a writer dies.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from uuid import uuid4

import structlog

from yoto_spec.errors import NewerFormat, Unavailable, Unreadable, YotoError
from yoto_spec.model.state import Change, ModelState
from yoto_spec.names import check_name
from yoto_spec.schema import Stored
from yoto_store.blob.files import Files, vanished

HEADS = "heads"
LAST_CHANGE = "last-change"
ENTRY_KEY = re.compile(r"models/(?P<model>[^/]+)/log/(?P<number>\d{8})\.json")

log = structlog.get_logger()


class _Head(Stored):
    length: int
    #: Makes each head differ from every earlier one, even of the same length after a restore.
    token: str


@dataclass(frozen=True)
class _Cached:
    state: ModelState
    #: The ETag of each entry that was read, by its number.
    etags: dict[int, str]
    last_entry: bytes
    in_doubt: bool = False


class ModelLog:
    """Reads and appends to the logs, and caches the states that it has read."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._cache: dict[str, _Cached] = {}

    def read(self, name: str) -> ModelState:
        """A model's state now. While nothing changes, this costs two reads and gives the same object."""
        cached = self._cache.get(name)
        if (
            cached
            and not cached.in_doubt
            and self._files.get(_key(name, cached.state.sequence + 1)) is None
            and self._files.get(_key(name, cached.state.sequence)) == cached.last_entry
        ):
            return cached.state
        return self.verify(name)

    def verify(self, name: str) -> ModelState:
        """Like `read`, but list the whole log, so that any lost or replaced entry is noticed."""
        cached = self._cache.get(check_name(name, "model"))
        try:
            fresh = self._read_changes(name, cached)
        except Unreadable:
            self.doubt(name)
            raise
        if cached and fresh.state == cached.state:
            fresh = replace(fresh, state=cached.state)
        elif cached and fresh.state.history[: cached.state.sequence] != cached.state.history:
            if not self._files.is_initialised():
                raise vanished()
            log.warning(
                "the model's log was restored or repaired; following it",
                model=name,
                entries_before=cached.state.sequence,
                entries=fresh.state.sequence,
            )
        if fresh.state.sequence:
            self._cache[name] = fresh
        else:  # callers can ask for any name, so unknown ones must not fill the cache
            self._cache.pop(name, None)
        return fresh.state

    def append(self, name: str, decide: Callable[[ModelState], Change | None]) -> ModelState:
        """Log the change that `decide` makes of the state, asking again if another writer came first."""
        while True:
            state = self.verify(name)
            try:
                change = decide(state)
            except YotoError:
                # A slow check may have failed only because the state that it was given is gone.
                if self.read(name).sequence == state.sequence:
                    raise
                continue
            if change is None:
                return state
            self._files.initialise()
            if self._files.create(_key(name, state.sequence + 1), change.model_dump_json().encode()):
                self._announce(name, state.sequence + 1)
                return state.after([change])

    def repair(self, name: str, by: str) -> None:
        """Put a placeholder in the place of each missing or damaged entry."""
        length, _ = self._list(check_name(name, "model"))
        placeholder = Change(subject="log", action="lost", by=by).model_dump_json().encode()
        for number in range(1, length + 1):
            key = _key(name, number)
            if (data := self._files.get(key)) is None:
                self._files.create(key, placeholder)
                continue
            try:
                Change.load(data, key)
            except NewerFormat:
                raise
            except Unreadable:
                self._files.put(f"{key}.damaged", data)
                self._files.put(key, placeholder)
        if length:
            self._announce(name, length)

    def cached(self, name: str) -> ModelState | None:
        """The state as it was last read, without asking the store."""
        cached = self._cache.get(name)
        return cached.state if cached else None

    def matches(self, state: ModelState, etags: dict[int, str]) -> bool:
        """Whether a state was read from exactly the entries that a listing found."""
        cached = self._cache.get(state.name)
        return cached is not None and cached.etags == etags and cached.state == state

    def doubt(self, name: str) -> None:
        """Make the next `read` of a model verify its log."""
        if cached := self._cache.get(name):
            self._cache[name] = replace(cached, in_doubt=True)

    def _read_changes(self, name: str, cached: _Cached | None) -> _Cached:
        """Read on from the cached state if its entries are untouched, and otherwise from the start."""
        length, etags = self._list(name)
        if cached is None or any(etags.get(number) != etag for number, etag in cached.etags.items()):
            cached = _Cached(ModelState(name=name), {}, b"")
        changes, data = [], cached.last_entry
        for number in range(cached.state.sequence + 1, length + 1):
            change, data = self._entry(name, number, length)
            changes.append(change)
        state = cached.state.after(changes) if changes else cached.state
        # A listing can miss an entry that is created while it runs.
        return _Cached(state, {number: etags.get(number, "") for number in range(1, length + 1)}, data)

    def _list(self, name: str) -> tuple[int, dict[int, str]]:
        """How many entries the log should have, and the ETags of those that it has."""
        length = 0
        if data := self._files.get(f"{HEADS}/{name}"):
            try:
                length = _Head.load(data, f"{HEADS}/{name}").length
            except Unreadable as error:
                log.warning("ignoring a model's head", cause=str(error))
        etags = {
            int(match["number"]): file.etag
            for file in self._files.walk(f"models/{name}/log")
            if (match := ENTRY_KEY.fullmatch(file.key))
        }
        return max([length, *etags]), etags

    def _entry(self, name: str, number: int, length: int) -> tuple[Change, bytes]:
        key = _key(name, number)
        data = self._files.get(key)
        if data is not None:
            try:
                return Change.load(data, key), data
            except NewerFormat:
                raise
            except Unreadable:
                pass
        raise Unreadable(
            f"the log of model {name} has a gap: entry {number} of {length} ({key}) is "
            f"{'missing' if data is None else 'damaged'}. Restore it from a backup, go on without it with "
            f"`yoto models repair {name}`, or delete the model with force"
        )

    def _announce(self, name: str, length: int) -> None:
        """Tell replicas of a change. It has been made, so a failure here only makes them slower to follow."""
        token = uuid4().hex
        try:
            while True:
                head = _Head(length=length, token=token)
                self._files.put(f"{HEADS}/{name}", head.model_dump_json().encode())
                if self._files.get(_key(name, length + 1)) is None:
                    break
                length += 1  # this may have overwritten the head of a later writer
            self._files.put(LAST_CHANGE, token.encode())
        except Unavailable as error:
            log.warning("replicas will be slow to follow this change", model=name, cause=str(error))


def _key(name: str, number: int) -> str:
    return f"models/{name}/log/{number:08}.json"
