"""Steps on a GPU: replayed as a CUDA graph, and compiled too when enough of the run is left to repay it."""

import time

import torch

from yoto_engine.nn.cuda_graphs import Replayed
from yoto_engine.training.step import TrainStep
from yoto_spec.job.progress import Note, TrainingCallbacks

#: Compiling takes up to half of this, and saves nearly half of each step.
WORTH_COMPILING_SECONDS = 120.0
# The pace is taken over these calls, which come after the capture.
_TIMED = range(10, 30)


class Accelerated:
    """A training step that is called like the plain one."""

    def __init__(self, step: TrainStep, steps: int, callbacks: TrainingCallbacks):
        """`steps` is how many calls are to come."""
        self._step, self._steps, self._callbacks = step, steps, callbacks
        self._run = self._replayed()
        self._calls = 0
        self._started = 0.0

    def __call__(self) -> None:
        self._calls += 1
        if self._calls == _TIMED.start:
            self._started = _finished_at()
        elif self._calls == _TIMED.stop:
            seconds_left = (_finished_at() - self._started) / len(_TIMED) * (self._steps - self._calls)
            if seconds_left > WORTH_COMPILING_SECONDS:
                return self._take_compiled()
        return self._run()

    def _take_compiled(self) -> None:
        self._note("Compiling the step, which pays in a run this long.")
        plain, compiled = self._step.objective, self._replayed()
        self._step.objective = torch.compile(plain, dynamic=False)
        try:
            compiled()
            self._run = compiled
        except RuntimeError as error:  # the compiler's errors have no public class of their own
            self._note(f"Going on uncompiled, as compiling failed: {error}")
            self._step.objective = plain
            self._run()

    def _replayed(self) -> Replayed:
        return Replayed(
            self._step, lambda cause: self._note(f"Running eagerly, as CUDA graph capture failed: {cause}")
        )

    def _note(self, message: str) -> None:
        self._callbacks.report(Note(message=message.partition("\n")[0]))


def _finished_at() -> float:
    """Wait for the GPU, and return the time."""
    torch.cuda.synchronize()
    return time.perf_counter()
