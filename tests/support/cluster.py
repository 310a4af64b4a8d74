"""A real Redis and real workers, each worker with a home of its own, and the means to do them harm."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests.support.bundles import DEMAND, shop_columns, table_of
from tests.support.records import job_spec
from tests.support.redis import LocalRedis
from tests.support.stack import is_alive
from tests.support.waiting import wait_for
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings

RUN_WORKER = "from yoto_workers.worker import StoreSettings, work; work(StoreSettings())"

# Moments for `Cluster.trap`.
STAGING = r"before .*/manifest\.json"
DECIDED = r"before .*/log/"
PUBLISHED = r"after .*/log/"


def saving(step):
    return rf"before .*/checkpoints/.*-0*{step}$"


def saved(step):
    return rf"after .*/checkpoints/.*-0*{step}$"


class Cluster:
    def __init__(self, folder, store_url=None, lease_seconds=3):
        self.folder = folder
        self.redis = LocalRedis(folder)
        self.settings = StoreSettings(
            home=folder,
            store_url=store_url or str(folder / "store"),
            redis_url=self.redis.url,
            lease_seconds=lease_seconds,
        )
        self.files = Files.open(self.settings)
        self.models = ModelStore(self.files)
        self.jobs = JobStore.open(self.settings)
        self.log = folder / "workers.log"
        self._traps = folder / "traps"
        self._traps.mkdir()
        self._caught = set()
        self._workers = []
        self._submitted = 0
        table = table_of(shop_columns(rows=300))
        self._dataset = DatasetStore(self.files).add("shop", table.path, table.profile)

    def __enter__(self):
        self._stack = ExitStack()
        self._stack.enter_context(self.redis)
        self._stack.enter_context(closing(self.jobs))
        self._stack.callback(lambda: [self.kill(worker) for worker in self.workers])
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def workers(self):
        return [worker for worker in self._workers if worker.poll() is None]

    def start_worker(self, **settings):
        home = self.folder / f"home-{len(self._workers)}"
        settings = self.settings.model_dump(exclude_none=True) | {"home": home} | settings
        variables = {f"YOTO_{name.upper()}": str(value) for name, value in settings.items()} | {
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(Path(__file__).with_name("traps")),
            "TORCHINDUCTOR_CACHE_DIR": "",  # torch sets it in any test process that has exported a model
            "TRAPS": str(self._traps),
        }
        with self.log.open("a") as log:
            worker = subprocess.Popen(
                [sys.executable, "-c", RUN_WORKER], env=os.environ | variables, stderr=log
            )
        self._workers.append(worker)
        return worker

    def kill(self, worker):
        """`kill -9` a worker alone, and see the processes under it follow."""
        under = family(worker)[1:]
        worker.kill()
        worker.wait()
        wait_for(lambda: not any(map(is_alive, under)))

    def submit(self, **fields):
        return self.jobs.submit(self.spec(**fields)).id

    def spec(self, **fields):
        """A job of 100 steps with a checkpoint every 20, for a model of its own."""
        self._submitted += 1
        defaults = {
            "model": f"model-{self._submitted}",
            "dataset": self._dataset.id,
            "task": DEMAND | {"hidden": [8], "dropout": 0.1},
            "steps": 100,
            "batch_size": 32,
            "validate_every": 50,
            "checkpoint_every": 20,
        }
        return job_spec(**defaults | fields)

    def finished(self, job_id):
        return wait_for(lambda: (job := self.jobs.get(job_id)).finished and job)

    def weights(self, job_id):
        """The parameters that a job ends up publishing, having checked that it did so once."""
        job = self.finished(job_id)
        assert (job.status, job.error) == ("succeeded", None)
        assert list(self.models.state(job.model).versions) == [job.version] == [1]
        return self.models.load(job.model, job.version).files["parameters.safetensors"]

    def trap(self, moment):
        (self._traps / "draft").write_text(moment)
        (self._traps / "draft").rename(self._traps / "set")

    def sprung(self):
        held = {int(path.suffix[1:]) for path in self._traps.glob("sprung.*")}
        return next(iter(held - self._caught), None)

    def caught(self):
        """The process that the newest trap holds."""
        self._caught.add(pid := wait_for(self.sprung))
        return psutil.Process(pid)

    def release(self):
        for path in self._traps.iterdir():
            path.unlink(missing_ok=True)
        self._caught.clear()


def family(worker):
    """The worker, its fork server, the child that is training and its trial, as far as they exist."""
    process = psutil.Process(worker.pid)
    return [process, *process.children(recursive=True)]
