"""What each release stored must open in every later one, so the files under `samples` are never rewritten."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from tests.support.bundles import SHOP_INPUTS, shop_columns, table_of
from tests.support.runs import fit, supervised
from yoto_engine.inference.predictor import Predictor
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.checkpoint import Checkpoint, TrainState
from yoto_spec.errors import Unreadable
from yoto_spec.model.manifest import Bundle, Manifest

SAMPLES = Path(__file__).with_name("samples") / "format-1"

TASK = supervised(
    "demand",
    "quantile",
    left={"kind": "cross_entropy", "column": "churn"},
    parity={"kind": "parity_gap", "column": "churn", "group": "segment"},
    size={"kind": "size"},
) | {"hidden": [4]}
SETTINGS = {"steps": 60, "checkpoint_every": 40, "split": {"kind": "random"}, "weights": {"size": 0.001}}
CALLS = {
    "table": (SHOP_INPUTS | {"day": ["2024-01-05", "2024-02-29", None]}, {"error": 0.9, "parity": 0.5}),
    "vae": ({"image": np.arange(0, 256, 4, dtype=np.uint8).reshape(1, 8, 8)}, {"kl": 1}),
}


@dataclass
class Saving(NullCallbacks):
    saved: list = field(default_factory=list)

    def save_checkpoint(self, step, checkpoint):
        self.saved.append(checkpoint)

    def checkpoints(self):
        return iter(self.saved)


def ledger():
    return table_of(shop_columns(200) | {"day": np.datetime64("2024-01-01") + np.arange(200) % 60})


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_a_stored_model_answers_as_it_did(name, runtime):
    folder = SAMPLES / name
    manifest = Manifest.load((folder / "manifest.json").read_bytes(), name).model_copy(
        update={"runtime": runtime}
    )
    bundle = Bundle(manifest, {file: (folder / file).read_bytes() for file in manifest.files}).verified(name)
    outputs = Predictor(bundle).predict(*CALLS[name])
    for output, expected in json.loads((folder / "outputs.json").read_text()).items():
        tolerance = 1 if output == "image" else 1e-4
        assert np.ravel(outputs[output]).tolist() == pytest.approx(np.ravel(expected).tolist(), abs=tolerance)


def test_a_stored_checkpoint_resumes():
    resumed = fit(ledger(), TASK, host=Saving(saved=[(SAMPLES / "checkpoint").read_bytes()]), **SETTINGS)
    assert resumed.reports[0].resumed_from == 40
    # What the release that wrote the checkpoint reaches from it.
    assert resumed.validation_loss == pytest.approx(0.430, rel=0.01)


def test_a_checkpoint_from_a_newer_release_asks_for_an_upgrade():
    with pytest.raises(Unreadable, match="upgrade yoto-serve"):
        Checkpoint.first_whole([Checkpoint(TrainState(format=2, lr=1), {}).encode()])
