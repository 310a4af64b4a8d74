"""The product as it is installed outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.support.stack import environment

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
PRODUCT = PYPROJECT["project"]["dependencies"] + EXTRAS["native"]
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
# torch imports the first to export a graph, and Starlette the second to read a form.
LOADED_BY_OTHERS = {"onnxscript", "python-multipart"}


def contents(*folders):
    return {
        path.relative_to(folder.parent): path.read_bytes()
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def names(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def imported_by(*folders):
    """The distributions that the code in these folders imports, besides our own."""
    modules = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    ours = {Path(folder).name for folder in (*PACKAGES, "tests", "benchmarks")}
    providers = packages_distributions()
    tops = {module.partition(".")[0] for module in modules} - ours - sys.stdlib_module_names
    return names(providers.get(top, [top])[0] for top in tops)


def test_the_wheel_and_a_git_url_install_every_file(source, repository, from_wheel, install):
    expected = contents(*(source / package for package in PACKAGES))
    assert Path("yoto_service/web/static/index.html") in expected
    for installed in (from_wheel, install(f"git+{repository.as_uri()}")):
        assert contents(*(installed.site / Path(package).name for package in PACKAGES)) == expected


def test_the_demo_runs_from_the_wheel(from_wheel, tmp_path):
    def run(program, *arguments):
        command = [from_wheel.bin / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert str(ROOT / "cli") not in run("python", "-c", "import sys; print(sys.path)")
    assert "mean shortfall" in run("yoto", "demo")


def test_what_is_imported_is_listed_and_what_is_listed_is_used_and_pinned():
    product = names(PRODUCT)
    tools = names(EXTRAS["dev"])
    assert imported_by(*PACKAGES) | LOADED_BY_OTHERS == product
    assert imported_by("tests") <= product | tools
    assert product | tools <= names((ROOT / "constraints.txt").read_text().split())


def test_the_client_and_the_inference_image_need_only_what_the_product_does():
    client = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
    assert set(client["dependencies"]) <= set(PRODUCT)
    assert client["version"] == PYPROJECT["project"]["version"]
    inference = re.findall(r"^\w.*", (ROOT / "deploy/inference-requirements.txt").read_text(), re.MULTILINE)
    assert names(inference) <= names(PRODUCT)


@pytest.mark.parametrize(("gpu", "asked"), [(False, True), (True, False)])
def test_make_asks_for_the_cpu_build_of_torch_only_without_a_gpu(tmp_path, gpu, asked):
    """pip is a script that records its arguments, and finds nothing at the index."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    programs = tmp_path / ".venv/bin"
    programs.mkdir(parents=True)
    scripts = {
        "pip": 'echo "$@" >> calls; case "$*" in *--index-url*) exit 1;; esac',
        "nvidia-smi": "true" if gpu else "false",
    }
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    variables = environment(PATH=f"{programs}:{os.environ['PATH']}", MAKEFLAGS="")
    subprocess.run(["make", "setup", "TORCH_INDEX=cpu-index"], cwd=tmp_path, env=variables, check=True)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[0].endswith("--index-url cpu-index torch") == asked
    assert calls[-1].endswith("--editable .[dev]")
    assert "--quiet" not in calls[-1]
