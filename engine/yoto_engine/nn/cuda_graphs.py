"""Running a step as one CUDA graph, which spares a small network the cost of launching each kernel."""

from collections.abc import Callable

import torch

# Lazy allocations and cuDNN's choice of kernels must be over before a capture.
_EAGER_STEPS = 3


class Replayed:
    """Calls `step` a few times, records it, and from then on replays the record.

    A replay runs no Python, so `step` must take all that changes from tensors that stay where they are.
    """

    def __init__(self, step: Callable[[], None], on_failure: Callable[[str], None]):
        self._step = step
        self._on_failure = on_failure
        self._stream = torch.cuda.Stream()
        self._calls = 0
        self._run: Callable[[], None] | None = None

    def __call__(self) -> None:
        if self._run is None and self._calls == _EAGER_STEPS:
            self._run = self._capture()
        if self._run is not None:
            return self._run()
        self._calls += 1
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step()
        return torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self) -> Callable[[], None]:
        """Return the graph's replay, or the step itself if recording fails. Recording executes nothing."""
        try:
            return self._record(self._step).replay
        except RuntimeError as error:
            self._on_failure(str(error).partition("\n")[0])
            # A failed capture leaves the random generator in capture mode, until another succeeds.
            scratch = torch.zeros(1, device="cuda")
            self._record(scratch.zero_)
            return self._step

    def _record(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads stay free to use the GPU, to load a model say.
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        with torch.cuda.stream(self._stream), recording:  # the first puts the stream back after a failure
            work()
        return graph
