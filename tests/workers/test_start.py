"""What a worker sets up and checks before it takes a job."""

import os

import pytest
import torch

from tests.support.redis import LocalRedis
from tests.support.stack import yoto
from yoto_workers import child, environment


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
def test_a_gpu_that_cannot_run_a_kernel_is_an_error_unless_it_is_hidden(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(child, "NVIDIA_DRIVER", tmp_path / "nvidiactl")
    assert child.try_gpu().error is None
    child.NVIDIA_DRIVER.touch()
    assert "needs a driver for CUDA 13.0" in child.try_gpu().error
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert child.try_gpu().error is None


def test_a_worker_whose_engine_does_not_load_is_never_ready_and_ends(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken install')")
    with LocalRedis(tmp_path):
        result = yoto("worker", "--home", tmp_path, PYTHONPATH=str(tmp_path))
    assert result.returncode == 6
    assert "a broken install" in result.stderr
    assert "worker ready" not in result.stderr


@pytest.mark.parametrize(("given", "threads"), [({}, "3"), ({"OMP_NUM_THREADS": "8"}, "8")])
def test_threads_follow_the_quota_unless_the_user_chose(tmp_path, monkeypatch, given, threads):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(environment, "cpu_quota", lambda: 3)
    monkeypatch.setattr(environment, "usable_cpus", lambda: 3)
    environment.set_training_environment(tmp_path)
    assert os.environ["OMP_NUM_THREADS"] == threads
