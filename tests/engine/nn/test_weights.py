import numpy as np
import pytest
import torch
from scipy import stats

from yoto_engine.nn.weights import Sampler, Weights, spread_points
from yoto_spec.job.weights import Range, Term, WeightSpace

CPU = torch.device("cpu")
KL = Term(weight=Range(low=0.125, high=128), opens_from="low")
SPACE = WeightSpace(terms={"fixed": Term(weight=2), "kl": KL})


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def draw(sampler, rows=20_000):
    return Weights.at(sampler.space, sampler.draw(rows))


def test_weights_are_log_uniform_and_differ_by_example():
    weights = draw(Sampler(SPACE, CPU, overshoot=0))
    assert stats.kstest(weights["kl"].numpy(), stats.loguniform(0.125, 128).cdf).pvalue > 0.01
    assert (weights["fixed"] == 2).all()


def test_the_ends_get_their_share_of_the_overshoot():
    positions = draw(Sampler(SPACE, CPU, overshoot=0.15)).positions["kl"]
    for end in (-1, 1):
        assert (positions == end).float().mean() == pytest.approx(0.075 / 1.15, abs=0.01)


@pytest.mark.parametrize(("opening", "highest"), [(0, 0.125), (0.5, 4), (1, 128)])
def test_a_range_opens_from_its_end(opening, highest):
    sampler = Sampler(SPACE, CPU, overshoot=0.15)
    sampler.opening.fill_(opening)
    kl = draw(sampler)["kl"]
    assert (kl.min(), kl.max()) == pytest.approx((0.125, highest), rel=1e-5)


def test_a_group_of_rows_can_share_a_draw():
    kl = draw(Sampler(SPACE, CPU, overshoot=0, rows_per_draw=512), rows=1200)["kl"]
    assert kl.unique_consecutive(return_counts=True)[1].tolist() == [512, 512, 176]


def test_one_hot_draws_one_task_evenly():
    space = WeightSpace.of(dict.fromkeys("abc", Term()), {}, "one_hot")
    matrix = torch.stack(list(draw(Sampler(space, CPU, overshoot=0.15)).values.values()), 1)
    assert (matrix.sort(1).values == torch.tensor([0, 0, 1])).all()
    assert matrix.mean(0).tolist() == pytest.approx([1 / 3] * 3, abs=0.02)


@pytest.mark.parametrize("scale", ["log", "linear", "logit"])
def test_tensors_and_requests_agree_on_where_a_weight_lies(scale):
    space = WeightSpace(terms={"a": Term(weight=Range(low=0.01, high=0.8, scale=scale))})
    shares = np.linspace(0, 1, 7)
    values = torch.tensor([[space.at([share])["a"]] for share in shares])
    positions = Weights.of(space, values).positions["a"]
    assert positions.tolist() == pytest.approx(2 * shares - 1, abs=1e-4)
    torch.testing.assert_close(Weights.at(space, positions[:, None])["a"], values[:, 0])


@pytest.mark.parametrize("ranges", [1, 2, 3, 7])
def test_a_survey_reaches_both_ends_of_every_range(ranges):
    points = spread_points(WeightSpace(terms={str(index): KL for index in range(ranges)}), 27)
    assert 20 <= len(points) <= 27
    for end in (0.125, 128):
        assert dict.fromkeys(points[0], end) in points
