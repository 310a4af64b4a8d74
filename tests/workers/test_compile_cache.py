import os

import pytest

from yoto_spec.errors import InvalidInput
from yoto_workers.compile_cache import keep_kernels_private

VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def test_a_folder_that_was_open_to_others_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "")
    (folder := tmp_path / "kernels").mkdir()
    folder.chmod(0o777)
    keep_kernels_private(tmp_path)
    assert (os.environ[VARIABLE], folder.stat().st_mode & 0o777) == (str(folder), 0o700)


def test_the_users_own_folder_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "theirs")
    keep_kernels_private(tmp_path)
    assert (os.environ[VARIABLE], list(tmp_path.iterdir())) == ("theirs", [])


def test_a_home_that_cannot_be_written_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "")
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match=f"set YOTO_HOME or {VARIABLE}"):
        keep_kernels_private(tmp_path / "file")
