"""A job's checkpoints, at `checkpoints/<job>/<attempt>-<step>`. Each carries its own format and checksum."""

from yoto_store.blob.files import Files


class Checkpoints:
    """The checkpoints of one attempt and the earlier ones. A stale worker cannot touch a later attempt's."""

    def __init__(self, files: Files, job: str, attempt: int) -> None:
        self._files = files
        self._folder = f"checkpoints/{job}"
        self._attempt = attempt
        self._last_good: str | None = None

    def newest_first(self) -> list[str]:
        later = f"{self._folder}/{self._attempt + 1:06}"
        return [key for key in reversed(self._files.keys(self._folder)) if key < later]

    def load(self, key: str) -> bytes:
        """Read a checkpoint. The last one read counts as good, since the run goes on from it."""
        self._last_good = key
        return self._files.get(key) or b""

    def save(self, step: int, data: bytes) -> None:
        """Write a checkpoint, and then delete all others but the last good one."""
        key = f"{self._folder}/{self._attempt:06}-{step:012}"
        self._files.put(key, data)
        if key != self._last_good:
            kept, self._last_good = (key, self._last_good), key
            self._files.delete(*(old for old in self.newest_first() if old not in kept))
