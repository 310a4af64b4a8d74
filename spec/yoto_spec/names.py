"""Names of models, aliases, presets and datasets, and references to a model's version."""

import re
import unicodedata
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator

from yoto_spec.errors import InvalidInput, quote

LIVE = "live"
LATEST = "latest"
DEFAULT_PRESET = "default"

# A name becomes part of a path in the file store and of a URL, so it holds nothing that either would read.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_RULE = "use 1 to 64 letters, digits, '_', '.' and '-', starting with a letter or digit"


def check_name(name: str, field: str) -> str:
    if not _NAME.fullmatch(name):
        fix = "give the name alone, without '@'" if _NAME.fullmatch(name.partition("@")[0]) else _RULE
        raise InvalidInput(f"{field} is {quote(name)}; {fix}")
    return name


def check_dataset_name(name: str, field: str) -> str:
    """Like `check_name`, but in any alphabet. Returns the name in Unicode's composed form."""
    name = unicodedata.normalize("NFC", name)
    if not _NAME.fullmatch("".join("a" if is_letter(character) else character for character in name)):
        raise InvalidInput(f"{field} is {quote(name)}; {_RULE}")
    return name


def is_letter(character: str) -> bool:
    """Whether a character is a letter or digit of any alphabet, an accent or vowel sign, or a pictogram."""
    return unicodedata.category(character).startswith(("L", "N", "M", "So"))


def check_alias(alias: str) -> str:
    if alias.isdigit() or alias == LATEST:
        raise InvalidInput(f"alias is {quote(alias)}, which already means a version; choose another name")
    return check_name(alias, "alias")


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{quote(name)} is not a valid name; {_RULE}")
    return name


Name = Annotated[str, AfterValidator(_name)]


class Ref(NamedTuple):
    """`name`, `name@3`, `name@latest` or `name@<alias>`."""

    model: str
    selector: int | str = LIVE

    @classmethod
    def parse(cls, text: str) -> Self:
        model, at, selector = text.partition("@")
        check_name(model, "model")
        if not at:
            return cls(model)
        check_name(selector, "the version after '@'")
        return cls(model, int(selector) if selector.isdigit() else selector)

    def __str__(self) -> str:
        return f"{self.model}@{self.selector}"
