"""A run's whole state as bytes: safetensors, behind a checksum."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

import torch
from pydantic import JsonValue
from safetensors import torch as safetensors
from torch import Tensor, nn

from yoto_spec.schema import Stored

_RECORD = "record"
_DIGEST_BYTES = 32
# Older checkpoints lack the optimizer's counts of missed steps, which are then zero.
_OPTIONAL = ".missed"


class TrainState(Stored):
    """How far a run has come."""

    #: Steps taken, those before pruning included.
    step: int = 0
    lr: float
    #: Whether the run has reached the fine-tuning after pruning.
    pruned: bool = False
    best_loss: float | None = None
    #: Validations since the last real gain.
    waited: int = 0
    schedule: dict[str, JsonValue] = {}
    #: The edition of the defaults that the job began with, and must go on with.
    edition: int | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A run's progress, and every tensor that it carries from step to step."""

    state: TrainState
    tensors: Mapping[str, Tensor]

    def encode(self) -> bytes:
        record = torch.frombuffer(bytearray(self.state.model_dump_json().encode()), dtype=torch.uint8)
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.tensors.items()}
        body = safetensors.save({_RECORD: record, **copies})
        return sha256(body).digest() + body

    @classmethod
    def first_whole(cls, candidates: Iterable[bytes]) -> Self | None:
        """Decode the first candidate whose checksum holds."""
        for data in candidates:
            digest, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
            if sha256(body).digest() == digest:
                tensors = safetensors.load(body)
                record = tensors.pop(_RECORD).numpy().tobytes()
                return cls(TrainState.load(record, "the job's checkpoint"), tensors)
        return None

    def task_state(self) -> dict[str, Tensor]:
        """Return the task's state dict."""
        saved = self.tensors.items()
        return {name.removeprefix("task/"): tensor for name, tensor in saved if name.startswith("task/")}

    def copy_into(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if name in self.tensors or not name.endswith(_OPTIONAL):
                tensor.copy_(self.tensors[name])


class Snapshot:
    """A copy in memory of all that training can change in a module, which leaves out frozen parameters."""

    def __init__(self, module: nn.Module):
        self._module = module
        self.tensors = {name: tensor.clone() for name, tensor in self._current().items()}

    def update(self) -> None:
        for name, tensor in self._current().items():
            self.tensors[name].copy_(tensor)

    def restore(self) -> None:
        self._module.load_state_dict(self.tensors, strict=False)

    def _current(self) -> dict[str, Tensor]:
        return {
            name: tensor.detach()
            for name, tensor in self._module.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }


def random_state(device: torch.device) -> dict[str, Tensor]:
    on_gpu = {"random/cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"random/cpu": torch.get_rng_state(), **on_gpu}


def set_random_state(tensors: Mapping[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(tensors["random/cpu"])
    if device.type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"], device)
