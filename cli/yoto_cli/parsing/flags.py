"""Parsing the values of flags."""

from collections.abc import Iterable
from itertools import product

from yoto_cli.parsing.documents import load_yaml
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.goals import Goal
from yoto_spec.schema import parse


def read_goal(text: str | None) -> Goal | None:
    return None if text is None else parse(Goal, load_yaml(text, "--goal"), "goal")


def read_options(flags: Iterable[str] | None) -> ReadOptions:
    """Read flags like `decimal=,`, `types.zip=category` and `columns=a,b,c`. No value means the default."""
    types: dict[str, str] = {}
    strip: dict[str, list[str]] = {}
    fields: dict[str, object] = {"types": types, "strip": strip}
    for key, value in _assignments(flags, "--read").items():
        listed = value.split(",") if value else []
        if key.startswith("types."):
            types[key.removeprefix("types.")] = value
        elif key.startswith("strip."):
            strip[key.removeprefix("strip.")] = listed
        elif key in ("missing", "not_missing"):
            fields[key] = listed
        elif key == "columns":
            fields[key] = listed or None
        else:
            fields[key] = value.replace(r"\t", "\t") or None
    return parse(ReadOptions, fields, "--read")


def read_weight_grid(flags: Iterable[str] | None) -> list[dict[str, float]]:
    """Every combination of `--weight a=1,2 --weight b=3`. With no flags, one λ that names nothing."""
    axes = {}
    for term, values in _assignments(flags, "--weight").items():
        try:
            axes[term] = list(dict.fromkeys(map(float, values.split(","))))
        except ValueError:
            raise InvalidInput(f"--weight {term} is {quote(values)}; give a number") from None
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def read_weights(flags: Iterable[str] | None) -> dict[str, float] | None:
    weights, *others = read_weight_grid(flags)
    if others:
        raise InvalidInput("--weight: this command takes one λ; give each term one number")
    return weights or None


def _assignments(flags: Iterable[str] | None, flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in flags or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InvalidInput(f"{flag} is {quote(text)}; write it as NAME=VALUE")
        if name in values:
            raise InvalidInput(f"{flag} names {quote(name)} twice; keep one")
        values[name] = value
    return values
