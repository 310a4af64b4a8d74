"""A recurrent filter for every amount of smoothing, against ordinary ones that are each trained for one.

The network follows a noisy signal, and trades its error against the roughness of its output. The best
filter's memory grows with the weight, so λ must change the recurrence and not only scale the output.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from benchmarks.reporting import print_table
from yoto_engine import condition, fit

LOW, HIGH = 0.1, 100.0
LOSSES = {
    "error": lambda output, signal: (output - signal).square().mean((1, 2)),
    "roughness": lambda output, signal: output.diff(dim=1).square().mean((1, 2)),
}


class Filter(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU]):
        super().__init__()
        self.recurrent, self.head = kind(1, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, signal: Tensor) -> Tensor:
        return self.head(self.recurrent(signal)[0])


def signals(rows: int) -> TensorDataset:
    """Random walks under noise."""
    return TensorDataset(0.2 * torch.randn(rows, 24, 1).cumsum(1) + 0.5 * torch.randn(rows, 24, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="of each fixed model")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    points = [LOW, (LOW * HIGH) ** 0.5, HIGH]

    def compare(kind: type[nn.LSTM | nn.GRU], seed: int) -> list[list[object]]:
        torch.manual_seed(seed)
        module, train, validation, test = Filter(kind), signals(4000), signals(128), signals(1000)
        (inputs,) = test.tensors
        settings = {"validation": validation, "test": validation, "lr": 0.02, "batch_size": 32, "seed": seed}

        def loss(output: Tensor, weight: float) -> float:
            return (
                (LOSSES["error"](output, inputs) + weight * LOSSES["roughness"](output, inputs)).mean().item()
            )

        fixed = []
        for weight in points:
            model = fit(module, LOSSES, train, {"roughness": weight}, steps=options.steps, **settings)
            fixed.append(loss(model.predict(inputs), weight))
        rows = []
        for name, exclude in (("the head only", "recurrent"), ("the gates too", None)):
            network = condition(module, {"roughness": (LOW, HIGH)}, exclude=exclude)
            model = fit(network, LOSSES, train, steps=2 * options.steps, **settings)
            ours = [loss(model.predict(inputs, {"roughness": weight}), weight) for weight in points]
            rows.append(
                [kind.__name__, seed, name, *(f"{a / b - 1:+.1%}" for a, b in zip(ours, fixed, strict=True))]
            )
        return rows

    print("Test loss above that of a fixed model, at twice its steps:")
    print_table(
        ["layer", "seed", "conditioned", *(f"weight {weight:.3g}" for weight in points)],
        (row for kind in (nn.LSTM, nn.GRU) for seed in range(options.seeds) for row in compare(kind, seed)),
    )


if __name__ == "__main__":
    main()
