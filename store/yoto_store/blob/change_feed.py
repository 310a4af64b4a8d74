"""Tells a replica which models have changed, at a cost that does not grow with their number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from yoto_spec.errors import Unavailable
from yoto_spec.model.state import ModelState
from yoto_store.blob.files import Files
from yoto_store.blob.model_log import ENTRY_KEY, HEADS, LAST_CHANGE, ModelLog

#: How long to wait between two calls of `ChangeFeed.poll`.
POLL_SECONDS = 0.5

#: The scan lists one page of files on every fourth poll, and rests for 20 polls between two passes.
_FILES_PER_PAGE = 1000
_POLLS_PER_PAGE = 4
_POLLS_BETWEEN_SCANS = 20

#: For each model, the ETag of each entry of its log.
_Logs = dict[str, dict[int, str]]


class ChangeFeed:
    """Each poll reads one small file, which writers replace after every change.

    In the background, a slow scan of all the logs finds what nobody announced: the change of an older release
    or of a writer that died, a lost entry, a restore.
    """

    def __init__(self, files: Files, log: ModelLog) -> None:
        self._files = files
        self._log = log
        self._last_change: bytes | None = None
        self._heads: dict[str, str] = {}
        #: Changes that have not been reported yet. A model that is still loading is held only later.
        self._unreported: set[str] = set()
        self._scan = self._scan_steps()

    def poll(self, held: Iterable[ModelState]) -> set[str]:
        """The names of those held states that may be out of date. Call it from one thread at a time."""
        states = list(held)
        self._unreported |= self._announced()
        try:
            logs = next(self._scan)
        except Unavailable:
            self._scan = self._scan_steps()
            raise
        stale = {state.name for state in states} & self._unreported
        self._unreported -= stale
        if logs is not None:
            stale |= {state.name for state in states if not self._log.matches(state, logs[state.name])}
        for name in stale:
            self._log.doubt(name)
        return stale

    def _announced(self) -> set[str]:
        """The models whose heads have changed since the last poll."""
        last_change = self._files.get(LAST_CHANGE)
        if last_change == self._last_change:
            return set()
        heads = {file.key.removeprefix(f"{HEADS}/"): file.etag for file in self._files.walk(HEADS)}
        changed = {name for name, _ in heads.items() ^ self._heads.items()}
        self._last_change, self._heads = last_change, heads
        return changed

    def _scan_steps(self) -> Iterator[_Logs | None]:
        """The scan, one step for each poll. The step that ends a pass gives what it found."""
        while True:
            yield from [None] * _POLLS_BETWEEN_SCANS
            logs: _Logs = defaultdict(dict)
            files = self._files.walk("models")
            while True:
                page = list(islice(files, _FILES_PER_PAGE))
                for file in page:
                    if match := ENTRY_KEY.fullmatch(file.key):
                        logs[match["model"]][int(match["number"])] = file.etag
                if len(page) < _FILES_PER_PAGE:
                    break
                yield from [None] * _POLLS_PER_PAGE
            yield logs
