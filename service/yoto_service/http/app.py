"""`yoto api`: every HTTP route, for management and for inference."""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import structlog
from anyio import to_thread
from fastapi import Depends, FastAPI, Request
from pydantic.warnings import UnsupportedFieldAttributeWarning

from yoto_service import web
from yoto_service.base.json_text import load_json
from yoto_service.base.listening import run_servers
from yoto_service.base.settings import ServiceSettings
from yoto_service.base.siblings import Siblings
from yoto_service.http import audits, datasets, evaluations, jobs, models, monitoring, parameters, scoring
from yoto_service.http.base import base_app
from yoto_service.http.server import http_server
from yoto_service.management.context import Context
from yoto_service.management.upkeep import Upkeep
from yoto_spec.config.logs import configure_logging
from yoto_spec.errors import Unavailable, YotoError
from yoto_store.jobs import attempts

log = structlog.get_logger()


def api_app(context: Context) -> FastAPI:
    # FastAPI silences this as it builds a body's validator, but ours are built later, on first use.
    warnings.simplefilter("ignore", UnsupportedFieldAttributeWarning)
    app = base_app(context.settings, context.inference)
    app.state.context = context
    app.include_router(web.router)
    app.include_router(datasets.router)
    app.include_router(parameters.router)
    app.include_router(models.uploads)
    app.include_router(scoring.router)
    for router in (jobs.router, models.router, evaluations.router, audits.router, monitoring.router):
        app.include_router(router, dependencies=[Depends(_strict_json)])
    return app


async def _strict_json(request: Request) -> None:
    """Refuse half a surrogate pair, which FastAPI accepts but which cannot be stored or sent back."""
    if body := await request.body():
        load_json(body, "the body")


def run_api(settings: ServiceSettings) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the calls in progress."""
    configure_logging()
    context = Context(settings)
    if settings.metrics_dir:
        context.inference.metrics.siblings = Siblings(settings.metrics_dir)
    with closing(context.jobs):
        context.jobs.check()
        try:
            context.files.initialise()
        except Unavailable as error:  # a full disk can only be freed through a running API
            log.warning("starting without the file store", cause=str(error))
        run_servers(_serving(context))


@asynccontextmanager
async def _serving(context: Context) -> AsyncIterator[int]:
    async with http_server(context.settings, api_app(context)) as port:
        upkeep = Upkeep(context)
        context.inference.metrics.add(upkeep)
        chores = [asyncio.create_task(_reconcile(context)), asyncio.create_task(upkeep.run())]
        try:
            yield port
        finally:
            context.closing.set()
            for chore in chores:
                chore.cancel()


async def _reconcile(context: Context) -> None:
    """Requeue the jobs of dead workers. Workers do this too, but the last of them may have died."""
    while True:
        await asyncio.sleep(context.settings.lease_seconds)
        with suppress(YotoError):
            await to_thread.run_sync(attempts.reconcile, context.jobs.records)
