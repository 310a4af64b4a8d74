"""The first layers of two ImageNet classifiers, as plain functions of their published tensors.

They are not `nn.Module`s, so a model that uses them neither trains them nor stores them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from pydantic_settings import BaseSettings, SettingsConfigDict
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d, max_pool2d

from yoto_spec.errors import Unreadable
from yoto_spec.job.tasks.style import FeatureNetwork

Tensors = Mapping[str, Tensor]

_FILE = "model.safetensors"
_IMAGENET_MEAN_AND_DEVIATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class PretrainedSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="YOTO_", env_ignore_empty=True, frozen=True)

    #: Holds `<owner>/<name>/model.safetensors` for each network. With it, nothing is downloaded.
    pretrained_dir: Path | None = None


def vgg16(tensors: Tensors, maps: Tensor) -> Iterator[Tensor]:
    """relu1_2, relu2_2 and relu3_3 (Simonyan and Zisserman, 2015)."""
    for index, stage in enumerate(((0, 2), (5, 7), (10, 12, 14))):
        if index > 0:
            maps = max_pool2d(maps, 2)
        for layer in stage:
            weight, bias = tensors[f"features.{layer}.weight"], tensors[f"features.{layer}.bias"]
            maps = conv2d(maps, weight, bias, padding=1).relu_()
        yield maps


def resnet18(tensors: Tensors, maps: Tensor) -> Iterator[Tensor]:
    """The outputs of the stem and of the first two stages (He et al., 2016)."""

    def layer(maps: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        weight = tensors[f"{convolution}.weight"]
        mean, variance, scale, shift = (
            tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return batch_norm(
            conv2d(maps, weight, None, stride, weight.shape[-1] // 2), mean, variance, scale, shift
        )

    maps = layer(maps, "conv1", "bn1", 2).relu_()
    yield maps
    maps = max_pool2d(maps, 3, 2, 1)
    for stage in (1, 2):
        for block, stride in ((f"layer{stage}.0", stage), (f"layer{stage}.1", 1)):
            inner = layer(maps, f"{block}.conv1", f"{block}.bn1", stride).relu_()
            if stride > 1:
                maps = layer(maps, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            maps = (maps + layer(inner, f"{block}.conv2", f"{block}.bn2")).relu_()
        yield maps


@dataclass(frozen=True)
class Network:
    """A pretrained feature network."""

    stages: Callable[[Tensors, Tensor], Iterator[Tensor]]
    #: The channels of each stage.
    channels: tuple[int, ...]
    #: How the names of those stages' tensors start. The rest of the file is never read.
    prefixes: tuple[str, ...]
    #: The hub's commit. A model stores statistics of these very features, so they must never change.
    revision: str


NETWORKS: dict[FeatureNetwork, Network] = {
    "timm/vgg16.tv_in1k": Network(
        vgg16, (64, 128, 256), ("features.",), "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
    ),
    "timm/resnet18.a1_in1k": Network(
        resnet18,
        (64, 64, 128),
        ("conv1.", "bn1.", "layer1.", "layer2."),
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    ),
}

# torch.compile would trace through `functools.cache`, into the loading.
_LOADED: dict[str, tuple[Tensors, Tensor, Tensor]] = {}


def feature_maps(name: FeatureNetwork, pictures: Tensor) -> list[Tensor]:
    """Compute each stage's features of RGB pictures between 0 and 1. The first call loads the network."""
    if (key := f"{name} on {pictures.device}") not in _LOADED:
        _LOADED[key] = _load(name, pictures.device)
    tensors, mean, deviation = _LOADED[key]
    return list(NETWORKS[name].stages(tensors, (pictures - mean) / deviation))


def _load(name: FeatureNetwork, device: torch.device) -> tuple[Tensors, Tensor, Tensor]:
    network, folder = NETWORKS[name], PretrainedSettings().pretrained_dir
    try:
        path = folder / name / _FILE if folder else hf_hub_download(name, _FILE, revision=network.revision)
        with safe_open(path, "pt") as file:
            wanted = [key for key in file.offset_keys() if key.startswith(network.prefixes)]
            tensors = {key: file.get_tensor(key) for key in wanted}
        list(network.stages(tensors, torch.zeros(1, 3, 16, 16)))
    except Exception as error:  # a download, a damaged file and a wrong one fail in unrelated ways
        problem = (
            f"YOTO_PRETRAINED_DIR holds no valid {name}/{_FILE}; download it there"
            if folder
            else f"{name} could not be loaded from the Hugging Face hub; try again, "
            f"or set YOTO_PRETRAINED_DIR to a folder that holds {name}/{_FILE}"
        )
        raise Unreadable(f"task.features: {problem}") from error
    mean, deviation = torch.tensor(_IMAGENET_MEAN_AND_DEVIATION, device=device)[..., None, None]
    return {key: _to_device(tensor, device) for key, tensor in tensors.items()}, mean, deviation


def _to_device(tensor: Tensor, device: torch.device) -> Tensor:
    layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
    return tensor.to(device, memory_format=layout, copy=True)
