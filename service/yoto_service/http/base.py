"""The part of the HTTP interface that the API and `yoto serve` share."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from yoto_service.base.access import Access
from yoto_service.base.settings import ServiceSettings
from yoto_service.http import inference, oip
from yoto_service.http.inference import service_of
from yoto_service.http.middleware import AccessMiddleware
from yoto_service.http.plain_routes import PlainRouter, openapi_paths
from yoto_service.http.problems import RESPONSES, answer_with_problems
from yoto_service.inference.service import InferenceService
from yoto_spec.api.problems import Problem

_PLAIN_ROUTES = [*inference.plain_routes, *oip.plain_routes]

health = APIRouter(tags=["health"])


def base_app(settings: ServiceSettings, service: InferenceService) -> FastAPI:
    """An app with errors, access control, health, metrics and inference.

    A router added under `/v1` needs no access dependency: the middleware asks for the `manage` scope.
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
    app.state.service = service
    # The middleware that is added last is the first that a request meets.
    app.add_middleware(PlainRouter, routes=_PLAIN_ROUTES, service=service)
    app.add_middleware(AccessMiddleware, access=Access(settings), limits=settings.limits)
    answer_with_problems(app)
    for router in (inference.router, oip.router, health):
        app.include_router(router)
    _complete_openapi(app)
    return app


@health.get("/healthz")
async def live() -> dict[str, str]:
    """The process is running."""
    return {"status": "ok"}


@health.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """The file store is initialised and, if it has models, one of them can answer."""
    await service_of(request).readiness.check()
    return {"status": "ok"}


@health.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(await service_of(request).metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _complete_openapi(app: FastAPI) -> None:
    """Add what FastAPI does not know of to its document: the plain routes, problems and tokens."""
    describe = app.openapi

    def describe_all() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        document = describe()
        models: list[type[BaseModel]] = [Problem]
        models += [model for route in _PLAIN_ROUTES for model in (route.body, route.reply) if model]
        _, schemas = models_json_schema(
            [(model, "validation") for model in models],
            ref_template="#/components/schemas/{model}",
        )
        document["paths"] = openapi_paths(_PLAIN_ROUTES) | document["paths"]
        components = document["components"]
        components["schemas"] = schemas["$defs"] | components["schemas"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document

    app.openapi = describe_all  # type: ignore[method-assign]
