import pytest
from torch import nn

from yoto_engine import condition
from yoto_engine.training.film_rates import with_film_limited

FILM = "module.film.coefficients"


@pytest.mark.parametrize(
    ("layer", "lr", "steps", "scale"),
    [
        (nn.Linear(4, 4), 0.01, 3000, 0.125),
        (nn.Linear(4, 4), 0.001, 3000, 1),
        (nn.Linear(4, 4), 0.01, 100, 1),
        (nn.Conv2d(4, 4, 3), 0.01, 3000, 1),  # its code is damped already
    ],
)
def test_film_is_slowed_only_in_a_long_run_at_a_high_rate(layer, lr, steps, scale):
    network = condition(layer, {"kl": (0.1, 10)})
    assert FILM in dict(network.named_parameters())
    assert with_film_limited({"module.bias": 3}, network, lr, steps) == pytest.approx(
        {"module.bias": 3, FILM: scale}
    )
