"""The web page: the files in `static`, served as they are. It calls the same routes as any other client."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

_FILES = StaticFiles(directory=Path(__file__).with_name("static"))

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to read any string as markup, so users' text can only be text.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    # Each file is revalidated, so that an upgrade never leaves a browser with modules from two releases.
    "Cache-Control": "no-cache",
}


async def _serve(request: Request) -> Response:
    response = await _FILES.get_response(request.path_params.get("file", "index.html"), request.scope)
    response.headers.update(_HEADERS)
    return response


router = APIRouter()
router.add_route("/", _serve, include_in_schema=False)
router.add_route("/static/{file:path}", _serve, include_in_schema=False)
