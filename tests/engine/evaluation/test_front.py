"""Fronts and goals on a task whose truth is known in closed form."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from yoto_engine.evaluation.front import measure_front
from yoto_engine.task.metrics import Scores, gap, mean, share
from yoto_engine.task.trainable import Defaults, Trainable
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.model.goals import Goal, resolve


class Threshold(Trainable):
    """Flags a row whose standard normal score is above the weight `cut` minus 2.

    Group 1 scores 0.3 higher.
    """

    device = torch.device("cpu")

    def __init__(self, points=21):
        cut = Term(weight=Range(low=0, high=4, scale="linear"))
        super().__init__(WeightSpace(terms={"cut": cut, "passed": Term()}))
        self.points = points

    def losses(self, batch, weights):
        raise AssertionError("a front needs only the scores")

    def defaults(self, rows):
        return Defaults(steps=1, batch_size=1, front_points=self.points, chunk=700)

    def scores(self, batch, weights):
        flagged, group = (batch["score"] > weights["cut"] - 2).float(), batch["group"]
        members = torch.stack([1 - group, group], 1)[:, None]
        shifted = (batch["score"] + 0.3 * group > weights["cut"] - 2).float()
        metrics = {"rate": share(flagged, torch.ones_like(flagged)), "gap": gap(shifted, members)}
        return Scores({"cut": mean(flagged), "passed": mean(1 - flagged)}, metrics)


def true_rate(weights):
    return norm.sf(weights["cut"] - 2)


def true_gap(weights):
    return norm.sf(weights["cut"] - 2.3) - true_rate(weights)


def measured(seed, rows=1000, task=None, blocks=100):
    generator = torch.Generator().manual_seed(seed)
    examples = {"score": torch.randn(rows, generator=generator), "group": torch.arange(rows) // blocks % 2.0}
    return measure_front(task or Threshold(), examples, np.arange(rows) % blocks)


@pytest.fixture(scope="module")
def fronts():
    return [measured(seed) for seed in range(100)]


def test_intervals_cover_the_truth_as_often_as_they_say(fronts):
    points = [point for front in fronts for point in front.points]
    for name, truth in (("rate", true_rate), ("gap", true_gap)):
        intervals = [(point.metrics[name].interval, truth(point.weights)) for point in points]
        assert 0.92 <= np.mean([low <= value <= high for (low, high), value in intervals]) <= 0.98


@pytest.mark.parametrize(("name", "truth", "most"), [("rate", true_rate, 0.42), ("gap", true_gap, 0.1)])
def test_goals_hold_with_their_confidence_although_the_best_point_is_picked(fronts, name, truth, most):
    def held(confidence):
        goal = Goal(maximize=name, subject_to={name: {"max": most}}, confidence=confidence)
        outcomes = []
        for front in fronts:
            try:
                outcomes.append(truth(resolve(goal, front).weights) <= most)
            except InvalidInput:
                outcomes.append(True)
        return np.mean(outcomes)

    assert held(0.9) >= 0.9
    assert held(0.5) < held(0.9)


@pytest.mark.parametrize("limit", [{"rate": {"max": 10}}, {"rate": {"min": 10}}, {"gap": {"max": 10}}])
def test_a_share_written_as_a_percentage_is_refused(fronts, limit):
    with pytest.raises(InvalidInput, match=r"for 10%, write 0\.1$"):
        resolve(Goal(minimize="cut", subject_to=limit), fronts[0])


def test_goals_with_room_to_spare_are_not_refused(fronts):
    goal = Goal(maximize="rate", subject_to={"rate": {"max": 0.5}, "gap": {"max": 0.3}})
    assert min(true_rate(resolve(goal, front).weights) for front in fronts) > 0.3


def test_rows_that_err_together_get_a_wider_interval():
    examples = {
        "score": torch.randn(20, generator=torch.Generator().manual_seed(0)).repeat(50),
        "group": torch.zeros(1000),
    }
    by_row, by_group = (
        measure_front(Threshold(3), examples, np.arange(1000) % count).points[1] for count in (499, 20)
    )
    assert by_group.metrics["rate"].standard_error == pytest.approx(0.5 / 20**0.5, rel=0.15)
    assert by_row.metrics["rate"].standard_error < 0.03


def test_a_straight_front_dominates_the_box_above_its_diagonal():
    front = measured(0, rows=20_000, task=Threshold(101))
    assert front.hypervolume == pytest.approx(1 - 0.5 / 1.1**2, abs=0.01)
    assert not front.single_point
    assert not any(point.dominated for point in front.points)


@pytest.mark.parametrize(("slope", "single"), [(0.0, True), (1.0, False)])
def test_terms_that_do_not_conflict(slope, single):
    class Agreeing(Threshold):
        def scores(self, batch, weights):
            return Scores(dict.fromkeys(["cut", "passed"], mean(batch["score"] + 5 + slope * weights["cut"])))

    front = measured(0, task=Agreeing(3))
    assert front.single_point == single
    assert [point.dominated for point in front.points] == [False, not single, not single]


def test_rows_without_positives_cannot_show_that_a_front_is_one_point():
    class NoPositives(Threshold):
        def scores(self, batch, weights):
            losses, nobody = dict.fromkeys(["cut", "passed"], mean(batch["score"] + 5)), 0 * batch["score"]
            return Scores(losses, {"recall": share(nobody, nobody)})

    assert not measured(0, task=NoPositives(3)).single_point
