"""An S3 server on loopback: SeaweedFS if its `weed` is on PATH, and otherwise moto's imitation."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory
from uuid import uuid4

import boto3

from tests.support.serving import free_ports
from tests.support.waiting import wait_for
from yoto_cli.stack.connection import is_listening

# A client without credentials would ask the cloud's metadata address for some.
_DUMMY = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
_REGION = "us-east-1"


def _seaweedfs(port, folder):
    others = ["master.port", "volume.port", "filer.port"]
    others += [f"{name}.grpc" for name in (*others, "s3.port")]
    options = dict(zip(others, [each for each in free_ports(8) if each != port], strict=False)) | {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1000,
        "volume.max": 32,
        "filer.localSocket": f"{folder}/filer",
        "s3.localSocket": f"{folder}/s3",
        "s3.port": port,
        "s3.port.iceberg": 0,
    }
    return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


def _moto(port, _):
    return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]


class LocalS3:
    def __enter__(self):
        (port,) = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{port}"
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory())
            self._process = subprocess.Popen(
                (_seaweedfs if shutil.which("weed") else _moto)(port, folder),
                env={name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
                | _DUMMY,
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            wait_for(lambda: self._is_listening(port))
            self._make_bucket()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_bucket(self, monkeypatch):
        """An empty `YOTO_STORE_URL`, with the variables that lead to this server and to nothing else."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in (_DUMMY | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": _REGION}).items():
            monkeypatch.setenv(name, value)
        return f"s3://bucket/{uuid4().hex}"

    def _is_listening(self, port):
        assert self._process.poll() is None, "the S3 server exited"
        return is_listening("127.0.0.1", port)

    def _make_bucket(self):
        keys = {name.lower(): value for name, value in _DUMMY.items()}
        with closing(boto3.client("s3", _REGION, endpoint_url=self.endpoint, **keys)) as client:
            client.create_bucket(Bucket="bucket")
