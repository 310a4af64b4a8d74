"""Routes for models, and their versions, aliases and presets."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request, Response

from yoto_service.http.context import Api, Caller, Paging
from yoto_service.http.uploads import described, file_in, on_disk
from yoto_service.management.models import ModelEditor
from yoto_spec.api.management import AliasRequest, PresetRequest, Promotion
from yoto_spec.errors import InvalidInput
from yoto_spec.model.state import Alias, Change, ModelSummary, Preset, Version
from yoto_spec.schema import Page

router = APIRouter(prefix="/v1/models", tags=["models"])
#: The routes whose bodies are not JSON.
uploads = APIRouter(prefix="/v1/models", tags=["models"])


async def _editor(api: Api, name: str, caller: Caller) -> ModelEditor:
    return ModelEditor(api, name, caller)


async def _refuse_expect(request: Request) -> None:
    """A caller who gives `expect` counts on a check, so a route that makes none must not go ahead."""
    if "expect" in request.query_params:
        raise InvalidInput("expect is only for a change to an alias or a preset; leave it out")


NO_EXPECT = [Depends(_refuse_expect)]
Editor = Annotated[ModelEditor, Depends(_editor)]
ExpectedVersion = Annotated[
    int | None, Query(ge=0, description="Refuse unless the alias names this version now; 0 for a new alias.")
]
ExpectedRevision = Annotated[
    int | None, Query(ge=0, description="Refuse unless the preset has this revision now; 0 for a new preset.")
]


@router.get("")
def list_models(api: Api, window: Paging) -> Page[ModelSummary]:
    return api.models.list(*window)


@router.delete("/{ref}", status_code=204, dependencies=NO_EXPECT)
async def delete_model(api: Api, caller: Caller, ref: str, force: bool = False) -> None:
    """`name@3` deletes one version. `name` deletes all but the history, and needs `force` if it is live."""
    if "@" in ref:
        name, version = await to_thread.run_sync(api.models.resolve, ref)
        await ModelEditor(api, name, caller).delete_version(version, force)
    else:
        await ModelEditor(api, ref, caller).delete(force)


@router.post("/{name}/repair", dependencies=NO_EXPECT)
async def repair(editor: Editor) -> ModelSummary:
    """Go on without the lost entries of the model's log. Check its aliases and presets afterwards."""
    return (await editor.repair()).summary()


@router.get("/{name}/versions")
def list_versions(api: Api, name: str, window: Paging) -> Page[Version]:
    return window.of_numbered(api.models.state(name).versions)


@uploads.post("/{name}/versions", status_code=201, dependencies=NO_EXPECT, openapi_extra=described({}))
async def push_version(editor: Editor, request: Request, response: Response) -> Version:
    """Add a version from the file that `model.save` wrote. Only a model's first version goes live at once."""
    async with request.form(max_files=1, max_fields=1) as form:
        with on_disk(file_in(form, "model.zip")) as path:
            version = await editor.push(path)
    response.headers["Location"] = f"{router.prefix}/{editor.name}@{version.version}"
    return version


@router.delete("/{name}/versions/{version}", status_code=204, dependencies=NO_EXPECT)
async def delete_version(editor: Editor, version: int, force: bool = False) -> None:
    """Refused while an alias names the version. A codec, or a version that is needed, takes `force`."""
    await editor.delete_version(version, force)


@router.get("/{name}/history")
def history(api: Api, name: str, window: Paging) -> Page[Change]:
    """Every change to the model and who made it, oldest first. It outlives the model."""
    return window.of_numbered(dict(enumerate(api.models.history(name))))


@router.get("/{name}/aliases")
def list_aliases(api: Api, name: str, window: Paging) -> Page[Alias]:
    return window.of(api.models.state(name).aliases)


@router.get("/{name}/aliases/{alias}")
def get_alias(api: Api, name: str, alias: str) -> Alias:
    return api.models.state(name).alias(alias)


@router.put("/{name}/aliases/{alias}")
async def set_alias(
    editor: Editor, alias: str, body: AliasRequest, expect: ExpectedVersion = None
) -> Promotion:
    """Unless forced, a move is refused if the version misses a preset, takes other inputs or is worse."""
    return await editor.set_alias(alias, body.version, expect, body.force)


@router.post("/{name}/aliases/{alias}/rollback")
async def rollback_alias(
    editor: Editor, alias: str, expect: ExpectedVersion = None, force: bool = False
) -> Alias:
    """Go back to the version before. Unless forced, this is refused if that version misses a preset."""
    return await editor.rollback_alias(alias, expect, force)


@router.delete("/{name}/aliases/{alias}", status_code=204)
async def delete_alias(editor: Editor, alias: str, expect: ExpectedVersion = None) -> None:
    await editor.delete_alias(alias, expect)


@router.get("/{name}/presets")
def list_presets(api: Api, name: str, window: Paging) -> Page[Preset]:
    return window.of(api.models.state(name).presets)


@router.get("/{name}/presets/{preset}")
def get_preset(api: Api, name: str, preset: str) -> Preset:
    return api.models.state(name).preset(preset)


@router.put("/{name}/presets/{preset}")
async def set_preset(
    editor: Editor, preset: str, body: PresetRequest, expect: ExpectedRevision = None
) -> Preset:
    """Name some weights, or a goal. The live version must be able to meet it."""
    return await editor.set_preset(preset, body, expect)


@router.post("/{name}/presets/{preset}/rollback")
async def rollback_preset(editor: Editor, preset: str, expect: ExpectedRevision = None) -> Preset:
    """Go back to the value before. The live version must be able to meet it."""
    return await editor.rollback_preset(preset, expect)


@router.delete("/{name}/presets/{preset}", status_code=204)
async def delete_preset(editor: Editor, preset: str, expect: ExpectedRevision = None) -> None:
    await editor.delete_preset(preset, expect)
