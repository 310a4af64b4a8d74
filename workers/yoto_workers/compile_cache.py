"""Where torch.compile keeps what it builds."""

import os
from pathlib import Path

from yoto_spec.errors import InvalidInput

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def keep_kernels_private(home: Path) -> None:
    """Put the cache in a private folder, unless the user has chosen one. Call this before torch loads.

    torch runs what it finds there, and its own choice is a name under /tmp that any user could take first.
    """
    if os.environ.get(_VARIABLE):
        return
    folder = home / "kernels"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise InvalidInput(
            f"{folder} cannot hold compiled kernels ({error.strerror}); "
            f"set YOTO_HOME or {_VARIABLE} to a folder that this user can write to"
        ) from error
    os.environ[_VARIABLE] = str(folder)
