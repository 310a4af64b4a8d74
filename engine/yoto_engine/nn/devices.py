"""Where a network runs."""

from pathlib import Path
from typing import Literal

from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Device
from yoto_spec.model.manifest import Card

# NVIDIA's, AMD's, and that of Windows' Linux subsystem.
_GPU_DRIVERS = [Path("/dev", name) for name in ("nvidiactl", "kfd", "dxg")]


def choose_device(wanted: Device) -> Literal["cpu", "cuda"]:
    """The GPU if there is one, unless the CPU was asked for."""
    # Asking torch costs seconds and hundreds of megabytes, which a machine with no driver is spared.
    if wanted == "cuda" or (wanted == "auto" and any(map(Path.exists, _GPU_DRIVERS))):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if wanted == "cuda":
        raise InvalidInput("device is cuda, but torch finds no GPU on this machine; use auto or cpu")
    return "cpu"


def serving_device(model: Card, wanted: Device) -> Literal["cpu", "cuda"]:
    """Left to choose, an exported model of a table stays on the CPU, which answers before a GPU would."""
    inputs = (port for operation in model.operations.values() for port in operation.inputs)
    is_light = model.runtime == "onnx" and not any(port.shape for port in inputs)
    return choose_device("cpu" if wanted == "auto" and is_light else wanted)
