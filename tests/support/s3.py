"""moto's S3 server on loopback."""

import os
import socket
import subprocess
import sys
import time
from uuid import uuid4

import httpx


class LocalS3:
    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{port}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while True:
            assert self.process.poll() is None, "moto exited"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return self
            time.sleep(0.05)

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def new_bucket(self, monkeypatch):
        """A `YOTO_STORE_URL`, with the variables that lead to this server and to nothing else.

        A client without credentials would ask the cloud's metadata address for some, so it gets dummy ones.
        """
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", self.endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        bucket = uuid4().hex
        httpx.put(f"{self.endpoint}/{bucket}", trust_env=False, timeout=60).raise_for_status()
        return f"s3://{bucket}/yoto"
