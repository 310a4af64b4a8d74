import json
import subprocess
import sys
from datetime import UTC, datetime

from tests.support.bundles import DEMAND, job, shop
from yoto_spec.job.status import Job
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.settings import StoreSettings
from yoto_workers.messages import Assignment

ONE_JOB = """
import json, sys, threading
import torch
from yoto_workers import child, forkserver, messages

asked, said = [], []
torch.cuda.is_available = lambda: bool(asked.append("for a GPU"))
forkserver.import_ahead()
unforkable = asked + [thread.name for thread in threading.enumerate()[1:]]
before = set(sys.modules)
child.run(messages.Assignment.model_validate_json(sys.stdin.read()), said.append)
assert said[-1].staged, said[-1]
print(json.dumps([unforkable, sorted(set(sys.modules) - before)]))
"""


def test_a_job_finds_the_slow_imports_made_and_they_leave_the_fork_server_fit_to_fork(tmp_path):
    settings = StoreSettings(home=tmp_path)
    DatasetStore(Files.open(settings)).add("data", shop().path, shop().profile)
    queued = Job(id="job-1", model="model", spec=job(DEMAND, steps=20), created_at=datetime.now(UTC))
    assignment = Assignment(job=queued, settings=settings).model_dump_json()
    unforkable, late = json.loads(
        subprocess.check_output([sys.executable, "-c", ONE_JOB], input=assignment, text=True)
    )
    assert not unforkable
    assert not [name for name in late if name.startswith(("networkx", "onnxscript.function_libs", "sympy"))]
    assert "torch._dynamo" not in late
    assert len(late) < 220, late
