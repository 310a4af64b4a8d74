"""A connection to the HTTP API: JSON both ways, pages, and problem documents as exceptions."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from yoto_spec.api.problems import Problem
from yoto_spec.errors import InvalidInput, Unavailable, YotoError, quote
from yoto_spec.names import check_name
from yoto_spec.schema import REPLY, M, Page

DEFAULT_URL = "http://127.0.0.1:8000"

#: For calls that take as long as their data makes them.
PATIENT = httpx.Timeout(None, connect=5)


class Session:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`url` and `token` default to `YOTO_URL` and `YOTO_TOKEN`."""
        url = url or os.environ.get("YOTO_URL") or DEFAULT_URL
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        #: The server's address as messages show it, without the user and password of a proxy.
        self.url = re.sub(r"(?s)(?<=://).*@", "***@", url)
        token = (token or os.environ.get("YOTO_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the token holds characters that no token has; check YOTO_TOKEN")
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError(self.url)
            secure = parts.scheme == "https"
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(60, connect=5),
                transport=transport,
                # Plain HTTP has no certificate to verify, and loading the authorities is slow.
                verify=secure,
                # A proxy from the environment cannot reach this machine's loopback.
                trust_env=secure or parts.hostname not in ("localhost", "127.0.0.1", "::1"),
            )
        except (ValueError, httpx.InvalidURL):
            raise InvalidInput(f"url is {quote(self.url)}; write it like {DEFAULT_URL}") from None

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _open(self, method: str, path: str, body: object = None, **options: Any) -> Iterator[httpx.Response]:
        if body is not None:
            options["content"] = json.dumps(body, default=_plain, separators=(",", ":"))
            options["headers"] = {"Content-Type": "application/json", **options.get("headers", {})}
        options["params"] = {
            key: value for key, value in options.get("params", {}).items() if value is not None
        }
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.RequestError as error:
            raise Unavailable(
                f"no answer from {self.url} ({error or type(error).__name__}); "
                "start a server with `yoto up`, or give the address of one with --url or YOTO_URL"
            ) from error

    def _send(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        with self._open(method, path, body, **options) as response:
            return response.read()

    def _ask(self, reply: type[M], method: str, path: str, body: object = None, **options: Any) -> M:
        try:
            return reply.model_validate_json(self._send(method, path, body, **options), context=REPLY)
        except ValidationError as error:
            problem = "does not answer as this release of yoto-serve does; check the address, or upgrade"
            raise YotoError(f"{self.url} {problem}") from error

    def _members(self, page: type[Page[M]], path: str, **filters: object) -> Iterator[M]:
        cursor = None
        while True:
            part = self._ask(page, "GET", path, params={"cursor": cursor, **filters})
            yield from part.items
            if (cursor := part.next) is None:
                return

    def _error(self, response: httpx.Response) -> YotoError:
        try:
            return Problem.model_validate_json(response.read()).error()
        except ValidationError:
            kind = Unavailable if response.status_code in (502, 503, 504) else YotoError
            return kind(
                f"{self.url} answered {response.status_code}, and not as yoto-serve does; check the address"
            )


def route(*parts: object) -> str:
    """A path under /v1. Its parts are names or references, so none can lead to another route."""
    for part in parts:
        for name in str(part).split("@", 1):
            check_name(name, "the name")
    return "/v1/" + "/".join(map(str, parts))


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, bytes):
        return b64encode(value).decode()
    for method in ("tolist", "isoformat"):  # arrays and series; dates
        if hasattr(value, method):
            return getattr(value, method)()
    raise InvalidInput(f"{quote(value)} cannot be sent as JSON; give numbers, text, bytes, lists or arrays")
