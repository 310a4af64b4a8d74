"""Where a network runs."""

from importlib.metadata import version
from typing import Literal

from yoto_spec.errors import InvalidInput
from yoto_spec.jobs import Device


def choose_device(wanted: Device) -> Literal["cpu", "cuda"]:
    """The GPU if there is one, unless the CPU was asked for."""
    # Asking torch costs seconds and hundreds of megabytes, which a replica with the CPU build can spare.
    if wanted != "cpu" and not version("torch").endswith("+cpu"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if wanted == "cuda":
        raise InvalidInput("device is cuda, but torch finds no GPU on this machine; use auto or cpu")
    return "cpu"
