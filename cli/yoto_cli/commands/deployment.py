"""What a deployment runs beside the servers: making tokens, and health checks."""

import socket
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Literal

import httpx
from typer import Argument

from yoto_cli.commands.servers import settings_from
from yoto_cli.output.files import replacing
from yoto_cli.output.terminal import say
from yoto_cli.stack.connection import from_here
from yoto_spec.errors import Unavailable

# Prometheus reads the predict token as a member of our group.
_MODES = {"manage": 0o600, "predict": 0o640}


def tokens(folder: Annotated[Path, Argument(help="Where to keep them.")]) -> None:
    """Make a manage token and a predict token, unless they exist, and the file for YOTO_TOKEN_FILE."""
    folder.mkdir(parents=True, exist_ok=True)
    for scope, mode in _MODES.items():
        if not (folder / scope).exists():
            _write(folder / scope, token_hex(24), mode)
    lines = [f"{scope} {(folder / scope).read_text().strip()}\n" for scope in _MODES]
    _write(folder / "tokens", "".join(lines), _MODES["manage"])
    say(f"the tokens are in {folder}")


def health(part: Annotated[Literal["api", "serve", "worker"], Argument(help="The part to check.")]) -> None:
    """Exit with 0 if a part that runs here, with the same YOTO_* variables, is ready."""
    settings = settings_from()
    if part == "worker":
        from yoto_store.jobs.store import JobStore

        workers = JobStore.open(settings).workers()
        if not any(worker.ready and worker.host == socket.gethostname() for worker in workers):
            raise Unavailable("no worker on this host is ready; see its log")
        return
    url = httpx.URL(
        scheme="https" if settings.tls_cert else "http",
        host=from_here(settings.host),
        port=settings.http_port,
    )
    try:
        # The certificate names the host as callers know it, and this check sends nothing secret.
        reply = httpx.get(url.join("/readyz"), verify=False, trust_env=False)
    except httpx.HTTPError as error:
        raise Unavailable(f"yoto {part} does not answer at {url}; see its log") from error
    if not reply.is_success:
        is_problem = reply.headers.get("content-type") == "application/problem+json"
        raise Unavailable(
            f"yoto {part} is not ready: {reply.json()['detail'] if is_problem else 'see its log'}"
        )


def _write(path: Path, text: str, mode: int) -> None:
    with replacing(path) as draft:
        draft.write_text(text)
        draft.chmod(mode)
