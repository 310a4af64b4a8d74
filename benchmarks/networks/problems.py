"""Six problems, each an ordinary module with a step function. They are small enough for a CPU."""

import csv
import lzma
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from examples.restoration import yoto_restoration as restoration
from tests.support.fashion import fashion_arrays


@dataclass(frozen=True)
class Problem:
    build: Callable[[], nn.Module]
    step: Callable[[Any, Any], dict[str, Tensor]]
    data: TensorDataset
    ranges: dict[str, tuple[float, float]]
    batch_size: int
    #: The length of one fixed model's run.
    steps: int
    #: Each model takes the one of these that validates best. `None` is the default rate.
    rates: tuple[float | None, ...]
    #: How many examples validate, and how many test.
    held_out: tuple[int, int] = (512, 1024)


def small_pictures() -> tuple[Tensor, Tensor]:
    """Fashion-MNIST at 14×14, and its labels."""
    arrays = fashion_arrays(30_000)
    pictures = functional.avg_pool2d(torch.tensor(arrays["images"])[:, None] / 255, 2)
    return pictures, torch.tensor(arrays["labels"]).long()


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class DenseVae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = dense(196, 96, 2 * 24), dense(24, 96, 196)

    def forward(self, pixels: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centre, log_variance = self.encoder(pixels).chunk(2, dim=1)
        latent = centre + noise * (log_variance / 2).exp()
        return self.decoder(latent).sigmoid(), centre, log_variance


def dense_vae(_: Path) -> Problem:
    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        copy, centre, log_variance = network(batch[0], torch.randn(len(batch[0]), 24, device=batch[0].device))
        return {
            "reconstruction": 50 * (copy - batch[0]).square().sum(1),
            "kl": (centre.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2,
        }

    data = TensorDataset(small_pictures()[0].flatten(1))
    return Problem(DenseVae, step, data, {"kl": (0.125, 32)}, 64, 1500, (0.008, 0.016))


class Smoother(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, series: Tensor) -> Tensor:
        return self.head(self.lstm(series[..., None])[0])[..., 0]


def recurrent(_: Path) -> Problem:
    """Filtering a noisy random walk, where the weight sets how slowly the estimate moves."""

    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        estimate = network(batch[0])
        return {
            "error": (estimate - batch[1]).square().mean(1),
            "roughness": estimate.diff().square().mean(1),
        }

    truth = 0.3 * torch.randn(12_000, 20).cumsum(1)
    data = TensorDataset(truth + 0.2 * torch.randn_like(truth), truth)
    return Problem(Smoother, step, data, {"roughness": (0.1, 30)}, 32, 500, (0.01, 0.03))


def contrastive(_: Path) -> Problem:
    """An embedding that tells classes apart, and by InfoNCE also single pictures."""

    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        pixels, labels = batch
        first, second = (network(pixels + 0.2 * torch.randn_like(pixels)) for _ in range(2))
        similarity = functional.normalize(first) @ functional.normalize(second).T / 0.1
        return {
            "classes": functional.cross_entropy(first, labels),
            "contrast": functional.cross_entropy(similarity, torch.arange(len(labels), device=labels.device)),
        }

    pictures, labels = small_pictures()
    data = TensorDataset(pictures.flatten(1), labels)
    return Problem(
        lambda: dense(196, 64, 64, 10), step, data, {"contrast": (0.03, 10)}, 64, 1000, (0.01, 0.02)
    )


def unet(_: Path) -> Problem:
    """Denoising under three terms."""

    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        clean = batch[0]
        output = network(clean + 0.2 * torch.randn_like(clean))
        return {
            "error": restoration.error(output, clean),
            "structure": 1 - restoration.ssim(output, clean),
            "roughness": restoration.roughness(output, clean),
        }

    ranges = {"structure": (0.001, 0.3), "roughness": (0.001, 0.3)}
    data = TensorDataset(small_pictures()[0])
    return Problem(lambda: restoration.UNet(1, 1, 4), step, data, ranges, 16, 400, (0.02,), (256, 512))


def pinn(_: Path) -> Problem:
    """Noisy measurements of an oscillation, and an equation for it that leaves out its damping."""

    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        time = batch[0].requires_grad_()
        position = network(time)
        (velocity,) = torch.autograd.grad(position.sum(), time, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), time, create_graph=True)
        return {
            "data": (position - batch[1]).square().sum(1),
            "physics": (acceleration / math.pi**2 + position).square().sum(1),
        }

    time = 4 * torch.rand(8000, 1) - 2
    data = TensorDataset(time, (-time / 2).exp() * (math.pi * time).cos() + 0.1 * torch.randn_like(time))
    return Problem(
        lambda: dense(1, 32, 32, 1, activation=nn.Tanh),
        step,
        data,
        {"physics": (0.1, 10)},
        64,
        1000,
        (0.01, 0.03),
    )


def transformer(data: Path) -> Problem:
    """MiniLM's first two layers on the sentiment of tweets, against the drift of its embeddings."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = AutoModel.from_pretrained(name, num_hidden_layers=2, add_pooling_layer=False)
            self.body.embeddings.requires_grad_(False)
            self.head = nn.Linear(384, 3)

        def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            tokens = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
            embedding = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            return self.head(embedding), embedding

    def step(network: Any, batch: list[Tensor]) -> dict[str, Tensor]:
        ids, mask, labels, pretrained = batch
        logits, embedding = network(ids, mask)
        return {
            "task": functional.cross_entropy(logits, labels, reduction="none"),
            "drift": 1 - functional.cosine_similarity(embedding, pretrained),
        }

    with lzma.open(data / "tables/tweets.csv.xz", "rt") as file:
        tweets = list(csv.DictReader(file))[::4]
    tokens = AutoTokenizer.from_pretrained(name)(
        [each["text"] for each in tweets], padding=True, truncation=True, max_length=20, return_tensors="pt"
    )
    ids, mask = tokens["input_ids"], tokens["attention_mask"]
    labels = [["negative", "neutral", "positive"].index(each["airline_sentiment"]) for each in tweets]
    with torch.no_grad():
        teacher = Classifier().eval()
        pretrained = torch.cat(
            [teacher(*pair)[1] for pair in zip(ids.split(64), mask.split(64), strict=True)]
        )
    examples = TensorDataset(ids, mask, torch.tensor(labels), pretrained)
    return Problem(Classifier, step, examples, {"drift": (0.1, 30)}, 16, 150, (None,), (64, 400))


#: Defaults were chosen on the first three alone.
PROBLEMS = {each.__name__: each for each in (dense_vae, recurrent, contrastive, unet, pinn, transformer)}
