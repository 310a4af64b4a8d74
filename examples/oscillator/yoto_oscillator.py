"""A physics-informed network (Raissi et al., 2019) for a mass on a spring: u'' + ω²u = 0.

Each request chooses how far to trust that equation against the measurements.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from yoto_engine import Defaults, ModuleConfig, as_task


class Config(ModuleConfig):
    #: ω, in radians per unit of time.
    frequency: float = Field(gt=0)
    width: int = Field(default=32, ge=1, le=1024)


class Trajectory(nn.Module):
    """The position at each time, and how far it is from obeying the equation there."""

    def __init__(self, frequency: float, width: int):
        super().__init__()
        self.frequency = frequency
        self.layers = nn.Sequential(
            nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, time: Tensor) -> dict[str, Tensor]:
        phase = (self.frequency * time).detach().requires_grad_()
        position = self.layers(phase)
        (velocity,) = torch.autograd.grad(position.sum(), phase, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), phase, create_graph=True)
        return {"position": position, "residual": (acceleration + position).squeeze(1)}


Oscillator = as_task(
    lambda config, inputs, outputs: Trajectory(config.frequency, config.width),
    losses={
        "data": lambda output, measured: (output["position"] - measured).square().sum(1),
        "physics": lambda output, measured: output["residual"].square(),
    },
    weights={"data": 1, "physics": (0.01, 10)},
    config=Config,
    defaults=Defaults(steps=2000, batch_size=64, lr=0.005),
    outputs=["residual"],
)
