"""Who may call: tokens and their scopes, and the hosts and origins that a browser may use."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import Forbidden, InvalidInput, Unauthenticated, quote

Scope = Literal["predict", "manage"]

_SHORTEST_TOKEN = 8


class Access:
    """Without tokens, anyone on this machine may do anything, and nobody else can connect."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._digests = [(_digest(_usable(token)), scope) for token, scope in _tokens(settings)]
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self.needs_token = bool(self._digests)
        if not self.needs_token and not _is_loopback(settings.host):
            raise InvalidInput(
                f"host is {quote(settings.host)}, which other machines can reach, and there are no tokens; "
                "set YOTO_MANAGE_TOKENS, YOTO_PREDICT_TOKENS or YOTO_TOKEN_FILE, or listen on 127.0.0.1"
            )

    def check_token(self, authorization: str | None, needed: Scope) -> None:
        """Refuse a call whose `Authorization` header does not grant the scope."""
        if not self.needs_token:
            return
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated(
                "this server needs a token; send `Authorization: Bearer <token>` or set YOTO_TOKEN"
            )
        offered = _digest(token.strip())
        granted = [scope for digest, scope in self._digests if compare_digest(digest, offered)]
        if not granted:
            raise Unauthenticated("the token is not one of this server's; check YOTO_TOKEN")
        if needed not in granted and "manage" not in granted:
            raise Forbidden("the token may only predict; use one with the manage scope")

    def check_browser(self, host: str, origin: str | None) -> None:
        """Refuse what a page from elsewhere can make a browser send.

        A form post or a fetch names that page in `Origin`. A page that points its own name at this machine
        (DNS rebinding) passes that check, but has its name in `Host`, and has no token.
        """
        if (
            not self.needs_token
            and not _is_loopback(name := _hostname(f"//{host}"))
            and name not in self._hosts
        ):
            raise Forbidden(
                f"Host is {quote(host)}; call this server as localhost, or list it in YOTO_ALLOWED_HOSTS"
            )
        if origin is not None and origin.partition("://")[2] != host and _hostname(origin) not in self._hosts:
            raise Forbidden(
                f"Origin is {quote(origin)}, another site; if it is yours, list it in YOTO_ALLOWED_HOSTS"
            )


def _tokens(settings: ServiceSettings) -> Iterator[tuple[str, Scope]]:
    yield from ((token.get_secret_value(), "manage") for token in settings.manage_tokens)
    yield from ((token.get_secret_value(), "predict") for token in settings.predict_tokens)
    if settings.token_file is None:
        return
    try:
        lines = settings.token_file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InvalidInput(
            f"token_file: cannot read {settings.token_file} as text; check YOTO_TOKEN_FILE"
        ) from error
    entries = [words for line in lines if (words := line.split()) and not words[0].startswith("#")]
    if not entries:
        raise InvalidInput(f"token_file: {settings.token_file} holds no token; write one a line")
    for words in entries:
        match words:
            case ["predict", token]:
                yield token, "predict"
            case ["manage", token] | [token]:
                yield token, "manage"
            case _:
                raise InvalidInput(
                    "token_file: write each line as `predict <token>`, `manage <token>` or `<token>`"
                )


def _usable(token: str) -> str:
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InvalidInput(
            f"tokens: each must be {_SHORTEST_TOKEN} or more ASCII characters; try `openssl rand -hex 24`"
        )
    return token


def _digest(token: str) -> bytes:
    """Digests are all of one length, so the time of a comparison does not give away a token's length."""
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
