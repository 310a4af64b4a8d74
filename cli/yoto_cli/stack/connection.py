"""Finding what a command should talk to. It is always the HTTP API, if need be within this process."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from yoto_cli.stack.homes import served_at
from yoto_client.http.client import Client
from yoto_client.http.session import DEFAULT_URL
from yoto_spec.errors import InvalidInput, Unavailable


def connect(url: str | None, home: Path | None, *, needs_queue: bool = False) -> Client:
    """Make a client for the first of these that applies.

    1. The server that `url` or YOTO_URL names.
    2. The `yoto up` that is running on the home folder.
    3. A server at the default address, unless a home or a store was named.
    4. The home folder itself, through an API within this process.
    """
    if url and home:
        raise InvalidInput("--url and --home each say where to look; give one")
    if not home:
        url = url or os.environ.get("YOTO_URL")
    if url:
        return Client(url)

    from yoto_store.settings import StoreSettings

    settings = StoreSettings(home=home) if home else StoreSettings()
    if url := served_at(settings.home):
        return Client(url)
    default = urlsplit(DEFAULT_URL)
    if not {"home", "store_url"} & settings.model_fields_set and is_listening(default.hostname, default.port):
        return Client(DEFAULT_URL)
    if needs_queue:
        raise Unavailable(
            f"no server is running on {settings.home}; start one with `yoto up`, "
            "give the address of another with --url, or train without one with `yoto train`"
        )

    from yoto_cli.stack.in_process import InProcess

    return Client("http://localhost", transport=InProcess(settings.home))


def is_listening(host: str | None, port: int | None) -> bool:
    try:
        socket.create_connection((host, port or 0), timeout=1).close()
    except OSError:
        return False
    return True


def from_here(host: str) -> str:
    """Give the address at which this machine reaches a server that listens on `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
