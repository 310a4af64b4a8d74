"""A U-Net that labels each pixel. Each request chooses how much Dice counts beside cross-entropy.

Cross-entropy treats all pixels alike, so it gives up small classes first. Dice treats all classes alike.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate, one_hot

from yoto_engine import Defaults, ModuleConfig, as_task


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, width: int):
        super().__init__()
        self.enter = block(channels, width)
        self.down = nn.Sequential(block(width, 2 * width, stride=2), block(2 * width, 2 * width))
        self.up = block(3 * width, width)
        self.logits = nn.Conv2d(width, classes, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        fine = self.enter(pictures)
        coarse = interpolate(self.down(fine), size=fine.shape[2:])
        return self.logits(self.up(torch.cat([coarse, fine], dim=1)))


def pixel_loss(logits: Tensor, mask: Tensor) -> Tensor:
    return cross_entropy(logits, mask, reduction="none").mean((1, 2))


def overlap(shares: Tensor, mask: Tensor) -> Tensor:
    """Dice's coefficient for each picture, averaged over the classes. `shares` is `[n, classes, h, w]`."""
    truth = one_hot(mask, shares.shape[1]).movedim(3, 1)
    return ((2 * (shares * truth).sum((2, 3)) + 1) / ((shares + truth).sum((2, 3)) + 1)).mean(1)


def dice_loss(logits: Tensor, mask: Tensor) -> Tensor:
    return 1 - overlap(logits.softmax(1), mask)


def dice_score(logits: Tensor, mask: Tensor) -> Tensor:
    return overlap(one_hot(logits.argmax(1), logits.shape[1]).movedim(3, 1), mask)


def pixel_accuracy(logits: Tensor, mask: Tensor) -> Tensor:
    return (logits.argmax(1) == mask).float().mean((1, 2))


class Config(ModuleConfig):
    classes: bool = True
    width: int = Field(default=16, ge=1, le=128)


Segmentation = as_task(
    lambda config, inputs, outputs: UNet(inputs[0], outputs[0], config.width),
    losses={"cross_entropy": pixel_loss, "dice": dice_loss},
    weights={"cross_entropy": 1, "dice": (0.03, 30)},
    metrics={"dice_score": dice_score, "pixel_accuracy": pixel_accuracy},
    config=Config,
    defaults=Defaults(steps=3000, batch_size=16, lr=0.01),
    any_size=True,
)
