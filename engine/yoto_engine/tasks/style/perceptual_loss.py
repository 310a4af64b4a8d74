"""The losses of Gatys et al. (2016), on scales that mean the same for every painting and photo."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from yoto_engine.tasks.style.features import NETWORKS, feature_maps
from yoto_spec.job.tasks.style import FeatureNetwork

# relu3_3 of VGG16, and the second stage of ResNet-18.
_CONTENT_STAGE = 2
# A photo that is already in a style still counts as this far from it, relative to the style's matrix.
_LEAST_DISTANCE = 0.002
# About the mean step between neighbouring pixels in a photo.
_TYPICAL_STEP = 0.05
# Keeps the slope of a square root moderate for features that never fire.
_ROOT_OFFSET = 0.01
_TINY = 1e-12


class Reference(NamedTuple):
    """What the losses need to know about the original photos."""

    #: Their feature maps at the content stage.
    content: Tensor
    #: Their distance from each style: `[photos, stages, styles]`.
    distances: Tensor


class PerceptualLoss(nn.Module):
    """The content, style and smoothness losses of a repainted photo.

    Its buffers hold each style's Gram matrices, so a stored model no longer needs the paintings.
    """

    def __init__(self, network: FeatureNetwork, styles: list[str]):
        super().__init__()
        self.network, self.styles = network, styles
        for level, channels in enumerate(NETWORKS[network].channels):
            self.register_buffer(f"gram{level}", torch.zeros(len(styles), channels * channels))

    @torch.no_grad()
    def set_style(self, style: str, painting: Tensor) -> None:
        for targets, gram in zip(self.buffers(), self._features(painting)[1], strict=True):
            targets[self.styles.index(style)] = gram[0]

    def reference(self, photos: Tensor) -> Reference:
        content, grams = self._features(photos)
        least = torch.stack([_LEAST_DISTANCE * targets.square().mean(1) for targets in self.buffers()])
        return Reference(content, self._distances(grams) + least + _TINY)

    def forward(self, painted: Tensor, reference: Reference) -> dict[str, Tensor]:
        """Compute each loss relative to the original photos.

        An unchanged photo has `content` 0, and about 1 for each style and for `smoothness`.
        """
        content, grams = self._features(painted)
        remaining = self._distances(grams) / reference.distances
        change = _mean((content - reference.content).square())
        steps = (_mean(painted.diff(dim=2).abs()) + _mean(painted.diff(dim=3).abs())) / 2
        return {
            "content": change / (_mean(reference.content.square()) + _TINY),
            **dict(zip(self.styles, remaining.mean(1).unbind(1), strict=True)),
            "smoothness": steps / _TYPICAL_STEP,
        }

    def _features(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the content stage's feature maps, and the Gram matrices of every stage."""
        stages = feature_maps(self.network, pictures)
        return stages[_CONTENT_STAGE].float(), [_gram(maps) for maps in stages]

    def _distances(self, grams: list[Tensor]) -> Tensor:
        stages = zip(grams, self.buffers(), strict=True)
        return torch.stack([(gram[:, None] - targets).square().mean(2) for gram, targets in stages], dim=1)


def _gram(maps: Tensor) -> Tensor:
    """The square roots of the Gram matrix, in which a few strong features do not drown out the others."""
    # The outermost cells show the feature network's padding more than the picture.
    pixels = (maps[:, :, 1:-1, 1:-1] if min(maps.shape[2:]) > 2 else maps).permute(0, 2, 3, 1).flatten(1, 2)
    gram = (pixels.mT @ pixels).flatten(1).float() / pixels.shape[1]
    return (gram + _ROOT_OFFSET * gram.mean(1, keepdim=True) + _TINY).sqrt()


def _mean(maps: Tensor) -> Tensor:
    return maps.mean((1, 2, 3))
