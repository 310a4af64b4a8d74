import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.stack import environment

ROOT = Path(__file__).parents[2]


class Installation:
    """A venv that borrows our dependencies and cannot see the checkout."""

    def __init__(self, folder, requirement):
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        (self.site,) = folder.glob("lib/python*/site-packages")
        # Python does not follow the .pth files of a folder that is named here, and ours lead to the checkout.
        (self.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
        pip = [self.bin / "python", "-m", "pip", "install", "--quiet", "--no-compile", *options]
        subprocess.run([*pip, requirement], cwd=folder, check=True)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """No more of the checkout than `.dockerignore` lets through."""
    folder = tmp_path_factory.mktemp("source")
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="session")
def repository(source, tmp_path_factory):
    """The source as a git repository, with whatever has not been committed in the checkout."""
    repository = shutil.copytree(source, tmp_path_factory.mktemp("git") / "repository")
    shutil.copy(ROOT / ".gitignore", repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    variables = {name: value for name, value in environment().items() if not name.startswith("GIT_")}
    for command in (
        ["init", "--quiet"],
        ["add", "."],
        ["commit", "--quiet", "--no-verify", "--message", "All"],
    ):
        subprocess.run([*git, *command], cwd=repository, env=variables, check=True)
    return repository


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    return lambda requirement: Installation(tmp_path_factory.mktemp("venv"), requirement)


@pytest.fixture(scope="session")
def from_wheel(source, install, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=source, check=True)
    return install(*folder.glob("*.whl"))
