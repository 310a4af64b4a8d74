"""Checks that code could be recorded as a CUDA graph."""

import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from yoto_engine.jobs.train import prepare
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.step import TrainStep
from yoto_spec.config.limits import Limits

# On a GPU these read a tensor back, or copy Python numbers over.
_TRAFFIC = {"_local_scalar_dense", "nonzero", "lift_fresh"}


class no_host_traffic(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in _TRAFFIC
        return operator(*args, **kwargs or {})


def check_step(spec, table, held_out):
    task, parts = prepare(spec, table, held_out, Limits())
    plan, batch = TrainingPlan.of(spec, task.defaults(8), 8), task.examples(parts.training[:8])
    step = TrainStep(task.train(), plan, 1e-3, [batch], 1e30, None, capturable=True)
    step()
    with no_host_traffic():
        step()
    torch.compiler.reset()
    step.objective = torch.compile(step.objective, backend="eager", fullgraph=True, dynamic=False)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # torch's, of its own code
        step()
    with torch.compiler.set_stance("fail_on_recompile"):
        step()
    assert step.steps_before_divergence.min() == 4
