import json
import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from yoto_engine.optim import SGD
from yoto_engine.schedules import Schedule, exponential
from yoto_spec.job.schedules import ScheduleConfig

CONFIGS = TypeAdapter(ScheduleConfig)


def schedule(kind, steps=100, **settings):
    return Schedule(CONFIGS.validate_python({"kind": kind, **settings}), 2.0, steps, steps_per_epoch=10)


@pytest.mark.parametrize(
    ("kind", "settings", "rates"),
    [
        ("constant", {}, {0: 2, 99: 2}),
        ("constant", {"warmup": 4}, {0: 0.5, 2: 1.5, 3: 2, 50: 2}),
        ("piecewise", {"boundaries": [3, 7], "values": [5, 4, 1]}, {0: 5, 2: 5, 3: 4, 6: 4, 7: 1}),
        ("piecewise", {"boundaries": [1.1], "factors": [1, 0.1], "unit": "epochs"}, {10: 2, 11: 0.2}),
        ("exponential", {"r": 20}, {0: 2, 20: 0.2, 40: 0.02}),
        ("exponential", {}, {100: 0.02}),
        ("exponential", {"r": 2, "warmup": 0.5, "unit": "epochs"}, {0: 0.4, 20: 0.2}),
        ("power", {"r": 10}, {0: 2, 10: 1, 30: 0.5}),
        ("power", {"c": 2}, {10: 0.5}),
        ("cosine", {}, {0: 2, 50: 1, 100: 0, 150: 0}),
        ("cosine", {"warmup": 20, "floor": 0.1}, {9: 1, 20: 2, 60: 1.1, 100: 0.2}),
    ],
)
def test_rates(kind, settings, rates):
    assert {step: schedule(kind, **settings).rate(step) for step in rates} == pytest.approx(rates)


@given(
    st.sampled_from(["constant", "performance", "exponential", "power", "cosine"]),
    st.integers(1, 60),
    st.integers(0, 80),
)
def test_no_step_is_wasted_and_rates_only_fall_after_the_warmup(kind, steps, warmup):
    rates = list(map(schedule(kind, steps, warmup=warmup).rate, range(steps)))
    assert all(0 < rate <= 2 for rate in rates)
    assert rates[warmup:] == sorted(rates[warmup:], reverse=True)


def test_performance_cuts_at_each_plateau_and_resumes_anywhere():
    make = partial(schedule, "performance", gamma=0.5, patience=2, min_delta=0.05, every=1.5, unit="epochs")
    current, rates = make(), []
    for loss in [5, 4, 4.5, 3, 2.99, 3.2, math.nan, 3, 1]:
        current.observe(loss)
        saved, current = json.dumps(current.state, allow_nan=False), make()
        current.state = json.loads(saved)
        rates.append(current.rate(0))
    assert rates == [2, 2, 2, 2, 2, 1, 1, 0.5, 0.5]
    assert current.check_every == 15
    assert schedule("cosine").check_every is None


@pytest.mark.parametrize("capturable", [False, True])
def test_a_formula_drives_a_torch_scheduler(capturable):
    theta = torch.zeros(1, requires_grad=True)
    rule = SGD([theta], lr=1, capturable=capturable)
    scheduler = torch.optim.lr_scheduler.LambdaLR(rule, partial(exponential, r=1))
    for _ in range(3):
        rule.minimize(theta.sum)
        scheduler.step()
    assert theta.item() == pytest.approx(-1.11)
