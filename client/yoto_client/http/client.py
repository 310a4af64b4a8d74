"""The client of the HTTP API."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from yoto_client.http.jobs import JobCalls
from yoto_client.http.monitoring import MonitoringCalls
from yoto_client.http.predictions import PredictionCalls
from yoto_client.http.session import PATIENT, route
from yoto_spec.api.inference import ModelInfo, ResolveReply
from yoto_spec.api.management import Comparison, Evaluation, Promotion
from yoto_spec.errors import NotFound
from yoto_spec.model.audits import Audit, AuditSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal, Resolution
from yoto_spec.model.state import Alias, Change, ModelSummary, Preset, Version
from yoto_spec.names import LIVE
from yoto_spec.schema import Page

AnyGoal = Goal | Mapping[str, object]


class Client(JobCalls, PredictionCalls, MonitoringCalls):
    """Every HTTP call. A refusal is raised as the `yoto_spec.errors` class that the server raised.

    A `ref` is `name`, `name@3`, `name@latest` or `name@<alias>`.

    A change to an alias or a preset raises `Conflict` unless it replaces what `expect` says: the alias's
    version or the preset's revision, or 0 if there should be none yet. By default the client looks that up
    just before, so of two changes that overlap, one is refused.
    """

    def resolve(self, ref: str, goal: AnyGoal) -> ResolveReply:
        return self._ask(ResolveReply, "POST", route("models", ref, "resolve"), {"goal": goal})

    def models(self) -> Iterator[ModelSummary]:
        return self._members(Page[ModelSummary], route("models"))

    def model(self, ref: str) -> ModelInfo:
        return self._ask(ModelInfo, "GET", route("models", ref))

    def front(self, ref: str, evaluation: str | None = None) -> Front:
        return self._ask(Front, "GET", route("models", ref, "front"), params={"evaluation": evaluation})

    def push(self, name: str, path: str | PathLike[str]) -> Version:
        """Add a version from the file that `model.save` wrote. A model's first version goes live."""
        with Path(path).open("rb") as file:
            versions = route("models", name, "versions")
            return self._ask(Version, "POST", versions, files={"file": file}, timeout=PATIENT)

    def delete_model(self, ref: str, *, force: bool = False) -> None:
        """`name@3` deletes one version, and `name` the whole model apart from its history.

        What is in production, is a codec or is needed by a job takes `force`.
        """
        self._send("DELETE", route("models", ref), params={"force": force})

    def repair_model(self, name: str) -> ModelSummary:
        """Go on without the lost entries of a model's log. Check its aliases and presets afterwards."""
        return self._ask(ModelSummary, "POST", route("models", name, "repair"))

    def versions(self, name: str) -> Iterator[Version]:
        return self._members(Page[Version], route("models", name, "versions"))

    def history(self, name: str) -> Iterator[Change]:
        """Every change to the model, oldest first, even if it has been deleted."""
        return self._members(Page[Change], route("models", name, "history"))

    def aliases(self, name: str) -> Iterator[Alias]:
        return self._members(Page[Alias], route("models", name, "aliases"))

    def promote(
        self, name: str, version: int, alias: str = LIVE, *, force: bool = False, expect: int | None = None
    ) -> Promotion:
        """Point an alias at a version. Unless forced, one that breaks callers or is worse is refused."""
        body = {"version": version, "force": force}
        params = {"expect": self._expected_version(name, alias, expect)}
        path = route("models", name, "aliases", alias)
        return self._ask(Promotion, "PUT", path, body, params=params, timeout=PATIENT)

    def rollback(
        self, name: str, alias: str = LIVE, *, force: bool = False, expect: int | None = None
    ) -> Alias:
        """Point an alias at the version that it named before."""
        params = {"force": force, "expect": self._expected_version(name, alias, expect)}
        return self._ask(Alias, "POST", route("models", name, "aliases", alias, "rollback"), params=params)

    def delete_alias(self, name: str, alias: str, *, expect: int | None = None) -> None:
        params = {"expect": self._expected_version(name, alias, expect)}
        self._send("DELETE", route("models", name, "aliases", alias), params=params)

    def presets(self, name: str) -> Iterator[Preset]:
        return self._members(Page[Preset], route("models", name, "presets"))

    def set_preset(
        self,
        name: str,
        preset: str,
        *,
        weights: Mapping[str, float] | None = None,
        goal: AnyGoal | None = None,
        follow: bool = False,
        expect: int | None = None,
    ) -> Preset:
        """Give a name to some weights, or to a goal. With `follow`, outcomes may move the goal's λ."""
        body = {"weights": weights, "goal": goal, **({"follow": True} if follow else {})}
        params = {"expect": self._expected_revision(name, preset, expect)}
        return self._ask(Preset, "PUT", route("models", name, "presets", preset), body, params=params)

    def rollback_preset(self, name: str, preset: str, *, expect: int | None = None) -> Preset:
        params = {"expect": self._expected_revision(name, preset, expect)}
        return self._ask(Preset, "POST", route("models", name, "presets", preset, "rollback"), params=params)

    def delete_preset(self, name: str, preset: str, *, expect: int | None = None) -> None:
        params = {"expect": self._expected_revision(name, preset, expect)}
        self._send("DELETE", route("models", name, "presets", preset), params=params)

    def evaluate(
        self, ref: str, dataset: str, *, by: str | None = None, name: str | None = None, force: bool = False
    ) -> Evaluation:
        """Measure the front on an uploaded dataset, and keep it under `name` for goals to rest on."""
        body = {"dataset": dataset, "by": by, "name": name, "force": force}
        return self._ask(Evaluation, "POST", route("models", ref, "evaluate"), body, timeout=PATIENT)

    def evaluation(self, ref: str, name: str) -> Evaluation:
        return self._ask(Evaluation, "GET", route("models", ref, "evaluations", name))

    def compare(self, ref: str, other: str, dataset: str | None = None, *, force: bool = False) -> Comparison:
        body = {"other": other, "dataset": dataset, "force": force}
        return self._ask(Comparison, "POST", route("models", ref, "compare"), body, timeout=PATIENT)

    def tune(self, ref: str, loss: str | None = None) -> Resolution:
        return self._ask(Resolution, "POST", route("models", ref, "tune"), {"loss": loss}, timeout=PATIENT)

    def start_audit(self, ref: str, settings: AuditSpec | Mapping[str, object] | None = None) -> Audit:
        """Queue an audit's fixed-λ jobs, other than those that have a result already."""
        return self._ask(Audit, "POST", route("models", ref, "audit"), settings, timeout=PATIENT)

    def audit(self, ref: str, audit_id: str) -> Audit:
        return self._ask(Audit, "GET", route("models", ref, "audits", audit_id))

    def audits(self, ref: str) -> Iterator[Audit]:
        return self._members(Page[Audit], route("models", ref, "audits"))

    def export(
        self,
        ref: str,
        *,
        weights: Mapping[str, float] | None = None,
        goal: AnyGoal | None = None,
        preset: str | None = None,
        operation: str | None = None,
    ) -> bytes:
        """An ONNX file: at one λ if one is chosen, and otherwise with λ as an input."""
        body = {"weights": weights, "goal": goal, "preset": preset, "operation": operation}
        return self._send("POST", route("models", ref, "export"), body, timeout=PATIENT)

    def _expected_version(self, name: str, alias: str, expect: int | None) -> int:
        if expect is not None:
            return expect
        try:
            return self._ask(Alias, "GET", route("models", name, "aliases", alias)).version
        except NotFound:
            return 0

    def _expected_revision(self, name: str, preset: str, expect: int | None) -> int:
        if expect is not None:
            return expect
        try:
            return self._ask(Preset, "GET", route("models", name, "presets", preset)).revision
        except NotFound:
            return 0
