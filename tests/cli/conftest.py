import logging
import os
import sys
from subprocess import CompletedProcess

import pytest
import structlog

from yoto_cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The `yoto` command, within this process and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("YOTO_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("YOTO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(logging.root, "handlers", [])
    logs = structlog.get_config()

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["yoto", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        result = CompletedProcess(arguments, end.value.code, *capsys.readouterr())
        assert result.returncode == status, result.stderr
        return result

    yield run
    structlog.configure(**logs)
