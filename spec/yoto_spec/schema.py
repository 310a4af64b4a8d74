"""Base classes for typed values, and the parsing of outside data into them."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from yoto_spec.errors import InvalidInput, NewerFormat, Unreadable, quote, suggest

M = TypeVar("M", bound=BaseModel)

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]

#: The validation context of a server's reply, in which a `Spec` may have the keys of a later release.
REPLY = "reply"


class Spec(BaseModel):
    """What a user writes. An unknown key is an error, because it is usually a misspelt one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object, info: ValidationInfo) -> object:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            if info.context == REPLY:
                return {key: value for key, value in data.items() if key in cls.model_fields}
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {quote(key)}; {suggest(str(key), cls.model_fields)}")
        return data

    def model_post_init(self, _: object) -> None:
        """Mark `kind` as set, so that `exclude_unset` keeps it: it tells the members of a union apart."""
        if "kind" in type(self).model_fields:
            self.model_fields_set.add("kind")


class Record(BaseModel):
    """What the service writes. Unknown keys are ignored, so that an older client reads a newer reply."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Stored(Record):
    """A record that outlives the release that wrote it."""

    FORMAT: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def load(cls, data: bytes | str, what: str) -> Self:
        """Read stored JSON; `what` names it in the error."""
        try:
            fields = json.loads(data)
            if (found := fields["format"]) > cls.FORMAT:
                raise NewerFormat(
                    f"{what} has format {found}, and this release reads up to {cls.FORMAT}; "
                    "upgrade yoto-serve"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise Unreadable(f"{what} is damaged; restore it from a backup") from error


class Page(Record, Generic[M]):
    """Part of a collection. `next` is the cursor of the following part, if there is one."""

    items: list[M]
    next: str | None = None


def parse(model: type[M], data: object, at: str = "") -> M:
    """Validate outside data. `at` is its key in what the user sent, for error messages."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(explain(error.errors(), data, at)) from None


def explain(errors: Iterable[Mapping[str, Any]], data: object, at: str = "") -> str:
    """Turn Pydantic's errors about `data` into sentences that name each field as the user wrote it."""
    sentences: dict[str, str] = {}
    for error in errors:
        path = _path(error["loc"], data, missing=error["type"] == "missing")
        field = ".".join([at, *path] if at else path)
        sentences.setdefault(field, f"{field}: {_problem(error)}" if field else _problem(error))
    return "; ".join(list(sentences.values())[:10])


def _path(location: tuple[str | int, ...], data: Any, missing: bool) -> list[str]:
    """The parts of an error's location that are keys of the data. Pydantic adds the tags of unions."""
    path = []
    for part in location[:-1] if missing else location:
        keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
        if part in keys and not (isinstance(data, dict) and data.get("kind") == part):
            data = data[part]
            path.append(str(part)[:64])
    return [*path, str(location[-1])] if missing else path


def _problem(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "this is required; add it"
        case "value_error":
            return str(context["error"])
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            return f"unknown kind {quote(context['tag'])}; {suggest(context['tag'], kinds)}"
        case "model_type" | "model_attributes_type":
            is_kind = isinstance(given := error["input"], str) and given.isidentifier() and error["loc"]
            example = f", such as {{kind: {given}}}" if is_kind else ""
            return f"give an object with its settings{example[:60]}, not {quote(given)}"
        case "union_tag_not_found":
            return "kind is required; add it"
    message = error["msg"].removeprefix("Input ")
    return f"{message[0].lower()}{message[1:]}, not {quote(error['input'])}"
