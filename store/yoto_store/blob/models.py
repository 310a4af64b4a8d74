"""Models: their versions, aliases, presets and evaluations.

A bundle is staged under `models/<name>/files/<job>/<attempt>/`, where nothing looks for it, and becomes a
version through one entry in the model's log.
"""

from collections.abc import Callable, Mapping
from hashlib import sha256
from uuid import uuid4

from yoto_spec.api.inference import DECOMPRESS
from yoto_spec.errors import Conflict, NotFound, Unreadable, quote, suggest
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Bundle, Manifest
from yoto_spec.model.state import Alias, Change, ModelState, ModelSummary, Preset, Staged, Version
from yoto_spec.names import LIVE, Ref, check_alias, check_name
from yoto_spec.schema import Page, Stored
from yoto_store.blob.files import Files
from yoto_store.blob.model_log import ModelLog
from yoto_store.blob.needs import UsedBy, check_unused, nobody
from yoto_store.paging import members, page

_MANIFEST = "manifest.json"


class _Evaluation(Stored):
    fronts: dict[str, Front]


class ModelStore:
    """Safe to share between threads, and between hosts that share the file store."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._log = ModelLog(files)

    def stage(self, name: str, bundle: Bundle, job: str, attempt: int = 1) -> Staged:
        prefix = f"models/{check_name(name, 'model')}/files/{check_name(job, 'job')}/{attempt}"
        manifest = bundle.manifest.model_dump_json().encode()
        # JSON has no NaN, so a manifest that holds one would be published and never load.
        Manifest.load(manifest, f"the model that {job} trained")
        for file, data in {**bundle.files, _MANIFEST: manifest}.items():
            self._files.put(f"{prefix}/{file}", data)
        return Staged(model=name, job=job, prefix=prefix, checksum=sha256(manifest).hexdigest())

    def publish(self, staged: Staged) -> int:
        """Make staged files a version, once for each job. A model's first version goes live."""

        def decide(state: ModelState) -> Change | None:
            if staged.job in state.published:
                return None
            alias = "" if state.versions else LIVE
            return Change(subject="version", version=len(state.published) + 1, files=staged, name=alias)

        return self._log.append(staged.model, decide).published[staged.job]

    def state(self, name: str) -> ModelState:
        """The model now. While nothing changes, this costs one read and gives the same object."""
        return self._existing(self._log.read(name))

    def resolve(self, ref: str) -> tuple[str, int]:
        """The model and the version that a reference such as `income@latest` stands for now."""
        name, selector = Ref.parse(ref)
        return name, self.state(name).version(selector)

    def list(self, cursor: str | None = None, limit: int = 100) -> Page[ModelSummary]:
        return page(
            (name for name in self._files.folders("models") if name > (cursor or "")), limit, self._summary
        )

    def manifest(self, name: str, version: int) -> Manifest:
        staged, what = self._version(name, version).files, f"model {name}@{version}"
        data = self._files.get(f"{staged.prefix}/{_MANIFEST}") or b""
        if sha256(data).hexdigest() != staged.checksum:
            raise Unreadable(f"{what} is damaged: {_MANIFEST} fails its checksum; restore it from a backup")
        return Manifest.load(data, what)

    def load(self, name: str, version: int) -> Bundle:
        manifest, prefix = self.manifest(name, version), self.folder(name, version)
        files = {file: self._files.get(f"{prefix}/{file}") or b"" for file in manifest.files}
        return Bundle(manifest, files).verified(f"model {name}@{version}")

    def set_alias(self, name: str, alias: str, version: int) -> Alias:
        def decide(state: ModelState) -> Change | None:
            if alias in state.aliases and state.aliases[alias].version == version:
                return None
            return Change(subject="alias", name=check_alias(alias), version=state.version(version))

        return self._change(name, decide).aliases[alias]

    def rollback_alias(self, name: str, alias: str) -> Alias:
        return self._change(name, lambda state: state.rollback("alias", alias)).aliases[alias]

    def delete_alias(self, name: str, alias: str) -> None:
        if alias == LIVE:
            raise Conflict(f"alias {LIVE} is what callers of {quote(name)} get; move it, or delete the model")
        self._change(
            name, lambda state: Change(subject="alias", action="remove", name=state.alias(alias).name)
        )

    def set_preset(
        self, name: str, preset: str, *, weights: dict[str, float] | None = None, goal: Goal | None = None
    ) -> Preset:
        def decide(state: ModelState) -> Change | None:
            if (now := state.presets.get(preset)) and (now.weights, now.goal) == (weights, goal):
                return None
            return Change(subject="preset", name=check_name(preset, "preset"), weights=weights, goal=goal)

        return self._change(name, decide).presets[preset]

    def rollback_preset(self, name: str, preset: str) -> Preset:
        return self._change(name, lambda state: state.rollback("preset", preset)).presets[preset]

    def delete_preset(self, name: str, preset: str) -> None:
        self._change(
            name, lambda state: Change(subject="preset", action="remove", name=state.preset(preset).name)
        )

    def save_evaluation(self, name: str, version: int, evaluation: str, fronts: Mapping[str, Front]) -> None:
        """Keep fronts that were measured on other rows, in place of any earlier ones by that name."""
        check_name(evaluation, "evaluation")
        key = f"{self.folder(name, version)}/evaluations/{uuid4().hex}.json"
        self._files.put(key, _Evaluation(fronts=dict(fronts)).model_dump_json().encode())
        self._change(
            name,
            lambda state: Change(
                subject="evaluation", name=evaluation, version=state.version(version), key=key
            ),
        )

    def evaluation(self, name: str, version: int, evaluation: str) -> dict[str, Front]:
        keys = self._version(name, version).evaluations
        if evaluation not in keys:
            raise NotFound(
                f"model {name}@{version} has no evaluation {quote(evaluation)}; {suggest(evaluation, keys)}"
            )
        data = self._files.get(keys[evaluation]) or b""
        return _Evaluation.load(data, f"evaluation {evaluation} of model {name}@{version}").fronts

    def delete_version(
        self, name: str, version: int, used_by: UsedBy = nobody, *, force: bool = False
    ) -> None:
        def decide(state: ModelState) -> Change:
            if named := [alias.name for alias in state.aliases.values() if alias.version == version]:
                raise Conflict(f"model {name}@{version} is in use as alias {named[0]}; move the alias first")
            self._check_spare(name, version, used_by, force)
            return Change(subject="version", action="remove", version=state.version(version))

        doomed = self._version(name, version)
        self._change(name, decide)
        self._files.delete_folder(doomed.files.prefix)

    def delete(self, name: str, used_by: UsedBy = nobody, *, force: bool = False) -> None:
        """Delete a model with all its versions. Its log stays, so that no number is given again."""

        def decide(state: ModelState) -> Change:
            for version in state.versions:
                self._check_spare(name, version, used_by, force)
            return Change(subject="model", action="remove")

        doomed = self.state(name).versions.values()
        self._change(name, decide)
        for version in doomed:
            self._files.delete_folder(version.files.prefix)

    def folder(self, name: str, version: int) -> str:
        """Where to keep what should go when a version does."""
        return self._version(name, version).files.prefix

    def _check_spare(self, name: str, version: int, used_by: UsedBy, force: bool) -> None:
        check_unused(f"model {name}@{version}", used_by(f"{name}@{version}"))
        if force:
            return
        try:
            is_codec = DECOMPRESS in self.manifest(name, version).operations
        except Unreadable as error:
            raise Conflict(f"{error}. It may be a codec that files depend on; delete it with force") from None
        if is_codec:
            raise Conflict(
                f"model {name}@{version} is a codec, and nothing else can decompress the files that "
                "it made; keep it, or delete it with force"
            )

    def _summary(self, name: str) -> ModelSummary | None:
        state = self._log.read(name)
        return state.summary() if state.versions else None

    def _change(self, name: str, decide: Callable[[ModelState], Change | None]) -> ModelState:
        return self._log.append(name, lambda state: decide(self._existing(state)))

    def _version(self, name: str, version: int) -> Version:
        state = self.state(name)
        return state.versions[state.version(version)]

    def _existing(self, state: ModelState) -> ModelState:
        if not state.versions:
            names = (name for name, _ in members(self._files.folders("models"), self._summary))
            raise NotFound(f"no model is called {quote(state.name)}; {suggest(state.name, names)}")
        return state
