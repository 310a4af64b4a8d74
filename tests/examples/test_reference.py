"""The manual's reference pages list all that the product has."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from yoto_cli.app import build_app
from yoto_engine.tasks.style.features import PretrainedSettings
from yoto_service.base.settings import ServiceSettings
from yoto_spec.config.limits import GIB, MIB, Limits
from yoto_spec.config.logs import LogSettings

DOCS = Path(__file__).parents[2] / "docs"
DEFAULTS = {
    f"YOTO_{name.upper()}": field.default
    for settings in (ServiceSettings, Limits, LogSettings, PretrainedSettings)
    for name, field in settings.model_fields.items()
    if name != "limits"
}
LISTED = dict(re.findall(r"^\| `(YOTO_\w+)` \| (.*?) \|", (DOCS / "settings.md").read_text(), re.MULTILINE))


def test_every_setting_is_listed():
    assert LISTED.keys() == DEFAULTS.keys() | {"YOTO_URL", "YOTO_TOKEN", "YOTO_TASK"}


@pytest.mark.parametrize(
    "name", [name for name, default in DEFAULTS.items() if type(default) in (int, float)]
)
def test_a_listed_number_is_the_default(name):
    number, _, unit = LISTED[name].replace(",", "").partition(" ")
    assert float(number) * {"": 1, "MiB": MIB, "GiB": GIB}[unit] == DEFAULTS[name]


def test_every_command_is_listed():
    rows = [line for line in (DOCS / "commands.md").read_text().splitlines() if line.startswith("| `yoto")]
    for name, command in get_command(build_app()).commands.items():
        (row,) = (each for each in rows if f"`yoto {name}" in each)
        assert [each for each in getattr(command, "commands", ()) if f"`{each}`" not in row] == []
