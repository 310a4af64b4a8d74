import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from yoto_spec.errors import Conflict
from yoto_store.jobs import local_redis


def test_it_is_private_and_durable(redis, jobs):
    config = jobs.records.redis.config_get("*")
    assert (config["port"], config["appendfsync"], config["maxmemory-policy"]) == (
        "0",
        "always",
        "noeviction",
    )
    assert stat.S_IMODE(Path(config["unixsocket"]).parent.stat().st_mode) == 0o700
    assert Path(config["dir"]) == redis.home / "redis"


def test_a_home_has_one_server(redis):
    with pytest.raises(Conflict, match="another --home"):
        local_redis.command(redis.home)


def test_callers_share_one_installation_and_redo_an_interrupted_one(tmp_path, monkeypatch):
    installs = []

    async def install(prefix):
        installs.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/valkey-server").write_text("whole")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(local_redis, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(local_redis, "_install", install)
    (tmp_path / "valkey/bin").mkdir(parents=True)
    (tmp_path / "valkey/bin/valkey-server").write_text("wh")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: local_redis.server().read_text(), range(4))) == {"whole"}
    assert len(installs) == 1
