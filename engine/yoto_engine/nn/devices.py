"""Where a network runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Device

# NVIDIA's, AMD's, and that of Windows' Linux subsystem.
_GPU_DRIVERS = [Path("/dev", name) for name in ("nvidiactl", "kfd", "dxg")]


def has_torch() -> bool:
    """Whether torch is installed. The small inference image has none."""
    return find_spec("torch") is not None


def has_gpu_driver() -> bool:
    return any(map(Path.exists, _GPU_DRIVERS))


def choose_device(wanted: Device) -> Literal["cpu", "cuda"]:
    """Torch's device: the GPU if there is one, unless the CPU was asked for."""
    # Importing torch costs seconds and hundreds of megabytes, so a machine with no driver is spared it.
    if wanted == "cuda" or (wanted == "auto" and has_gpu_driver()):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if wanted == "cuda":
        raise InvalidInput("device is cuda, but torch finds no GPU on this machine; use auto or cpu")
    return "cpu"
