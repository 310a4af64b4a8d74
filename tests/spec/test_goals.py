import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_spec.errors import InvalidInput
from yoto_spec.model.fronts import Front, Measurement, Point, bounds
from yoto_spec.model.goals import Goal, resolve


def front_of(*points, error=0.01):
    def measured(value):
        return Measurement(value=value, interval=(value, value), standard_error=error)

    return Front(
        rows=1000,
        chances={"gap": 1},
        points=[
            Point(
                weights={"w": index},
                losses={"loss": 1 - accuracy},
                loss_errors={"loss": error},
                metrics={"accuracy": measured(accuracy), "gap": measured(gap)},
            )
            for index, (accuracy, gap) in enumerate(points)
        ],
    )


def goal(most, **more):
    return Goal(maximize="accuracy", subject_to={"gap": {"max": most}}, **more)


# The gap overshoots: it falls to nearly nothing, and rises again.
FRONT = front_of((0.87, 0.17), (0.86, 0.045), (0.85, 0.03), (0.84, 0.005), (0.855, 0.08))


def test_the_bound_and_not_the_estimate_must_meet_the_limit():
    assert resolve(goal(0.05), FRONT).weights == {"w": 2}
    assert resolve(goal(0.05, confidence=0.5), FRONT).weights == {"w": 1}
    assert resolve(goal(0.05, confidence=0.999), FRONT).weights == {"w": 3}


def test_loss_terms_serve_as_aims_and_limits():
    assert resolve(Goal(minimize="gap", subject_to={"loss": {"max": 0.165}}), FRONT).weights == {"w": 1}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (
            goal(0.01),
            r"too few to vouch for it with 90% confidence. The closest that holds is gap at most 0\.01782 "
            r"\(at w=3\)",
        ),
        (goal(0.001), "no λ in the trained range meets it"),
        (Goal(maximize="acuracy"), "did you mean 'accuracy'"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_closest_goal_that_holds(asked, message):
    with pytest.raises(InvalidInput, match=message):
        resolve(asked, FRONT)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=8), st.floats(0, 1))
def test_without_noise_the_answer_is_the_best_feasible_point(points, most):
    feasible = [accuracy for accuracy, gap in points if gap <= most]
    if feasible:
        assert resolve(goal(most), front_of(*points, error=0)).metrics["accuracy"].value == max(feasible)
    else:
        with pytest.raises(InvalidInput):
            resolve(goal(most), front_of(*points, error=0))


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=8))
def test_the_closest_goal_that_a_refusal_offers_is_accepted(points):
    front = front_of(*points)
    with pytest.raises(InvalidInput) as caught:
        resolve(goal(0), front)
    offer = float(str(caught.value).partition("at most ")[2].split()[0])
    assert resolve(goal(offer), front).metrics["gap"].value < offer


def test_a_share_has_wilsons_interval():
    assert bounds(1.0, 0, 8, 1.96) == pytest.approx((0.6756, 1), abs=1e-4)
    assert bounds(0.5, 0.05, 100, 1.96) == pytest.approx((0.4038, 0.5962), abs=1e-4)
