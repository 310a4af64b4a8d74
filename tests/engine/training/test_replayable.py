"""What a CUDA graph and the compiler need from the built-in tasks, as far as a CPU can show it."""

import pytest
import torch

from tests.support.bundles import CHURN, DEMAND, digits, job, shop
from tests.support.codec import TINY, photos
from tests.support.graphs import check_step, no_host_traffic
from yoto_engine.export.graphs import example_call
from yoto_engine.export.operation_module import OperationModule
from yoto_engine.jobs.train import prepare
from yoto_engine.task.procedural import passes
from yoto_spec.config.limits import Limits

SMALL = DEMAND | {"objectives": DEMAND["objectives"] | {"size": {"kind": "size"}, "l2": {"kind": "l2"}}}

built_in = pytest.mark.parametrize(
    ("table", "config"), [(shop, CHURN), (shop, SMALL), (digits, {"kind": "vae"}), (photos, TINY)]
)


@built_in
def test_a_step_never_waits_for_the_host_and_compiles_whole(table, config):
    check_step(job(config), table(), {})


@built_in
def test_no_operation_waits_for_the_host(table, config):
    task, parts = prepare(job(config), table(), {}, Limits())
    for operation in passes(task):
        arrays = example_call(task, operation, task.sample_inputs(parts.test), [task.space.middle])
        module, inputs = OperationModule(task, operation), list(map(torch.tensor, arrays.values()))
        with no_host_traffic():
            module(*inputs)


@pytest.mark.parametrize("fault", [torch.Tensor.item, lambda x: x[[0]], lambda x: x.new_tensor(2.0)])
def test_the_check_sees_reads_and_copies(fault):
    with pytest.raises(AssertionError), no_host_traffic():
        fault(torch.ones(1))
