"""The paths that need a GPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from structlog.testing import capture_logs

from tests.support.bundles import (
    CHURN,
    DEMAND,
    SHOP_INPUTS,
    churn_bundle,
    demand_bundle,
    digit_pixels,
    digits,
    shop,
    vae_bundle,
)
from tests.support.runs import fit
from yoto_engine.inference.predictor import Predictor
from yoto_engine.nn.cuda_graphs import Replayed
from yoto_engine.training import acceleration, batches

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def notes(run):
    return [report.message for report in run.reports if report.type == "note"]


@pytest.mark.parametrize(
    ("table", "task", "settings"),
    [
        (shop, CHURN, {}),
        (shop, DEMAND, {"prune": {"share": 0.5}}),
        (digits, {"kind": "vae"}, {}),
        *(
            (shop, DEMAND, {"optimizer": {"kind": kind, "lr": 0.01, "l1": 1e-6, "clip_norm": 5}})
            for kind in ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "muon", "ftrl")
        ),
        (shop, DEMAND, {"optimizer": {"kind": "newton_cg", "lr": 1}, "steps": 30}),
    ],
)
def test_a_run_trains_as_well_as_one_on_the_cpu(table, task, settings):
    gpu, cpu = (fit(table(), task, **{"steps": 400} | settings, device=each) for each in ("cuda", "cpu"))
    assert notes(gpu) == notes(cpu)
    assert gpu.validation_loss == pytest.approx(cpu.validation_loss, rel=0.08)


def test_data_too_large_for_the_gpu_stays_on_the_host_and_trains_alike(monkeypatch):
    resident = fit(shop(), CHURN, steps=400, device="cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 1000))
    assert batches.keep_on_device({"x": torch.zeros(1000)}, torch.device("cuda"))["x"].is_cpu
    copied = fit(shop(), CHURN, steps=400, device="cuda")
    assert copied.validation_loss == pytest.approx(resident.validation_loss, rel=0.02)


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("has_compiler", [False, True])
def test_a_long_run_is_compiled_if_it_can_be_and_trains_alike(monkeypatch, has_compiler):
    def fail(*_):
        raise FileNotFoundError("no C compiler")

    short = fit(shop(), CHURN, steps=400, device="cuda")
    monkeypatch.setattr(acceleration, "WORTH_COMPILING_SECONDS", 0)
    if not has_compiler:
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=fail))
    long = fit(shop(), CHURN, steps=400, device="cuda")
    assert [note.split()[0] for note in notes(long)] == ["Compiling", *["Going"] * (not has_compiler)]
    assert long.validation_loss == pytest.approx(short.validation_loss, rel=0.08)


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


@pytest.mark.parametrize(
    ("bundle", "output"),
    [(churn_bundle, "churn_probability"), (demand_bundle, "demand"), (vae_bundle, "latent")],
)
def test_the_gpu_answers_as_the_cpu_does_for_any_batch_and_mix_of_weights(bundle, output):
    gpu, cpu = (Predictor(bundle(), device=device) for device in ("cuda", "cpu"))
    ((term, span),) = gpu.manifest.space.ranges.items()
    is_vae = output == "latent"
    columns = (
        {"image": digit_pixels()[0]} if is_vae else {k: np.array(v, object) for k, v in SHOP_INPUTS.items()}
    )

    def check(seed):
        random = np.random.default_rng(seed)
        rows = random.integers(3, size=random.choice([1, 3, 16, 17, 1500]))
        inputs = {name: values[rows] for name, values in columns.items()}
        weights = {term: random.uniform(span.low, span.high, len(rows))}
        found, expected = (each.predict(inputs, weights, "encode" if is_vae else None) for each in (gpu, cpu))
        np.testing.assert_allclose(found[output], expected[output], rtol=1e-5, atol=1e-5)

    with capture_logs() as failed_captures, ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(60)))
    assert not failed_captures


def test_left_to_choose_only_a_model_of_pictures_is_served_on_the_gpu():
    assert [Predictor(each(), device="auto").runtime for each in (churn_bundle, vae_bundle)] == [
        "onnx",
        "torch",
    ]
