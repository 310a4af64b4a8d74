"""Scoring an uploaded file, as `yoto predict` scores a local one."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from yoto.v1 import inference_pb2 as pb
from yoto_service.http.context import Api
from yoto_service.http.uploads import READ_FIELDS, described, fields_of, file_in, on_disk
from yoto_service.inference.messages import MessageService
from yoto_service.management.scoring.scorer import Choice, Scorer
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput
from yoto_spec.model.goals import Goal
from yoto_spec.schema import parse

router = APIRouter(prefix="/v1/models", tags=["inference"])

_BLOCK = 2**20
#: Proxies refuse replies with long headers.
_MOST_NOTE_BYTES = 3500
_FIELDS = {
    "operation": {"type": "string"},
    "weights": {"type": "string", "description": 'JSON: `{"missed": 5}`'},
    "goal": {"type": "string", "description": 'JSON: `{"maximize": "accuracy"}`'},
    "preset": {"type": "string"},
    **READ_FIELDS,
}


class _Fields(ReadOptions):
    operation: str | None = None
    weights: dict[str, float] = {}
    goal: Goal | None = None
    preset: str | None = None


class CsvReply(StreamingResponse):
    media_type = "text/csv"


@router.post("/{ref}/score", response_class=CsvReply, openapi_extra=described(_FIELDS))
async def score(api: Api, ref: str, request: Request) -> CsvReply:
    """The file's rows with the outputs beside them, as CSV. The header `Yoto-Notes` lists remarks in JSON."""
    loop, service = asyncio.get_running_loop(), MessageService(api.inference)

    async def answer(message: pb.PredictRequest | pb.SweepRequest) -> Any:
        if isinstance(message, pb.SweepRequest):
            return await service.sweep(message, message.ByteSize())
        return await service.predict(message, message.ByteSize())

    def send(message: pb.PredictRequest | pb.SweepRequest) -> Any:
        return asyncio.run_coroutine_threadsafe(answer(message), loop).result()

    async with request.form(max_files=1, max_fields=32) as form:
        file = file_in(form, "new.csv")
        fields = parse(_Fields, fields_of(form, "weights", "goal"))
        choice = Choice([fields.weights], fields.goal, fields.preset)
        scorer = Scorer(send, await api.inference.describe(ref), fields.operation, choice)
        if scorer.gives_files:
            raise InvalidInput("this model gives files, which no CSV file holds; use `yoto predict`")
        options = ReadOptions.model_construct(
            **{name: getattr(fields, name) for name in ReadOptions.model_fields}
        )

        def run() -> CsvReply:
            with ExitStack() as cleanup, on_disk(file) as source:
                target = cleanup.enter_context(TemporaryFile("w+", encoding="utf-8", newline=""))
                scored = scorer.score(source, file.filename or "", options, api.settings.limits, target)
                cleanup.pop_all()  # from here on, the reply closes the file
            return CsvReply(
                _blocks(target), headers={"Yoto-Notes": _in_header(scored.warnings + scored.notes)}
            )

        return await api.reading.run(run)


def _blocks(file: IO[str]) -> Iterator[str]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _BLOCK), "")


def _in_header(notes: list[str]) -> str:
    """As many of the first notes as fit, in ASCII."""
    kept: list[str] = []
    for note in notes:
        if len(json.dumps([*kept, note[:500]])) <= _MOST_NOTE_BYTES:
            kept.append(note[:500])
    return json.dumps(kept)
