"""Who may call: tokens and their scopes, local users, and the hosts and origins that a browser may use."""

import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

from yoto_service.base.peers import Address, can_identify_peers, peer_uid
from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import Forbidden, InvalidInput, Unauthenticated, quote

Scope = Literal["predict", "manage"]

_SHORTEST_TOKEN = 8


@dataclass(frozen=True, slots=True)
class _Token:
    digest: bytes
    scope: Scope
    #: What stands for the token in a model's history.
    caller: str


class Access:
    """A server's access rules. Without tokens it listens on loopback, and serves only its own user."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._tokens = list(_tokens(settings))
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self.needs_token = bool(self._tokens)
        if not self.needs_token and not _is_loopback(settings.host):
            raise InvalidInput(
                f"host is {quote(settings.host)}, which other machines can reach, and there are no tokens; "
                "set YOTO_MANAGE_TOKENS, YOTO_PREDICT_TOKENS or YOTO_TOKEN_FILE, or listen on 127.0.0.1"
            )

    def check_token(self, authorization: str | None, needed: Scope) -> str:
        """Refuse a call unless its `Authorization` header grants the scope, and give the caller's name."""
        scheme, _, value = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated(
                "this server needs a token; send `Authorization: Bearer <token>` or set YOTO_TOKEN"
            )
        offered = _digest(value.strip())
        matches = [token for token in self._tokens if compare_digest(token.digest, offered)]
        if not matches:
            raise Unauthenticated("the token is not one of this server's; check YOTO_TOKEN")
        for token in matches:
            if token.scope in (needed, "manage"):
                return token.caller
        raise Forbidden("the token may only predict; use one with the manage scope")

    def digests(self) -> list[bytes]:
        """The SHA-256 of each token."""
        return [token.digest for token in self._tokens]

    def check_user(self, client: Address, server: Address) -> None:
        """Refuse a connection of another user. Root is let in, since it can act as anyone."""
        if can_identify_peers() and peer_uid(client, server) not in (os.geteuid(), 0):
            raise Forbidden(
                "this server has no tokens, so only the user who started it may call it; "
                "to let others in, start it with YOTO_PREDICT_TOKENS or YOTO_MANAGE_TOKENS"
            )

    def check_browser(self, host: str, origin: str | None) -> None:
        """Refuse a request that another site's page made a browser send.

        A form post or a fetch names that page in `Origin`. A page that points its own name at this machine
        (DNS rebinding) passes that check, but has its name in `Host`, and has no token.
        """
        name = _hostname(f"//{host}")
        if not self.needs_token and not _is_loopback(name) and name not in self._hosts:
            raise Forbidden(
                f"Host is {quote(host)}; call this server as localhost, or list it in YOTO_ALLOWED_HOSTS"
            )
        if origin is not None and origin.partition("://")[2] != host and _hostname(origin) not in self._hosts:
            raise Forbidden(
                f"Origin is {quote(origin)}, another site; if it is yours, list it in YOTO_ALLOWED_HOSTS"
            )


@cache
def local_caller() -> str:
    """The name of whoever calls a server that has no tokens."""
    try:
        return f"user:{pwd.getpwuid(os.geteuid()).pw_name}"
    except KeyError:
        return f"user:{os.geteuid()}"


def _tokens(settings: ServiceSettings) -> Iterator[_Token]:
    yield from (_token(value.get_secret_value(), "manage") for value in settings.manage_tokens)
    yield from (_token(value.get_secret_value(), "predict") for value in settings.predict_tokens)
    if settings.token_file is None:
        return
    try:
        lines = settings.token_file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InvalidInput(
            f"token_file: cannot read {settings.token_file} as text; check YOTO_TOKEN_FILE"
        ) from error
    entries = [words for words in map(str.split, lines) if words and not words[0].startswith("#")]
    if not entries:
        raise InvalidInput(f"token_file: {settings.token_file} holds no token; write one a line")
    for words in entries:
        match words:
            case ["predict", value, *label]:
                yield _token(value, "predict", " ".join(label))
            case ["manage", value, *label]:
                yield _token(value, "manage", " ".join(label))
            case [value]:
                yield _token(value, "manage")
            case _:
                raise InvalidInput(
                    "token_file: write each line as `predict <token>` or `manage <token>`, "
                    "with a label after it if you like"
                )


def _token(value: str, scope: Scope, label: str = "") -> _Token:
    if len(value) < _SHORTEST_TOKEN or not (value.isascii() and value.isprintable()):
        raise InvalidInput(
            f"tokens: each must be {_SHORTEST_TOKEN} or more ASCII characters; try `openssl rand -hex 24`"
        )
    digest = _digest(value)
    return _Token(digest, scope, label or f"token:{digest.hex()[:8]}")


def _digest(token: str) -> bytes:
    """Hash a token. Hashes have one length, so the time of a comparison does not reveal a token's."""
    return sha256(token.encode()).digest()


@lru_cache(64)
def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    if host in ("localhost", "127.0.0.1"):
        return True
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
