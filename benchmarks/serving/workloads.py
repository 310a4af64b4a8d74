"""The trained models, the rows and λ that are sent to them, and the answers that must come back."""

import pickle
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.environments import HOME
from tests.support.bundles import read, train
from tests.support.fashion import fashion, fashion_arrays
from yoto_engine.formats.calls import Outputs
from yoto_engine.formats.ports import Array
from yoto_engine.inference.predictor import Predictor
from yoto_spec.model.goals import Goal, resolve
from yoto_spec.model.manifest import Bundle

ROWS = 512
#: What every server calls its model.
MODEL = "model"
PRESET = "usual"
GOAL = {"maximize": "accuracy", "subject_to": {"parity_gap": {"max": 0.1}}}

_TARGET = "income-per-year"
_OBJECTIVES = {
    "error": {"kind": "cross_entropy", "column": _TARGET},
    "parity": {"kind": "parity_gap", "column": _TARGET, "group": "sex"},
}


@dataclass(frozen=True)
class Workload:
    bundle: Bundle
    columns: Mapping[str, Any]
    #: For each row, the weight of the one term that has a range.
    weights: Sequence[float]
    #: How requests name their λ, where it is not by that weight.
    choice: Mapping[str, Any] | None = None

    @classmethod
    def mixed(cls, bundle: Bundle, columns: Mapping[str, Any]) -> Self:
        """No two rows share a λ, and neighbours are far apart."""
        space = bundle.manifest.space
        (term,) = space.ranges
        return cls(
            bundle, columns, [space.at([at])[term] for at in np.random.default_rng(0).random(ROWS).tolist()]
        )

    def chosen_by(self, way: str) -> Self:
        """The same rows, at a λ each (`mixed`), or all at one: by `weight`, `preset` or `goal`."""
        if way == "mixed":
            return self
        weight = self.weights[0]
        if way == "goal":
            weight = resolve(Goal.model_validate(GOAL), self.bundle.manifest.front).weights[self.term]
        choice = {"weight": None, "preset": {"preset": PRESET}, "goal": {"goal": GOAL}}[way]
        return replace(self, weights=[weight] * ROWS, choice=choice)

    @property
    def term(self) -> str:
        return next(iter(self.bundle.manifest.space.ranges))

    def inputs(self, row: int) -> dict[str, Any]:
        return {name: values[row : row + 1] for name, values in self.columns.items()}

    def trade_off(self, row: int) -> Mapping[str, Any]:
        return self.choice or {"weights": {self.term: self.weights[row]}}

    @cached_property
    def expected(self) -> Outputs:
        return Predictor(self.bundle).predict(self.columns, {self.term: list(self.weights)})

    def check(self, rows: Sequence[int], answers: Sequence[Mapping[str, Any]]) -> None:
        """Runtimes round differently, so a pixel may be one level off and a probability 1e-5."""
        for name, values in self.expected.items():
            wanted: Array = np.asarray(values)[list(rows)]
            given = np.array([answer[name] for answer in answers]).reshape(wanted.shape)
            if wanted.dtype.kind == "U":
                np.testing.assert_array_equal(given.astype(str), wanted)
            else:
                slack = 1 if wanted.dtype == np.uint8 else 1e-5
                np.testing.assert_allclose(given.astype(np.float32), wanted, rtol=0, atol=slack)


def workload(name: str, data: Path, reuse: bool) -> Workload:
    """`table`, `conv` or `heavy`: trained now, unless an earlier run's may be reused."""
    path = HOME / f"{name}.pickle"
    if not (reuse and path.exists()):
        HOME.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=HOME, delete=False) as file:
            pickle.dump(_adult(data) if name == "table" else _vae(name == "heavy"), file)
        Path(file.name).replace(path)
    return Workload.mixed(*pickle.loads(path.read_bytes()))


def _adult(data: Path) -> tuple[Bundle, Mapping[str, Any]]:
    table = read(data / "tables" / "adult.csv")
    names = [column.name for column in table.profile.columns if column.name != _TARGET]
    bundle = train(table, {"kind": "supervised", "inputs": names, "objectives": _OBJECTIVES}, steps=300)
    return bundle, table.cells(names, np.arange(ROWS))


def _vae(heavy: bool) -> tuple[Bundle, Mapping[str, Any]]:
    """Training for longer would not change what a prediction costs."""
    task, steps = ({"kind": "vae", "width": 96}, 30) if heavy else ({"kind": "vae"}, 200)
    bundle = train(fashion(1000), task, steps=steps, batch_size=16)
    return bundle, {"image": fashion_arrays(ROWS)["images"][..., None]}
