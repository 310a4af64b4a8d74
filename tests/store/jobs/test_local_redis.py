import asyncio
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from yoto_spec.errors import Conflict, Unavailable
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


def test_a_download_that_hangs_ends_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(local_redis, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(local_redis, "_INSTALL_SECONDS", 0.01)
    monkeypatch.setattr("rattler.solve", lambda *_, **__: asyncio.Event().wait())
    with pytest.raises(Unavailable, match=r"not done after 0\.01 s.*redis-server on PATH"):
        local_redis.server()


def test_the_reserve_is_released_on_a_full_disk_and_taken_again_later(tmp_path, monkeypatch):
    (tmp_path / "redis").mkdir()
    for free, is_held in [(2**30, True), (2**22, True), (0, False), (2**23, False), (2**30, True)]:
        monkeypatch.setattr("shutil.disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        local_redis.keep_reserve(tmp_path)
        assert (tmp_path / "redis" / "reserve").exists() == is_held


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
