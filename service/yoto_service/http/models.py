"""Models, and their versions, aliases and presets."""

from anyio import to_thread
from fastapi import APIRouter

from yoto_service.http.context import Api, Paging
from yoto_service.http.promotion import check_move, check_preset
from yoto_spec.api.management import AliasRequest, PresetRequest
from yoto_spec.model.state import Alias, Change, ModelSummary, Preset, Version
from yoto_spec.names import Ref, check_name
from yoto_spec.schema import Page

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.get("")
def list_models(api: Api, window: Paging) -> Page[ModelSummary]:
    return api.models.list(*window)


@router.delete("/{ref}", status_code=204)
async def delete_model(api: Api, ref: str, force: bool = False) -> None:
    """`name` deletes the model with all that it has. `name@3` deletes one version. A codec needs `force`."""
    if "@" in ref:
        await delete_version(api, *await to_thread.run_sync(api.models.resolve, ref), force)
    else:
        await api.change(ref, lambda: api.models.delete(Ref.parse(ref).model, api.known_users, force=force))


@router.get("/{name}/versions")
def list_versions(api: Api, name: str, window: Paging) -> Page[Version]:
    return window.of_numbered(api.models.state(name).versions)


@router.delete("/{name}/versions/{version}", status_code=204)
async def delete_version(api: Api, name: str, version: int, force: bool = False) -> None:
    """Refused while an alias names the version or a job needs it. A codec needs `force`."""
    await api.change(name, lambda: api.models.delete_version(name, version, api.known_users, force=force))


@router.get("/{name}/history")
def history(api: Api, name: str, window: Paging) -> Page[Change]:
    """Every change to the model's versions, aliases, presets and evaluations, oldest first."""
    return window.of_numbered(dict(enumerate(api.models.state(name).history)))


@router.get("/{name}/aliases")
def list_aliases(api: Api, name: str, window: Paging) -> Page[Alias]:
    return window.of(api.models.state(name).aliases)


@router.get("/{name}/aliases/{alias}")
def get_alias(api: Api, name: str, alias: str) -> Alias:
    return api.models.state(name).alias(alias)


@router.put("/{name}/aliases/{alias}")
async def set_alias(api: Api, name: str, alias: str, body: AliasRequest) -> Alias:
    """Unless forced, moving an alias is refused if the version misses a preset or takes other inputs."""
    if not body.force:
        state = await to_thread.run_sync(api.models.state, name)
        await check_move(api, state, alias, state.version(body.version), inputs=True)
    return await api.change(name, lambda: api.models.set_alias(name, alias, body.version))


@router.post("/{name}/aliases/{alias}/rollback")
async def rollback_alias(api: Api, name: str, alias: str, force: bool = False) -> Alias:
    """Go back to the version before. Unless forced, this is refused if that version misses a preset."""
    if not force:
        state = await to_thread.run_sync(api.models.state, name)
        await check_move(api, state, alias, state.rollback("alias", alias).version, inputs=False)
    return await api.change(name, lambda: api.models.rollback_alias(name, alias))


@router.delete("/{name}/aliases/{alias}", status_code=204)
async def delete_alias(api: Api, name: str, alias: str) -> None:
    await api.change(name, lambda: api.models.delete_alias(name, alias))


@router.get("/{name}/presets")
def list_presets(api: Api, name: str, window: Paging) -> Page[Preset]:
    return window.of(api.models.state(name).presets)


@router.get("/{name}/presets/{preset}")
def get_preset(api: Api, name: str, preset: str) -> Preset:
    return api.models.state(name).preset(preset)


@router.put("/{name}/presets/{preset}")
async def set_preset(api: Api, name: str, preset: str, body: PresetRequest) -> Preset:
    """Name some weights, or a goal. The live version must be able to meet it."""
    change = Change(subject="preset", name=check_name(preset, "preset"), weights=body.weights, goal=body.goal)
    await check_preset(api, await to_thread.run_sync(api.models.state, name), change)
    return await api.change(
        name, lambda: api.models.set_preset(name, preset, weights=body.weights, goal=body.goal)
    )


@router.post("/{name}/presets/{preset}/rollback")
async def rollback_preset(api: Api, name: str, preset: str) -> Preset:
    """Go back to the value before. The live version must be able to meet it."""
    state = await to_thread.run_sync(api.models.state, name)
    await check_preset(api, state, state.rollback("preset", preset))
    return await api.change(name, lambda: api.models.rollback_preset(name, preset))


@router.delete("/{name}/presets/{preset}", status_code=204)
async def delete_preset(api: Api, name: str, preset: str) -> None:
    await api.change(name, lambda: api.models.delete_preset(name, preset))
