"""A run's whole state as bytes: safetensors, behind a checksum."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

import torch
from pydantic import JsonValue
from safetensors import torch as safetensors
from torch import Tensor

from yoto_spec.schema import Stored

_RECORD = "record"
_DIGEST_BYTES = 32


class TrainState(Stored):
    """How far a run has come."""

    #: Steps taken, those before pruning included.
    step: int = 0
    lr: float
    #: The loop is the fine-tuning after pruning.
    pruned: bool = False
    best_loss: float | None = None
    #: Validations since the last real gain.
    waited: int = 0
    schedule: dict[str, JsonValue] = {}


@dataclass(frozen=True)
class Checkpoint:
    place: TrainState
    tensors: Mapping[str, Tensor]

    def encode(self) -> bytes:
        record = torch.frombuffer(bytearray(self.place.model_dump_json().encode()), dtype=torch.uint8)
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.tensors.items()}
        body = safetensors.save({_RECORD: record, **copies})
        return sha256(body).digest() + body

    @classmethod
    def first_whole(cls, candidates: Iterable[bytes]) -> Self | None:
        for data in candidates:
            digest, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
            if sha256(body).digest() == digest:
                tensors = safetensors.load(body)
                return cls(
                    TrainState.load(tensors.pop(_RECORD).numpy().tobytes(), "the job's checkpoint"), tensors
                )
        return None


def random_state(device: torch.device) -> dict[str, Tensor]:
    on_gpu = {"random/cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"random/cpu": torch.get_rng_state(), **on_gpu}


def set_random_state(tensors: Mapping[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(tensors["random/cpu"])
    if device.type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"], device)
