"""A limit on how fast Adam and Muon move the FiLM of a user's network.

They move every coefficient by about the rate, so a scale moves by that times the size of the whole code. At
the high rates that suit a small network, that noise drowns what the layer itself is learning.
"""

from collections.abc import Mapping

from torch import nn

from yoto_engine.nn.layers import Attached

# The most that a step may move a scale or a shift. A short run may go faster, until its steps add up to this.
_LONGEST_STEP, _SHORTEST_WAY = 0.04, 40


def with_film_limited(
    lr_scales: Mapping[str, float], network: nn.Module, lr: float, steps: int
) -> dict[str, float]:
    """Return the multiples of `lr` by parameter name, lowered for FiLM that would move too fast."""
    limited, longest = dict(lr_scales), max(_LONGEST_STEP, _SHORTEST_WAY / steps)
    for name, film in network.named_modules():
        if isinstance(film, Attached):
            conditioner, key = film.calls.conditioner, f"{name}.coefficients"
            limited[key] = min(
                limited.get(key, 1.0), longest / (lr * conditioner.damping * conditioner.width)
            )
    return limited
