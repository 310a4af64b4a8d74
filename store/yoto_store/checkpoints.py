"""A job's checkpoints, at `checkpoints/<job>/<attempt>-<step>-<checksum>`."""

from hashlib import sha256

from yoto_store.files import Files


class Checkpoints:
    """One attempt's view of them. It never touches a later attempt's, so a stale worker does no harm."""

    def __init__(self, files: Files, job: str, attempt: int) -> None:
        self._files = files
        self._folder = f"checkpoints/{job}"
        self._attempt = attempt
        self._last_good: str | None = None

    def newest_first(self) -> list[str]:
        later = f"{self._folder}/{self._attempt + 1:06}"
        return [key for key in reversed(self._files.keys(self._folder)) if key < later]

    def load(self, key: str) -> bytes | None:
        """None if it is damaged. The last one loaded is taken to be the one that the run goes on from."""
        if (data := self._files.get(key)) is None or not key.endswith(_checksum(data)):
            return None
        self._last_good = key
        return data

    def save(self, step: int, data: bytes) -> None:
        """Keep this one and the last good one. Nothing is deleted until the new one is whole."""
        key = f"{self._folder}/{self._attempt:06}-{step:012}-{_checksum(data)}"
        self._files.put(key, data)
        if key != self._last_good:
            kept, self._last_good = (key, self._last_good), key
            self._files.delete(*(old for old in self.newest_first() if old not in kept))


def _checksum(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]
