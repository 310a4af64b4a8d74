"""Reading the YAML that users write by hand, and finding the files that a job names."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from yoto_spec.api.management import is_path
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.tasks import InstalledConfig
from yoto_spec.schema import parse

#: Adds a file to the store, and gives its id.
Upload = Callable[[Path], str]

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """A loader that reads plain values as JSON does: `1e-3` is a number; `no`, `007` and `12:30` are text."""

    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"^({form})$")) for tag, form in _SCALARS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{quote(key.value)} is given twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_yaml(text: str | bytes, where: str) -> object:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{where}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InvalidInput(f"{where} is not text; save it as UTF-8") from None


def read_job(file: Path) -> JobSpec:
    fields = load_yaml(file.read_bytes(), str(file))
    if not isinstance(fields, dict):
        raise InvalidInput(f"{file} is not a job; write its model, dataset and task as keys")
    return parse(JobSpec, fields)


def with_uploads(spec: JobSpec, beside: Path, add_dataset: Upload, add_parameters: Upload) -> JobSpec:
    """Upload the files that a job names, and replace their paths by the ids."""
    ids = {field: find_upload(name, field, beside, add_dataset) for field, name in _datasets(spec).items()}
    # Only what is spelt as a path counts here, since a folder may have the same name as a model.
    if spec.init_from is not None and is_path(spec.init_from):
        ids["init_from"] = find_upload(spec.init_from, "init_from", beside, add_parameters)
    return spec.with_fields(ids)


def _datasets(spec: JobSpec) -> dict[str, str]:
    """A job's datasets. Those of an installed task are found only if its package is on this machine."""
    if isinstance(spec.task, InstalledConfig):
        from yoto_engine.jobs.validate import datasets_of

        with suppress(InvalidInput):
            return datasets_of(spec)
    return spec.datasets


def find_upload(name: str, field: str, beside: Path, add: Upload) -> str:
    """Upload `name` and return its id, if it is a path in `beside` or the current folder; else return it."""
    path = Path(name).expanduser()
    if name and (found := next(filter(Path.exists, (beside / path, path)), None)):
        return add(found)
    if is_path(name):
        raise InvalidInput(
            f"{field}: there is no file {quote(name, 200)} in {beside.resolve()}; check the path"
        )
    return name
