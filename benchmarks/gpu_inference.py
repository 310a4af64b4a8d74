"""Milliseconds for a batch with a λ for each row, from arrays on the host to arrays on the host."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import vae
from benchmarks.reporting import arguments, print_table
from benchmarks.timing import in_turns, milliseconds
from tests.support.bundles import read, train
from tests.support.fashion import fashion
from tests.support.runs import supervised
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.export.bundle import restore
from yoto_engine.export.graphs import example_call
from yoto_engine.export.operation_module import OperationModule
from yoto_engine.formats.onnx_sessions import onnx_functions
from yoto_engine.inference.torch_runtime import torch_functions
from yoto_engine.nn.weights import spread_points
from yoto_spec.model.manifest import Bundle


def compare(name: str, bundle: Bundle, table: Table) -> Iterator[list[object]]:
    task, operation = restore(bundle).cuda(), next(iter(bundle.manifest.operations))
    functions = [
        torch_functions(bundle, "cuda")[operation],
        OperationModule(task, operation).on_arrays,
        onnx_functions(bundle, 1)[operation],
    ]
    for rows in (1, 10, 60):
        batch = example_call(
            task, operation, task.sample_inputs(Rows.all(table)[:rows]), spread_points(task.space, 8)
        )
        mine, *others = in_turns([partial(milliseconds, partial(each, batch), 30) for each in functions])
        error = np.abs(functions[0](batch)[-1] - functions[-1](batch)[-1]).max()
        yield [name, rows, mine, *(f"{each:.2f} ({each / mine:.1f}×)" for each in others), f"{error:.0e}"]


if __name__ == "__main__":
    adult, pictures = read(arguments(__doc__).data / "tables/adult.csv"), fashion(10_000)
    parity = {"kind": "parity_gap", "column": "income-per-year", "group": "sex"}
    models = {
        "Adult": (
            train(adult, supervised("income-per-year", "cross_entropy", parity=parity), steps=300),
            adult,
        ),
        "VAE": (train(pictures, **vae.FULL[0], steps=300), pictures),
    }
    print_table(
        [
            "model",
            "rows",
            "yoto-serve",
            "eager torch",
            "ONNX Runtime, one core",
            "largest difference from it",
        ],
        (row for name, model in models.items() for row in compare(name, *model)),
    )
