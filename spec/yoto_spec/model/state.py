"""What is known about a model name: its versions, aliases and presets, as the fold of a log of changes."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field

from yoto_spec.errors import Conflict, NotFound, quote, suggest
from yoto_spec.model.goals import Goal
from yoto_spec.names import LATEST, LIVE
from yoto_spec.schema import Record, Stored

Subject = Literal["version", "alias", "preset", "evaluation", "model"]


class Staged(Record):
    """A whole bundle in the file store, which nothing serves until it is published."""

    model: str
    job: str
    prefix: str
    #: The SHA-256 of its manifest, which holds those of the other files.
    checksum: str


class Version(Record):
    version: int
    job: str
    created_at: datetime
    files: Staged
    #: For each named evaluation, the key of its file. Evaluating again under a name changes the key.
    evaluations: dict[str, str] = {}


class Alias(Record):
    name: str
    version: int
    updated_at: datetime


class Preset(Record):
    """A name for weights, or for a goal that each version resolves afresh."""

    name: str
    weights: dict[str, float] | None = None
    goal: Goal | None = None
    updated_at: datetime


class Change(Stored):
    """One entry of a model's log."""

    subject: Subject
    action: Literal["set", "rollback", "remove"] = "set"
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    #: Of the alias, preset or evaluation. A version that names an alias takes it as it is published.
    name: str = ""
    version: int = 0
    weights: dict[str, float] | None = None
    goal: Goal | None = None
    files: Staged | None = None
    key: str = ""


class ModelSummary(Record):
    name: str
    versions: list[int]
    aliases: dict[str, int]
    presets: list[str]
    updated_at: datetime


class ModelState(Record):
    name: str
    #: How many changes the log holds. Two states of a model with the same number are the same.
    sequence: int = 0
    versions: dict[int, Version] = {}
    aliases: dict[str, Alias] = {}
    presets: dict[str, Preset] = {}
    #: The changes since the model was last deleted, oldest first.
    history: list[Change] = []
    #: The version that each job published. It outlasts deletions, so no job or number is used twice.
    published: dict[str, int] = {}

    def version(self, selector: int | str = LIVE) -> int:
        """The number that `3`, `latest` or an alias stands for."""
        if selector == LATEST:
            return max(self.versions)
        if isinstance(selector, str):
            return self.alias(selector).version
        if selector not in self.versions:
            newest = ", ".join(map(str, list(self.versions)[-10:]))
            raise NotFound(f"model {self.name} has no version {selector}; its newest are {newest}")
        return selector

    def alias(self, name: str) -> Alias:
        if name not in self.aliases:
            raise NotFound(f"model {self.name} has no alias {quote(name)}; {suggest(name, self.aliases)}")
        return self.aliases[name]

    def preset(self, name: str) -> Preset:
        if name not in self.presets:
            raise NotFound(f"model {self.name} has no preset {quote(name)}; {suggest(name, self.presets)}")
        return self.presets[name]

    def summary(self) -> ModelSummary:
        return ModelSummary(
            name=self.name,
            versions=list(self.versions),
            aliases={name: alias.version for name, alias in self.aliases.items()},
            presets=list(self.presets),
            updated_at=self.history[-1].at,
        )

    def changes(self, subject: Literal["alias", "preset"], name: str) -> list[Change]:
        """The history of one alias or preset, oldest first."""
        subjects = ("alias", "version") if subject == "alias" else ("preset",)
        return [change for change in self.history if change.subject in subjects and change.name == name]

    def rollback(self, subject: Literal["alias", "preset"], name: str) -> Change:
        """The change that undoes the last one. Each rollback walks further back, past deleted versions."""
        if not (changes := self.changes(subject, name)):
            (self.alias if subject == "alias" else self.preset)(name)
        stack: list[Change] = []
        for change in changes:
            if change.action == "rollback":
                stack.pop()
                while stack[-1].action == "remove" or stack[-1].version != change.version:
                    stack.pop()
            else:
                stack.append(change)
        for earlier in reversed(stack[:-1]):
            if earlier.action == "set" and (subject == "preset" or earlier.version in self.versions):
                value = {"version": earlier.version, "weights": earlier.weights, "goal": earlier.goal}
                return Change(subject=subject, action="rollback", name=name).model_copy(update=value)
        raise Conflict(
            f"{subject} {name} of model {self.name} has no earlier value to go back to; set it instead"
        )

    def after(self, changes: list[Change]) -> Self:
        """The state that further entries of the log lead to."""
        state = self.model_copy(
            update={name: value.copy() for name, value in self if isinstance(value, dict | list)}
            | {"sequence": self.sequence + len(changes)}
        )
        for change in changes:
            state._apply(change)
        return state

    def _apply(self, change: Change) -> None:
        name, number, at = change.name, change.version, change.at
        self.history.append(change)
        match change:
            case Change(subject="model"):
                for part in (self.versions, self.aliases, self.presets, self.history):
                    part.clear()
            case Change(subject="version", action="remove"):
                del self.versions[number]
            case Change(subject="alias", action="remove"):
                del self.aliases[name]
            case Change(subject="preset", action="remove"):
                del self.presets[name]
            case Change(subject="version", files=Staged() as files):
                self.versions[number] = Version(version=number, job=files.job, created_at=at, files=files)
                self.published[files.job] = number
                if name:
                    self.aliases[name] = Alias(name=name, version=number, updated_at=at)
            case Change(subject="alias"):
                self.aliases[name] = Alias(name=name, version=number, updated_at=at)
            case Change(subject="preset"):
                self.presets[name] = Preset(
                    name=name, weights=change.weights, goal=change.goal, updated_at=at
                )
            case Change(subject="evaluation"):
                evaluations = self.versions[number].evaluations | {name: change.key}
                self.versions[number] = self.versions[number].model_copy(update={"evaluations": evaluations})
