"""The part of the HTTP interface that the API and `yoto serve` share."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic.json_schema import models_json_schema

from yoto_service.base.access import Access
from yoto_service.base.settings import ServiceSettings
from yoto_service.http import inference, oip
from yoto_service.http.inference import core_of
from yoto_service.http.middleware import AccessMiddleware
from yoto_service.http.problems import RESPONSES, answer_with_problems
from yoto_service.http.shortcut import Shortcut
from yoto_service.inference.service import InferenceService
from yoto_spec.api.problems import Problem

health = APIRouter(tags=["health"])


def base_app(settings: ServiceSettings, core: InferenceService) -> FastAPI:
    """Errors, access, health, metrics and inference.

    A router added under `/v1` needs no access dependency: the gate asks its callers for the `manage` scope.
    """
    app = FastAPIOffline(
        title="yoto-serve",
        summary="Train once, choose the trade-off per request.",
        version=version("yoto-serve"),
        redoc_url=None,
        responses=RESPONSES,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.core = core
    app.add_middleware(Shortcut, routers=[inference.router, oip.router])
    app.add_middleware(AccessMiddleware, access=Access(settings), limits=settings.limits)
    answer_with_problems(app)
    for router in (inference.router, oip.router, health):
        app.include_router(router)
    _document_tokens(app)
    return app


@health.get("/healthz")
async def live() -> dict[str, str]:
    """The process is running."""
    return {"status": "ok"}


@health.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """There are models loaded, or the store that they come from can be read."""
    await core_of(request).check_ready()
    return {"status": "ok"}


@health.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(await core_of(request).metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _document_tokens(app: FastAPI) -> None:
    describe = app.openapi

    def with_tokens() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        _, problems = models_json_schema(
            [(Problem, "validation")], ref_template="#/components/schemas/{model}"
        )
        schema["components"]["schemas"] |= problems["$defs"]
        schema["security"] = [{"token": []}, {}]
        return schema

    app.openapi = with_tokens  # type: ignore[method-assign]
