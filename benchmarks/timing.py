"""Timing work that may run on a GPU."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

ROUNDS = 7


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1000 / repeats


def in_turns(timers: Sequence[Callable[[], float]]) -> list[float]:
    """The median of each. They take turns, so that a busy moment hits them alike."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
