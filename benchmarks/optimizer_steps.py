"""What a step of each rule costs on one CPU thread, next to torch.optim's form of it.

Prints a Markdown table. Run it with `python benchmarks/optimizer_steps.py`.
"""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from yoto_engine import optim
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.vae import Vae, VaeBlueprint
from yoto_spec.job.tasks import VaeConfig
from yoto_spec.job.weights import Range, Term, WeightSpace

Maker = Callable[..., Optimizer]
Loss = Callable[[Any], torch.Tensor]

ROUNDS = 15
PAIRS: list[tuple[str, Maker, Maker]] = [
    ("sgd", optim.SGD, partial(torch.optim.SGD, foreach=True)),
    ("momentum", optim.Momentum, partial(torch.optim.SGD, momentum=0.9, foreach=True)),
    ("nesterov", optim.Nesterov, partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True)),
    ("adagrad", optim.AdaGrad, partial(torch.optim.Adagrad, foreach=True)),
    ("rmsprop", optim.RMSProp, partial(torch.optim.RMSprop, alpha=0.9, foreach=True)),
    ("adam", optim.Adam, partial(torch.optim.Adam, foreach=True)),
    ("adam, against fused", optim.Adam, partial(torch.optim.Adam, fused=True)),
    ("ftrl, against adam", optim.FTRL, partial(torch.optim.Adam, foreach=True)),
]


def table_network() -> tuple[nn.Module, Loss]:
    widths = [256, 256, 256, 128, 128, 128, 2]
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    x, y = torch.randn(256, widths[0]), torch.randint(2, (256,))
    return nn.Sequential(*layers[:-1]), lambda network: nn.functional.cross_entropy(network(x), y)


def vae(config: VaeConfig) -> tuple[nn.Module, Loss]:
    space = WeightSpace(terms={"reconstruction": Term(), "kl": Term(weight=Range(low=0.125, high=128))})
    task = Vae(
        VaeBlueprint(column="image", shape=(28, 28, 1), width=config.width, latent=config.latent), space
    )
    rows = task.defaults(60_000).batch_size
    batch = {"image": torch.randint(256, (rows, *task.blueprint.shape), dtype=torch.uint8)}
    weights = Weights.at(space, 2 * torch.rand(rows, 1) - 1)
    return task, lambda network: torch.stack(list(network.losses(batch, weights).values())).mean() / 1000


def side_by_side(*calls: Callable[[], object], repeats: int) -> list[float]:
    """The median CPU seconds of each call. They take turns, so that noise falls on all alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, seconds, strict=True):
            call()
            start = time.process_time()
            for _ in range(repeats):
                call()
            own.append((time.process_time() - start) / repeats)
    return [median(own) for own in seconds]


def trainer(make: Maker, network: nn.Module, loss: Loss) -> tuple[Callable[[], None], Optimizer]:
    """A whole training step on a copy of the network, and its optimizer, with real gradients in place."""
    network = deepcopy(network)
    optimizer = make(network.parameters(), lr=1e-4)

    def train() -> None:
        optimizer.zero_grad()
        loss(network).backward()
        optimizer.step()

    train()
    return train, optimizer


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    networks = {
        "table": table_network(),
        "default VAE": vae(VaeConfig(kind="vae")),
        "wide VAE": vae(VaeConfig(kind="vae", width=48)),
    }
    print("| network | rule | ours (µs) | torch (µs) | ours / torch |\n|---|---|--:|--:|--:|")
    for name, (network, loss) in networks.items():
        sizes = [each.numel() for each in network.parameters()]
        label = f"{name}: {len(sizes)} tensors, {sum(sizes) / 1e6:.1f}M"
        for rule, *makers in PAIRS:
            trainings, optimizers = zip(*(trainer(make, network, loss) for make in makers), strict=True)
            rows = {rule: side_by_side(*(each.step for each in optimizers), repeats=5)}
            if "fused" in rule:
                rows[f"{rule}: a whole training step"] = side_by_side(*trainings, repeats=1)
            for what, (ours, theirs) in rows.items():
                print(f"| {label} | {what} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
