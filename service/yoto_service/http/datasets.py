"""Uploading, listing, sampling, settling and deleting datasets."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict

from yoto_engine.dataset.table import Table
from yoto_service.http.bodies import JsonReply
from yoto_service.http.context import Api, Paging
from yoto_service.http.uploads import READ_FIELDS, described, fields_of, file_in, on_disk
from yoto_spec.api.management import Sample
from yoto_spec.datasets import Dataset, ReadOptions
from yoto_spec.schema import Page, parse

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


@router.post("", status_code=201, openapi_extra=described({"name": {"type": "string"}, **READ_FIELDS}))
async def upload(api: Api, request: Request, response: Response) -> Dataset:
    """Add a table, a picture or an archive of pictures. Fields besides `name` settle an ambiguous file."""
    async with request.form(max_files=1, max_fields=32) as form:
        file = file_in(form, "a.csv")
        fields = fields_of(form)
        name = fields.pop("name", None)
        options = parse(ReadOptions, fields)

        def add() -> Dataset:
            with on_disk(file) as source:
                return api.intake.add(source, file.filename or "", options, name)

        dataset = await api.reading.run(add)
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return dataset


class Changes(ReadOptions):
    """The read options to change. Those that are left out stay, and so do the types of other columns."""

    model_config = ConfigDict(defer_build=False)  # FastAPI needs a body's schema when the route is made


@router.post("/{dataset}/settle", status_code=201)
async def settle(api: Api, dataset: str, body: Changes, response: Response) -> Dataset:
    """Read a dataset again with other options. It gets a new id; jobs keep the one that they pinned."""
    settled = await api.reading.run(lambda: api.intake.settle(dataset, body))
    response.headers["Location"] = f"{router.prefix}/{settled.id}"
    return settled


@router.get("")
def list_datasets(api: Api, window: Paging) -> Page[Dataset]:
    return api.datasets.list(*window)


@router.get("/{dataset}")
def get_dataset(api: Api, dataset: str) -> Dataset:
    """By id, or by name for its newest upload."""
    return api.datasets.get(dataset)


@router.get("/{dataset}/rows", response_model=Sample)
async def sample(
    api: Api,
    dataset: str,
    offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
) -> Response:
    """A few rows, in the form that `inputs` takes."""

    def read() -> Response:
        found = api.datasets.get(dataset)
        rows = np.arange(min(offset, found.rows), min(offset + limit, found.rows))
        with api.datasets.fetch(found) as path:
            columns = Table(path, found).cells([column.name for column in found.columns], rows)
        return JsonReply({"rows": len(rows), "columns": columns})

    return await api.reading.run(read)


@router.delete("/{dataset}", status_code=204)
def delete_dataset(api: Api, dataset: str, force: bool = False) -> None:
    """Delete one upload by its id, or all of a name. What a job or a version in use needs takes `force`."""
    api.datasets.delete(dataset, api.deletion_check(f"dataset {dataset}", force))
