"""What conditioning costs MiniLM: parameters, and the time of a training step and of a forward pass.

It needs `transformers`, and downloads the model from the Hugging Face hub.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification

from benchmarks.reporting import print_table
from yoto_engine import condition

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"


def seconds(work: Callable[[], object], on_gpu: bool) -> float:
    """CPU time on a CPU, which other processes disturb least, and the clock on a GPU."""
    clock = time.perf_counter if on_gpu else time.process_time
    started = clock()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return clock() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    torch.set_num_threads(1)
    plain = AutoModelForSequenceClassification.from_pretrained(PRETRAINED, num_labels=3).to(device)
    network = condition(plain, {"drift": (0.03, 30)})
    ids = torch.randint(1000, 30_000, (options.batch_size, options.tokens), device=device)
    labels = torch.randint(3, (options.batch_size,), device=device)
    optimizers = {each: torch.optim.AdamW(each.parameters(), 1e-5, fused=True) for each in (plain, network)}

    def logits(module: nn.Module) -> torch.Tensor:
        weights = {"weights": network.draw(len(ids))} if module is network else {}
        return module(input_ids=ids, **weights).logits

    def step(module: nn.Module) -> None:
        optimizers[module].zero_grad()
        nn.functional.cross_entropy(logits(module), labels).backward()
        optimizers[module].step()

    counts = [sum(parameter.numel() for parameter in each.parameters()) for each in (plain, network)]
    rows = [["parameters", f"{counts[0]:,}", f"{counts[1]:,}", f"{counts[1] / counts[0] - 1:+.1%}"]]
    for name, work, is_training in (("training step", step, True), ("forward pass", logits, False)):
        with torch.set_grad_enabled(is_training):
            modules = [plain.train(is_training), network.train(is_training)]
            # They take turns, so that a busy moment hits both alike. The first two rounds warm up.
            rounds = [
                [seconds(partial(work, each), on_gpu) for each in modules] for _ in range(options.rounds + 2)
            ][2:]
        theirs, ours = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        rows.append([f"{name}, ms", f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs - 1:+.1%}"])
    print_table(["", "plain", "conditioned, a λ per example", "added"], rows)


if __name__ == "__main__":
    main()
