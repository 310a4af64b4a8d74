"""What conditioning costs at serving time, as a multiple of the same network without it, on one thread.

A served call includes the checks of its inputs, and has a λ for each row. An export is a bare session.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.networks.contest import Contest
from benchmarks.networks.problems import Problem
from benchmarks.timing import in_turns, milliseconds
from yoto_engine import load
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.answers import probe_inputs
from yoto_engine.formats.onnx_sessions import OnnxFunction
from yoto_engine.inference.saved import SavedModel

COLUMNS = ["served, 1 row", "served, 64 rows", "exported at one λ, 64 rows"]

_REPEATS = 50


def serving_cost(problem: Problem, seed: int) -> Iterator[object]:
    contest = Contest(problem, seed)
    middle = contest.points[1]
    conditioned, plain = _saved(contest, problem.ranges), _saved(contest, middle)
    examples = probe_inputs(plain.bundle, "predict")

    def inputs(rows: int) -> dict[str, Any]:
        return {port.name: examples[port.name][:1].repeat(rows, axis=0) for port in plain.inputs}

    yield seed
    for rows in (1, 64):
        weights = {term: np.geomspace(*ends, rows) for term, ends in problem.ranges.items()}
        yield _ratio(
            partial(conditioned.predict, inputs(rows), weights), partial(plain.predict, inputs(rows))
        )
    exports = (OnnxFunction(export_onnx(each.bundle, None, middle), {}) for each in (conditioned, plain))
    yield _ratio(*(partial(export, inputs(64)) for export in exports))


def _saved(contest: Contest, weights: Mapping[str, Any]) -> SavedModel:
    with TemporaryDirectory() as folder:
        contest.fit(weights, steps=20).model.save(path := Path(folder, "model.zip"))
        return load(path)


def _ratio(*calls: Any) -> str:
    ours, theirs = in_turns([partial(milliseconds, call, _REPEATS) for call in calls])
    return f"{ours / theirs:.2f}× of {1000 * theirs:,.0f} µs"
