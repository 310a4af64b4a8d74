"""Connecting to Redis, and checking that it is fit to hold jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis import ReadOnlyError, Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from yoto_spec.errors import InvalidInput, Unavailable
from yoto_store.jobs import local_redis
from yoto_store.settings import StoreSettings


def connect(settings: StoreSettings) -> Redis:
    """Make a client that fails promptly. A caller that can wait for Redis retries its whole transaction."""
    try:
        return Redis.from_url(
            settings.redis_url or local_redis.url(settings.home),
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=2,
            socket_timeout=5,
            max_connections=10_000,
        )
    except ValueError:
        raise InvalidInput("YOTO_REDIS_URL is not valid; write it like redis://host:6379/0") from None


@contextmanager
def reachable(redis: Redis) -> Iterator[None]:
    """Turn Redis's errors into `Unavailable`."""
    try:
        yield
    except RedisError as error:
        if isinstance(error, ReadOnlyError):
            reconnect(redis)
        raise Unavailable(f"Redis cannot be used ({error}); check that it runs, and try again") from error


def reconnect(redis: Redis) -> None:
    """Close the idle connections. After a failover they lead to the old primary, and new ones do not."""
    redis.connection_pool.disconnect(inuse_connections=False)


def check_primary(redis: Redis) -> None:
    """Raise `Unavailable` unless Redis answers and is not a replica."""
    for _ in range(2):
        if info(redis, "replication").get("role") != "slave":
            return
        reconnect(redis)
    raise Unavailable("Redis cannot be used (it is a read-only replica); point YOTO_REDIS_URL at the primary")


def eviction_problem(redis: Redis) -> str | None:
    """Say why Redis could drop jobs when it is full, if it could. Hosted servers allow INFO, not CONFIG."""
    policy = info(redis, "memory").get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return None
    return f"Redis has maxmemory-policy {policy}, so it could drop accepted jobs; set it to noeviction"


def cap_expiry(redis: Redis, key: str, seconds: float) -> None:
    """Make a key expire within `seconds`. Expiry follows Redis's wall clock, which can step back."""
    most = round(seconds * 1000)
    if redis.pttl(key) > most:
        redis.pexpire(key, most)


def info(redis: Redis, section: str) -> dict[str, Any]:
    with reachable(redis):
        return redis.info(section)
