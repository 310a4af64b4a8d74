"""Changes to a model, each checked against the very state that it is appended to."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from anyio import from_thread

from yoto_service.management.context import Context
from yoto_service.management.promotion import check_move, check_preset
from yoto_spec.api.management import PresetRequest
from yoto_spec.errors import Unreadable
from yoto_spec.model.state import Alias, Change, ModelState, Preset
from yoto_store.blob.models import Guard


@dataclass(frozen=True)
class ModelEditor:
    """One caller's changes to one model. For `expect`, see `Guard`."""

    api: Context
    name: str
    caller: str

    async def set_alias(self, alias: str, version: int, expect: int | None, force: bool) -> Alias:
        guard = self._guard(expect, None if force else check_move)
        return await self.api.change(
            self.name, lambda: self.api.models.set_alias(self.name, alias, version, guard)
        )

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
                self.name, preset, guard, weights=value.weights, goal=value.goal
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
        check: Callable[[Context, ModelState, Change], Awaitable[None]] | None = None,
    ) -> Guard:
        """The store calls a check from its thread, and these checks need the event loop."""
        return Guard(self.caller, expect, partial(from_thread.run, check, self.api) if check else None)
