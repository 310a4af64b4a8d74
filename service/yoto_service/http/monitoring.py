"""Routes for a model's prediction log, its outcomes, and what they say about its presets."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from yoto_service.http.context import Api
from yoto_service.http.models import Editor
from yoto_service.management import monitoring
from yoto_spec.api.management import OutcomesReply, OutcomesRequest
from yoto_spec.model.monitoring import Logging, Monitoring

router = APIRouter(prefix="/v1/models/{name}", tags=["monitoring"])

_PARQUET = "application/vnd.apache.parquet"


@router.put("/logging")
async def start_logging(editor: Editor, body: Logging) -> Logging:
    """Log every predicted row that has an id in the column `id_column` of its inputs."""
    await editor.set_logging(body)
    return body


@router.get("/logging")
def get_logging(api: Api, name: str) -> Logging:
    return monitoring.logging_of(api.models.state(name))


@router.delete("/logging", status_code=204)
async def stop_logging(editor: Editor) -> None:
    """What has been logged stays until its retention ends."""
    await editor.set_logging(None)


@router.get("/predictions", response_class=Response, responses={200: {"content": {_PARQUET: {}}}})
async def predictions(api: Api, name: str, limit: Annotated[int, Query(ge=1, le=10**6)] = 10_000) -> Response:
    """The newest logged predictions, as a Parquet file."""
    content = await api.reading.run(lambda: monitoring.newest_predictions(api, name, limit))
    return Response(content, media_type=_PARQUET)


@router.post("/outcomes", status_code=202)
def post_outcomes(api: Api, name: str, body: OutcomesRequest) -> OutcomesReply:
    """Say what really happened to some predicted rows. The next measurement uses it."""
    return OutcomesReply(rows=monitoring.add_outcomes(api, name, body))


@router.post("/monitoring")
async def monitor(api: Api, name: str) -> Monitoring:
    """Measure the goal presets on the newest outcomes now, and move those that follow them."""
    return await monitoring.monitor(api, name)


@router.get("/monitoring")
def last_monitoring(api: Api, name: str) -> Monitoring:
    """The last measurement. The API makes one every hour."""
    return monitoring.last_report(api, name)
