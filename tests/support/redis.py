"""A real Redis for tests, run the way `yoto up` runs it.

with LocalRedis(home) as redis:
    settings = StoreSettings(home=home, redis_url=redis.url)
"""

import subprocess
import time
from pathlib import Path

from redis import Redis, RedisError

from yoto_store.jobs import local_redis


class LocalRedis:
    def __init__(self, home):
        self.home = home
        self.url = local_redis.url(home)
        self.process = None

    def start(self):
        self.process = subprocess.Popen(local_redis.command(self.home), stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while not self._answers():
            assert self.process.poll() is None, "Redis exited"
            assert time.monotonic() < deadline, "Redis did not start"
            time.sleep(0.01)

    def kill(self):
        """`kill -9`. Starting again finds whatever had been acknowledged."""
        self.process.kill()
        self.process.wait()
        Path(self.url.removeprefix("unix://")).unlink(missing_ok=True)

    def _answers(self):
        try:
            with Redis.from_url(self.url) as client:
                return client.ping()
        except RedisError:
            return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
