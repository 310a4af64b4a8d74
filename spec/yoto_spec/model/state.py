"""A model's versions, aliases and presets, and the log entries from which they follow."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field

from yoto_spec.errors import Conflict, NotFound, quote, suggest
from yoto_spec.model.goals import Goal
from yoto_spec.model.monitoring import Followed, Logging
from yoto_spec.names import LATEST, LIVE
from yoto_spec.schema import Record, Stored

Subject = Literal["version", "alias", "preset", "evaluation", "logging", "model", "log"]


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
    #: The number of the log entry that set it. A change can give it as what it expects to replace.
    revision: int = 0
    #: Outcomes may move the goal's λ, and `followed` is where they have moved it.
    follow: bool = False
    followed: Followed | None = None

    def followed_weights(self, version: int) -> dict[str, float] | None:
        """The λ that outcomes have chosen for a version, in place of what the goal resolves to."""
        return self.followed.weights if self.followed and self.followed.version == version else None


class Change(Stored):
    """One entry of a model's log. The subject `log` marks the place of an entry that was lost."""

    subject: Subject
    action: Literal["set", "rollback", "remove", "move", "lost"] = "set"
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    #: Who made the change: a token's label or fingerprint, or a local user.
    by: str = ""
    #: The alias, preset or evaluation. For a new version, the alias that it gets at once.
    name: str = ""
    version: int = 0
    weights: dict[str, float] | None = None
    goal: Goal | None = None
    follow: bool = False
    #: For the action `move`: where outcomes have moved a preset.
    followed: Followed | None = None
    logging: Logging | None = None
    files: Staged | None = None
    key: str = ""


class ModelSummary(Record):
    name: str
    versions: list[int]
    aliases: dict[str, int]
    presets: list[str]
    updated_at: datetime
    #: Why the model cannot be read, and what to do. Its versions, aliases and presets are then left empty.
    error: str | None = None


class ModelState(Record):
    name: str
    #: How many changes the log holds.
    sequence: int = 0
    versions: dict[int, Version] = {}
    aliases: dict[str, Alias] = {}
    presets: dict[str, Preset] = {}
    logging: Logging | None = None
    #: Every change, oldest first. It outlasts deletions.
    history: list[Change] = []
    #: The version that each job published. It outlasts deletions, so no job publishes twice.
    published: dict[str, int] = {}
    #: The highest version number that may have been given out.
    last_number: int = 0
    #: The number of the entry that last deleted the whole model, or 0.
    last_deletion: int = 0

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

    def changes(self, subject: Subject, name: str) -> list[Change]:
        """The changes to one alias or preset since the model was last deleted, oldest first."""
        subjects = ("alias", "version") if subject == "alias" else (subject,)
        recent = self.history[self.last_deletion :]
        return [change for change in recent if change.subject in subjects and change.name == name]

    def was_deleted_since(self, moment: datetime) -> bool:
        return self.last_deletion > 0 and self.history[self.last_deletion - 1].at > moment

    def check_expected(self, change: Change, expected: int) -> None:
        """Refuse a change unless it replaces the expected version of an alias, or revision of a preset.

        0 stands for an alias or preset that does not exist.
        """
        name = change.name
        if change.subject == "alias":
            unit, found = "version", self.aliases[name].version if name in self.aliases else 0
        else:
            unit, found = "revision", self.presets[name].revision if name in self.presets else 0
        if found == expected:
            return
        now = f"is at {unit} {found}" if found else "does not exist"
        wanted = f"{unit} {expected}" if expected else "none"
        last = ""
        if changes := self.changes(change.subject, name):
            last = f" It was last changed on {changes[-1].at:%Y-%m-%d at %H:%M:%S} UTC"
            last += f" by {changes[-1].by}." if changes[-1].by else "."
        raise Conflict(
            f"expect: {change.subject} {name} of model {self.name} {now}, but you expected {wanted}.{last} "
            "Look at it again before you change it"
        )

    def rollback(self, subject: Literal["alias", "preset"], name: str) -> Change:
        """The change that undoes the last one. Each rollback goes further back, past deleted versions."""
        changes = self.changes(subject, name)
        if not changes:
            known = self.aliases if subject == "alias" else self.presets
            raise NotFound(f"model {self.name} has no {subject} {quote(name)}; {suggest(name, known)}")
        for earlier in reversed(_undo_stack(changes)[:-1]):
            if earlier.action != "remove" and (subject == "preset" or earlier.version in self.versions):
                return Change(subject=subject, action="rollback", name=name).model_copy(
                    update=_value(earlier)
                )
        raise Conflict(
            f"{subject} {name} of model {self.name} has no earlier value to go back to; set it instead"
        )

    def after(self, changes: list[Change]) -> Self:
        """The state that further entries of the log lead to."""
        state = self.model_copy(
            update={name: value.copy() for name, value in self if isinstance(value, dict | list)}
        )
        last_number, last_deletion, logging = self.last_number, self.last_deletion, self.logging
        for change in changes:
            state._apply(change)
            if change.subject == "model":
                last_deletion, logging = len(state.history), None
            elif change.subject == "logging":
                logging = change.logging
            elif change.subject == "log":
                last_number += 1  # the lost entry may have given out a number
            elif change.files:
                last_number = change.version
        return state.model_copy(
            update={
                "sequence": len(state.history),
                "last_number": last_number,
                "last_deletion": last_deletion,
                "logging": logging,
            }
        )

    def _apply(self, change: Change) -> None:
        """Update the collections in place. After a lost entry, a change may name what is not known here."""
        name, number, at = change.name, change.version, change.at
        self.history.append(change)
        match change:
            case Change(subject="model"):
                for part in (self.versions, self.aliases, self.presets):
                    part.clear()
            case Change(subject="version", action="remove"):
                self.versions.pop(number, None)
                for alias in [alias for alias in self.aliases.values() if alias.version == number]:
                    del self.aliases[alias.name]
            case Change(subject="version", files=Staged() as files):
                self.versions[number] = Version(version=number, job=files.job, created_at=at, files=files)
                self.published[files.job] = number
                if name:
                    self.aliases[name] = Alias(name=name, version=number, updated_at=at)
            case Change(subject="alias") if change.action == "remove" or number not in self.versions:
                self.aliases.pop(name, None)
            case Change(subject="alias"):
                self.aliases[name] = Alias(name=name, version=number, updated_at=at)
            case Change(subject="preset", action="remove"):
                self.presets.pop(name, None)
            case Change(subject="preset", action="move"):
                if name in self.presets:
                    self.presets[name] = self.presets[name].model_copy(update={"followed": change.followed})
            case Change(subject="preset"):
                self.presets[name] = Preset(
                    name=name,
                    weights=change.weights,
                    goal=change.goal,
                    follow=change.follow,
                    updated_at=at,
                    revision=len(self.history),
                )
            case Change(subject="evaluation") if number in self.versions:
                evaluations = self.versions[number].evaluations | {name: change.key}
                self.versions[number] = self.versions[number].model_copy(update={"evaluations": evaluations})


def _undo_stack(changes: list[Change]) -> list[Change]:
    """The changes that people made to one alias or preset, and have not rolled back, oldest first."""
    stack: list[Change] = []
    for change in changes:
        if change.action == "move":
            continue
        if change.action == "rollback":
            # It takes the place of the change that it undid, and of the one that it went back to.
            del stack[-1:]
            while stack:
                earlier = stack.pop()
                if earlier.action != "remove" and _value(earlier) == _value(change):
                    break
        stack.append(change)
    return stack


def _value(change: Change) -> dict[str, object]:
    """What a change sets an alias or a preset to."""
    return {
        "version": change.version,
        "weights": change.weights,
        "goal": change.goal,
        "follow": change.follow,
    }
