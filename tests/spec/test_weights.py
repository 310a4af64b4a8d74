import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Range, Term, WeightSpace

TERMS = {"reconstruction": Term(), "kl": Term(weight=Range(low=0.125, high=128))}
SPACE = WeightSpace.of(TERMS, {})

ranges = st.builds(
    lambda low, factor, scale: Range(low=low, high=low * factor, scale=scale),
    st.floats(1e-8, 1e3),
    st.floats(1.01, 1e6),
    st.sampled_from(["log", "linear"]),
)


def test_an_omitted_term_takes_the_default_preset_or_else_the_middle_of_its_scale():
    assert SPACE.resolve({}) == {"reconstruction": 1, "kl": 4}
    assert SPACE.resolve({}, defaults={"kl": 2}) == {"reconstruction": 1, "kl": 2}
    assert SPACE.resolve({"kl": [1, 8]}, rows=2, defaults={"kl": 2}) == {"reconstruction": 1, "kl": [1, 8]}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"kl": 500}, "weights.kl is 500, outside the trained range 0.125 to 128"),
        ({"kl": -1}, "weights.kl is -1, outside"),
        ({"kl": math.nan}, "weights.kl is nan, outside"),
        ({"kl": 10**400}, "weights.kl is inf, outside"),
        ({"kl": [1, 128.01]}, "weights.kl is 128.01, outside"),
        ({"kl": [1, 2, 3]}, r"one per row \(2\)"),
        ({"kl": "12"}, "give one number"),
        ({"kl": None}, "give a number"),
        ({"kl": True}, "give a number"),
        ({"kl": [[1], [2]]}, "give a number"),
        ({"reconstruction": 2}, "was fixed at 1 in training"),
        ({"kll": 1}, "did you mean 'kl'"),
    ],
)
def test_a_weight_that_was_not_trained_is_refused(weights, message):
    with pytest.raises(InvalidInput, match=message):
        SPACE.resolve(weights, rows=2)


@given(ranges, st.floats(0, 1))
def test_every_point_of_a_range_is_accepted_unchanged_even_after_float32(span, share):
    space = WeightSpace.of({"a": Term()}, {"a": span})
    for weight in (span.at(share), float(np.float32(span.at(share)))):
        assert space.resolve({"a": weight}) == {"a": weight}


@given(ranges)
def test_just_past_either_end_is_refused(span):
    space = WeightSpace.of({"a": Term()}, {"a": span})
    for weight in (span.low * (1 - 1e-5), span.high * (1 + 1e-5)):
        with pytest.raises(InvalidInput):
            space.resolve({"a": weight})


def test_a_level_is_sampled_evenly_in_its_logit():
    space = WeightSpace.of({"q": Term(weight=0.5, level=True)}, {"q": Range(low=0.1, high=0.9)})
    assert space.middle == {"q": 0.5}
    with pytest.raises(InvalidInput, match="strictly between 0 and 1"):
        WeightSpace.of(space.terms, {"q": 1.0})


def test_one_task_at_a_time_accepts_only_what_was_trained():
    space = WeightSpace.of({"a": Term(), "b": Term()}, {}, "one_hot")
    assert space.resolve({}) == {"a": 1, "b": 0}
    assert space.resolve({"b": 1}) == {"a": 0, "b": 1}
    assert space.resolve({"a": [1, 0], "b": [0, 1]}, rows=2) == {"a": [1, 0], "b": [0, 1]}
    for mixed in ({"a": 0.5, "b": 0.5}, {"a": 1, "b": 1}, {"a": 0}):
        with pytest.raises(InvalidInput, match="one task at a time"):
            space.resolve(mixed)


def test_weights_that_differ_by_a_common_factor_are_the_same_choice():
    space = WeightSpace(terms={"missed": Term(weight=Range(low=0.25, high=8)), "alarm": Term()})
    assert space.resolve({"missed": 500, "alarm": 100}) == {"missed": 5, "alarm": 1}
    per_row = space.resolve({"missed": [500, 2, 0.1], "alarm": [100, 1, 0.2]}, rows=3)
    assert per_row == {"missed": [5, 2, 0.5], "alarm": [1, 1, 1]}
    with pytest.raises(InvalidInput, match=r"missed is 50, outside .* multiplied by 0\.01"):
        space.resolve({"missed": 5000, "alarm": 100})
    for no_ratio in ({"alarm": 100}, {"missed": 500}, {"missed": 5, "alarm": 0}, {"missed": -5, "alarm": -1}):
        with pytest.raises(InvalidInput):
            space.resolve(no_ratio)


def test_with_every_weight_ranged_the_nearest_factor_that_fits_is_used():
    space = WeightSpace(terms=dict.fromkeys("ab", Term(weight=Range(low=1, high=10))))
    assert space.resolve({"a": 500, "b": 100}) == {"a": 10, "b": 2}
    with pytest.raises(InvalidInput, match="outside the trained range"):
        space.resolve({"a": 5000, "b": 100})
