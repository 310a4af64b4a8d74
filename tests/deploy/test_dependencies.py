"""Installs from the package index: other platforms, the lowest versions allowed, and the client alone."""

import re
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest

from tests.support.compose import ROOT
from tests.support.stack import environment, shared_stack

pytestmark = pytest.mark.packaging

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def resolved(*options):
    """The pinned requirements that uv finds among wheels. It reads only their metadata."""
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "--quiet",
        "--system-certs",
        "--only-binary=:all:",
    ]
    return subprocess.check_output([*command, *options, "pyproject.toml"], cwd=ROOT, text=True)


def install(folder, *arguments):
    """Install into a venv, which is made if need be, and give its folder of programs."""
    if not folder.exists():
        venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", *arguments], check=True)
    return folder / "bin"


def test_the_pinned_dependencies_have_wheels_for_linux_on_arm():
    assert "\ntorch==" in resolved("--python-platform=aarch64-manylinux_2_28", "--constraint=constraints.txt")


def test_every_python_that_is_allowed_has_wheels():
    lowest, beyond = map(int, re.findall(r"3\.(\d+)", PROJECT["requires-python"]))
    for minor in range(lowest, beyond):
        assert "\ntorch==" in resolved(f"--python-version=3.{minor}")


def test_the_demo_passes_on_the_lowest_versions_allowed(tmp_path):
    (lowest := tmp_path / "lowest.txt").write_text(resolved("--resolution=lowest-direct"))
    programs = install(tmp_path / "venv", "--no-compile", "--constraint", lowest, ROOT)
    done = subprocess.run([programs / "yoto", "demo"], env=environment(), capture_output=True, text=True)
    shutil.rmtree(tmp_path / "venv")
    assert "mean shortfall" in done.stdout, done.stderr


def test_the_client_installs_alone_from_a_git_url(repository, tmp_path):
    pins = ["--constraint", ROOT / "constraints.txt"]
    programs = install(tmp_path / "venv", *pins, f"git+{repository.as_uri()}#subdirectory=client")
    size = sum(path.lstat().st_size for path in (tmp_path / "venv").rglob("*"))
    print(f"the client takes {size / 1e6:.0f} MB")
    assert size < 150e6

    install(tmp_path / "venv", *pins, "pytest")
    shutil.copy(ROOT / "tests/deploy/client_alone.py", tmp_path)
    stack = shared_stack()
    variables = environment(YOTO_URL=stack.url, INFERENCE_ADDRESS=stack.grpc)
    subprocess.run([programs / "pytest", "client_alone.py"], cwd=tmp_path, env=variables, check=True)
