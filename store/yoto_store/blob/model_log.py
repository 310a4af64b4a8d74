"""One numbered log for each model, at `models/<name>/log/<n>.json`, whose entries are only ever created.

Creating entry n + 1 succeeds for one writer, so every change is decided on the state that it really follows,
with no lock and no server. A reader is up to date when the entry after its last does not exist.
"""

from collections.abc import Callable

from yoto_spec.model.state import Change, ModelState
from yoto_spec.names import check_name
from yoto_store.blob.files import Files


class ModelLog:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[str, ModelState] = {}

    def read(self, name: str) -> ModelState:
        """The state now. While nothing changes, this costs one read and gives the same object."""
        state = self._known.get(name) or ModelState(name=check_name(name, "model"))
        changes: list[Change] = []
        while (data := self._files.get(key := _key(name, state.sequence + len(changes) + 1))) is not None:
            changes.append(Change.load(data, key))
        if changes:
            state = self._known[name] = state.after(changes)
        return state

    def append(self, name: str, decide: Callable[[ModelState], Change | None]) -> ModelState:
        """Log what `decide` makes of the state, asking again whenever another writer came first."""
        while (change := decide(state := self.read(name))) is not None:
            if self._files.create(_key(name, state.sequence + 1), change.model_dump_json().encode()):
                return state.after([change])
        return state

    def is_whole(self, state: ModelState) -> bool:
        """Whether no entry lies beyond those that led to `state`, as one would after a lost file."""
        return len(self._files.keys(f"models/{state.name}/log")) == state.sequence


def _key(name: str, sequence: int) -> str:
    return f"models/{name}/log/{sequence:08}.json"
