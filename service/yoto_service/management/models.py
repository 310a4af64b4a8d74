"""Changes to a model, each checked against the very state that it is appended to."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from anyio import from_thread

from yoto_engine.inference.trial import read_pushed
from yoto_service.management.context import Context
from yoto_service.management.monitoring import check_loggable
from yoto_service.management.promotion import check_move, check_preset, check_quality
from yoto_spec.api.management import PresetRequest, Promotion
from yoto_spec.errors import Conflict, Unreadable
from yoto_spec.model.monitoring import Logging
from yoto_spec.model.state import Alias, Change, ModelState, Preset, Version
from yoto_spec.names import check_name
from yoto_store.blob.models import Guard


@dataclass(frozen=True)
class ModelEditor:
    """One caller's changes to one model. For `expect`, see `Guard`."""

    api: Context
    name: str
    caller: str

    async def push(self, file: Path) -> Version:
        """Add a version from a file that `save` wrote. It is untrusted, and is tried before it is kept."""
        models, name = self.api.models, check_name(self.name, "model")
        staged = await self.api.reading.run(
            lambda: models.stage(
                name, read_pushed(file, self.api.settings.limits), f"push-{uuid4().hex[:16]}"
            )
        )

        def publish() -> Version:
            number = models.publish(staged, by=self.caller)
            return models.version(name, number)

        return await self.api.change(name, publish)

    async def set_alias(self, alias: str, version: int, expect: int | None, force: bool) -> Promotion:
        notes: list[str] = []

        async def check(api: Context, state: ModelState, change: Change) -> None:
            nonlocal notes
            await check_move(api, state, change)
            notes = await check_quality(api, state, change)

        guard = self._guard(expect, None if force else check)
        moved = await self.api.change(
            self.name, lambda: self.api.models.set_alias(self.name, alias, version, guard)
        )
        return Promotion(**dict(moved), notes=notes)

    async def rollback_alias(self, alias: str, expect: int | None, force: bool) -> Alias:
        guard = self._guard(expect, None if force else check_move)
        return await self.api.change(
            self.name, lambda: self.api.models.rollback_alias(self.name, alias, guard)
        )

    async def delete_alias(self, alias: str, expect: int | None) -> None:
        guard = self._guard(expect)
        await self.api.change(self.name, lambda: self.api.models.delete_alias(self.name, alias, guard))

    async def set_preset(self, preset: str, value: PresetRequest, expect: int | None) -> Preset:
        guard = self._guard(expect, check_preset)
        return await self.api.change(
            self.name,
            lambda: self.api.models.set_preset(
                self.name, preset, guard, weights=value.weights, goal=value.goal, follow=value.follow
            ),
        )

    async def rollback_preset(self, preset: str, expect: int | None) -> Preset:
        guard = self._guard(expect, check_preset)
        return await self.api.change(
            self.name, lambda: self.api.models.rollback_preset(self.name, preset, guard)
        )

    async def delete_preset(self, preset: str, expect: int | None) -> None:
        guard = self._guard(expect)
        await self.api.change(self.name, lambda: self.api.models.delete_preset(self.name, preset, guard))

    async def set_logging(self, logging: Logging | None) -> None:
        def check(state: ModelState, change: Change) -> None:
            following = [preset.name for preset in state.presets.values() if preset.follow]
            if logging is not None:
                check_loggable(self.api.models.manifest(self.name, state.version()))
            elif following:
                raise Conflict(f"preset {following[0]} follows outcomes; save it without follow first")

        guard = Guard(self.caller, check=check)
        await self.api.change(self.name, lambda: self.api.models.set_logging(self.name, logging, guard))

    async def delete_version(self, version: int, force: bool) -> None:
        def check(state: ModelState, change: Change) -> None:
            self.api.dependents.check_version(self.name, version)

        guard = Guard(self.caller, check=None if force else check)
        await self.api.change(self.name, lambda: self.api.models.delete_version(self.name, version, guard))

    async def delete(self, force: bool) -> None:
        """Delete the whole model. With `force`, that works even if its log has a gap."""
        models = self.api.models

        def check(state: ModelState, change: Change) -> None:
            self.api.dependents.check_model(state)

        def delete() -> None:
            guard = Guard(self.caller, check=None if force else check)
            try:
                models.delete(self.name, guard)
            except Unreadable:
                if not force:
                    raise
                if models.repair(self.name, self.caller).versions:
                    models.delete(self.name, guard)

        await self.api.change(self.name, delete)

    async def repair(self) -> ModelState:
        return await self.api.change(self.name, lambda: self.api.models.repair(self.name, self.caller))

    def _guard(
        self,
        expect: int | None,
        check: Callable[[Context, ModelState, Change], Coroutine[object, object, None]] | None = None,
    ) -> Guard:
        """The store calls a check from its thread, and these checks need the event loop."""
        if check is None:
            return Guard(self.caller, expect)
        return Guard(
            self.caller, expect, lambda state, change: from_thread.run(check, self.api, state, change)
        )
