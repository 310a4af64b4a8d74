"""The paths that need a GPU."""

import numpy as np
import pytest
import torch

from tests.support.bundles import CHURN, SHOP_INPUTS, churn_bundle, digits, shop
from tests.support.runs import fit
from yoto_engine.predictor import Predictor
from yoto_engine.training.replay import Replayed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("table", "task"), [(shop, CHURN), (digits, {"kind": "vae"})])
def test_a_replayed_run_trains_as_well_as_one_on_the_cpu(table, task):
    replayed, plain = (fit(table(), task, steps=400, device=device) for device in ("cuda", "cpu"))
    assert not [report for report in replayed.reports if report.type == "note"]
    assert replayed.validation_loss == pytest.approx(plain.validation_loss, rel=0.08)


@pytest.mark.parametrize("reads_back", [False, True])
def test_every_step_runs_once_with_fresh_noise_whether_or_not_capture_succeeds(reads_back):
    count, noise, failures, drawn = torch.zeros((), device="cuda"), torch.zeros((), device="cuda"), [], set()

    def step():
        count.add_(1)
        noise.uniform_()
        if reads_back:
            count.item()

    replayed = Replayed(step, failures.append)
    for _ in range(10):
        replayed()
        drawn.add(noise.item())
    assert (count.item(), len(drawn), len(failures)) == (10, 10, reads_back)


def test_the_gpu_answers_as_the_cpu_does():
    gpu, cpu = (Predictor(churn_bundle(), device=device).predict(SHOP_INPUTS) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu["churn_probability"], cpu["churn_probability"], atol=1e-5)
