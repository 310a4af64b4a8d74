"""Models: their versions, aliases, presets and evaluations.

A bundle is staged under `models/<name>/files/<job>/<attempt>/`, where nothing looks for it, and becomes a
version through one entry in the model's log.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from uuid import uuid4

from yoto_spec.errors import Conflict, NotFound, Unreadable, quote, suggest
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Bundle, Manifest
from yoto_spec.model.monitoring import Followed, Logging
from yoto_spec.model.state import Alias, Change, ModelState, ModelSummary, Preset, Staged, Version
from yoto_spec.names import LIVE, Ref, check_alias, check_name
from yoto_spec.schema import Page, Stored
from yoto_store.blob.change_feed import ChangeFeed
from yoto_store.blob.files import Files
from yoto_store.blob.model_log import ModelLog
from yoto_store.paging import page

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Guard:
    """Who makes a change, and what must hold of the very state that it is appended to."""

    by: str = ""
    #: The version of the alias, or the revision of the preset, that the caller means to replace. 0 is none.
    expect: int | None = None
    #: Raises to refuse the change. It is called again if another writer comes first.
    check: Callable[[ModelState, Change], None] | None = None


UNGUARDED = Guard()


class _Evaluation(Stored):
    fronts: dict[str, Front]


class ModelStore:
    """Reads and changes models. Safe to share between threads, and between hosts with the same file store."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._log = ModelLog(files)

    def is_initialised(self) -> bool:
        """Whether a writer has used the file store. False for an empty or unmounted volume."""
        return self._files.is_initialised()

    def feed(self) -> ChangeFeed:
        """A new feed of changes to the states that this store has given out."""
        return ChangeFeed(self._files, self._log)

    def names(self) -> list[str]:
        """The names of the models, from one listing. Some may have been deleted, or have no version yet."""
        names = self._files.folders("models")
        if not names:
            self._files.check_mounted()
        return names

    def list(self, cursor: str | None = None, limit: int = 100) -> Page[ModelSummary]:
        return page((name for name in self.names() if name > (cursor or "")), limit, self._summary)

    def state(self, name: str) -> ModelState:
        """The model now. While nothing changes, this costs two small reads and gives the same object."""
        return self._existing(self._log.read(name))

    def history(self, name: str) -> Sequence[Change]:
        """Every change to a model, oldest first, even if the model has been deleted."""
        state = self._log.read(name)
        return state.history or self._existing(state).history

    def resolve(self, ref: str) -> tuple[str, int]:
        """The model and the version that a reference such as `income@latest` stands for now."""
        name, selector = Ref.parse(ref)
        return name, self.state(name).version(selector)

    def version(self, name: str, number: int) -> Version:
        state = self.state(name)
        return state.versions[state.version(number)]

    def folder(self, name: str, version: int) -> str:
        """A version's folder in the file store. Whatever is kept there is deleted with the version."""
        return self.version(name, version).files.prefix

    def manifest(self, name: str, version: int) -> Manifest:
        return self._manifest(self.version(name, version))

    def load(self, name: str, version: int) -> Bundle:
        found = self.version(name, version)
        manifest = self._manifest(found)
        files = {file: self._files.get(f"{found.files.prefix}/{file}") or b"" for file in manifest.files}
        return Bundle(manifest, files).verified(f"model {name}@{version}")

    def evaluation(self, name: str, version: int, evaluation: str) -> dict[str, Front]:
        keys = self.version(name, version).evaluations
        if evaluation not in keys:
            raise NotFound(
                f"model {name}@{version} has no evaluation {quote(evaluation)}; {suggest(evaluation, keys)}"
            )
        data = self._files.get(keys[evaluation]) or b""
        return _Evaluation.load(data, f"evaluation {evaluation} of model {name}@{version}").fronts

    def stage(self, name: str, bundle: Bundle, job: str, attempt: int = 1) -> Staged:
        """Write a bundle's files. The manifest goes last, so a folder that has one is complete."""
        prefix = f"models/{check_name(name, 'model')}/files/{check_name(job, 'job')}/{attempt}"
        manifest = bundle.manifest.model_dump_json().encode()
        # JSON has no NaN, so a manifest that holds one would be published and never load.
        Manifest.load(manifest, f"the model that {job} trained")
        for file, data in {**bundle.files, _MANIFEST: manifest}.items():
            self._files.put(f"{prefix}/{file}", data)
        return Staged(model=name, job=job, prefix=prefix, checksum=sha256(manifest).hexdigest())

    def publish(self, staged: Staged, *, submitted_at: datetime | None = None, by: str = "") -> int:
        """Make staged files a version, once for each job.

        A model's first version goes live, unless the model was deleted after the job was submitted.
        """

        def decide(state: ModelState) -> Change | None:
            deleted = submitted_at is not None and state.was_deleted_since(submitted_at)
            return _new_version(state, staged, "" if state.versions or deleted else LIVE, by)

        return self._log.append(staged.model, decide).published[staged.job]

    def set_alias(self, name: str, alias: str, version: int, guard: Guard = UNGUARDED) -> Alias:
        def decide(state: ModelState) -> Change | None:
            if alias in state.aliases and state.aliases[alias].version == version:
                return None
            return Change(subject="alias", name=check_alias(alias), version=state.version(version))

        return self._change(name, decide, guard).aliases[alias]

    def rollback_alias(self, name: str, alias: str, guard: Guard = UNGUARDED) -> Alias:
        return self._change(name, lambda state: state.rollback("alias", alias), guard).aliases[alias]

    def delete_alias(self, name: str, alias: str, guard: Guard = UNGUARDED) -> None:
        if alias == LIVE:
            raise Conflict(f"alias {LIVE} is what callers of {quote(name)} get; move it, or delete the model")
        self._change(
            name, lambda state: Change(subject="alias", action="remove", name=state.alias(alias).name), guard
        )

    def set_preset(
        self,
        name: str,
        preset: str,
        guard: Guard = UNGUARDED,
        *,
        weights: dict[str, float] | None = None,
        goal: Goal | None = None,
        follow: bool = False,
    ) -> Preset:
        def decide(state: ModelState) -> Change | None:
            current = state.presets.get(preset)
            if current and (current.weights, current.goal, current.follow) == (weights, goal, follow):
                return None
            return Change(
                subject="preset", name=check_name(preset, "preset"), weights=weights, goal=goal, follow=follow
            )

        return self._change(name, decide, guard).presets[preset]

    def move_preset(self, name: str, before: Preset, to: Followed) -> None:
        """Move a preset that follows outcomes, unless it or the live version has changed since `before`."""

        def decide(state: ModelState) -> Change:
            if state.presets.get(before.name) != before or state.version() != to.version:
                raise Conflict(f"preset {before.name} of model {name} changed while it was being measured")
            return Change(subject="preset", action="move", name=before.name, version=to.version, followed=to)

        self._change(name, decide, Guard(by="outcomes"))

    def rollback_preset(self, name: str, preset: str, guard: Guard = UNGUARDED) -> Preset:
        return self._change(name, lambda state: state.rollback("preset", preset), guard).presets[preset]

    def delete_preset(self, name: str, preset: str, guard: Guard = UNGUARDED) -> None:
        self._change(
            name,
            lambda state: Change(subject="preset", action="remove", name=state.preset(preset).name),
            guard,
        )

    def set_logging(self, name: str, logging: Logging | None, guard: Guard = UNGUARDED) -> None:
        """Start or stop logging a model's predictions."""

        def decide(state: ModelState) -> Change | None:
            if state.logging == logging:
                return None
            return Change(subject="logging", action="set" if logging else "remove", logging=logging)

        self._change(name, decide, guard)

    def save_evaluation(
        self, name: str, version: int, evaluation: str, fronts: Mapping[str, Front], guard: Guard = UNGUARDED
    ) -> None:
        """Keep fronts that were measured on other rows, in place of any earlier ones by that name."""
        check_name(evaluation, "evaluation")
        key = f"{self.folder(name, version)}/evaluations/{uuid4().hex}.json"
        self._files.put(key, _Evaluation(fronts=dict(fronts)).model_dump_json().encode())

        def decide(state: ModelState) -> Change:
            return Change(subject="evaluation", name=evaluation, version=state.version(version), key=key)

        try:
            self._change(name, decide, guard)
        except (Conflict, NotFound):
            self._files.delete(key)
            raise

    def delete_version(self, name: str, version: int, guard: Guard = UNGUARDED) -> None:
        def decide(state: ModelState) -> Change:
            if named := [alias.name for alias in state.aliases.values() if alias.version == version]:
                raise Conflict(f"model {name}@{version} is in use as alias {named[0]}; move the alias first")
            return Change(subject="version", action="remove", version=state.version(version))

        self._delete(name, decide, guard)

    def delete(self, name: str, guard: Guard = UNGUARDED) -> None:
        """Delete a model with all its versions. Its log stays, so no number is given out again."""
        self._delete(name, lambda _: Change(subject="model", action="remove"), guard)

    def repair(self, name: str, by: str = "") -> ModelState:
        """Go on without a log's lost entries, and publish again the complete bundles that it does not name.

        Those get new numbers and no alias, because nothing says which they had. A version without any
        files is dropped if a lost entry may have deleted it.
        """
        with self._files.reserve_released():
            self._log.repair(name, by)
            state = self._log.verify(name)
            for version in _published_before_a_gap(state):
                if not self._files.keys(version.files.prefix):
                    state = self._log.append(name, partial(_removal, version=version.version, by=by))
            for staged in self._complete_bundles(name):
                if staged.job not in state.published:
                    state = self._log.append(name, partial(_new_version, staged=staged, alias="", by=by))
        return state if state.history else self._existing(state)

    def _change(self, name: str, decide: Callable[[ModelState], Change | None], guard: Guard) -> ModelState:
        """The one way in which an existing model is changed."""

        def guarded(state: ModelState) -> Change | None:
            if (change := decide(self._existing(state))) is None:
                return None
            if guard.expect is not None:
                state.check_expected(change, guard.expect)
            if guard.check:
                guard.check(state, change)
            return change.model_copy(update={"by": guard.by, "at": datetime.now(UTC)})

        return self._log.append(name, guarded)

    def _delete(self, name: str, decide: Callable[[ModelState], Change], guard: Guard) -> None:
        """Log a deletion, and then remove the files of the versions that it took away."""
        before: dict[int, Version] = {}

        def remember(state: ModelState) -> Change:
            nonlocal before
            before = state.versions
            return decide(state)

        with self._files.reserve_released():
            after = self._change(name, remember, guard).versions
            for number in before.keys() - after.keys():
                self._files.delete_folder(before[number].files.prefix)

    def _complete_bundles(self, name: str) -> Sequence[Staged]:
        """The last complete bundle of each job that has staged one, oldest first."""
        keys = self._files.keys(f"models/{name}/files")
        bundles = {}
        for key in sorted(keys, key=keys.__getitem__):
            prefix, _, file = key.rpartition("/")
            if file == _MANIFEST and (manifest := self._files.get(key)):
                job = prefix.split("/")[3]
                checksum = sha256(manifest).hexdigest()
                bundles[job] = Staged(model=name, job=job, prefix=prefix, checksum=checksum)
        return [*bundles.values()]

    def _manifest(self, version: Version) -> Manifest:
        what = f"model {version.files.model}@{version.version}"
        data = self._files.get(f"{version.files.prefix}/{_MANIFEST}") or b""
        if sha256(data).hexdigest() != version.files.checksum:
            raise Unreadable(f"{what} is damaged: {_MANIFEST} fails its checksum; restore it from a backup")
        return Manifest.load(data, what)

    def _summary(self, name: str) -> ModelSummary | None:
        try:
            state = self._log.read(name)
        except Unreadable as error:
            written = max(self._files.keys(f"models/{name}").values(), default=datetime.now(UTC))
            return ModelSummary(
                name=name, versions=[], aliases={}, presets=[], updated_at=written, error=str(error)
            )
        return state.summary() if state.versions else None

    def _existing(self, state: ModelState) -> ModelState:
        if state.versions:
            return state
        if state.last_deletion:
            raise NotFound(
                f"no model is called {quote(state.name)} any longer; its history says who deleted it"
            )
        names = self.names()
        if state.name in names and not state.history and self._complete_bundles(state.name):
            raise NotFound(
                f"model {state.name} has files but no log. Unless a job is about to publish it, restore the "
                f"log from a backup, or go on without it with `yoto models repair {state.name}`"
            )
        others = (name for name in names if name != state.name and not self._is_known_deleted(name))
        raise NotFound(f"no model is called {quote(state.name)}; {suggest(state.name, others)}")

    def _is_known_deleted(self, name: str) -> bool:
        """Asks only the cache, so that a hint costs no request for each model."""
        state = self._log.cached(name)
        return state is not None and not state.versions


def _published_before_a_gap(state: ModelState) -> list[Version]:
    gaps = [index for index, change in enumerate(state.history) if change.action == "lost"]
    numbers = {change.version for change in state.history[: max(gaps, default=0)] if change.files}
    return [version for number, version in state.versions.items() if number in numbers]


def _removal(state: ModelState, version: int, by: str) -> Change | None:
    if version not in state.versions:
        return None
    return Change(subject="version", action="remove", version=version, by=by)


def _new_version(state: ModelState, staged: Staged, alias: str, by: str) -> Change | None:
    if staged.job in state.published:
        return None
    return Change(subject="version", version=state.last_number + 1, files=staged, name=alias, by=by)
