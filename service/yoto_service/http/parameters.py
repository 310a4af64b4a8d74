"""Uploading safetensors files for jobs to start from."""

from fastapi import APIRouter, Request, Response

from yoto_service.http.context import Api, Paging
from yoto_service.http.uploads import described, file_in, on_disk
from yoto_spec.api.management import Parameters
from yoto_spec.schema import Page

router = APIRouter(prefix="/v1/parameters", tags=["parameters"])


@router.post("", status_code=201, openapi_extra=described({}))
async def upload_parameters(api: Api, request: Request, response: Response) -> Parameters:
    """Add a network's tensors, whose `id` a job can give as `init_from`."""
    async with request.form(max_files=1, max_fields=1) as form:
        file = file_in(form, "net.safetensors")

        def add() -> Parameters:
            with on_disk(file) as source:
                return api.intake.add_parameters(source)

        parameters = await api.reading.run(add)
    response.headers["Location"] = f"{router.prefix}/{parameters.id}"
    return parameters


@router.get("")
def list_parameters(api: Api, window: Paging) -> Page[Parameters]:
    return api.parameters.list(*window)


@router.get("/{id}")
def get_parameters(api: Api, id: str) -> Parameters:
    return api.parameters.get(id)


@router.delete("/{id}", status_code=204)
def delete_parameters(api: Api, id: str, force: bool = False) -> None:
    """Needs `force` if a job that is unfinished, or can be resumed, starts from them."""
    if not force:
        api.dependents.check_parameters(api.parameters.get(id).id)
    api.parameters.delete(id)
