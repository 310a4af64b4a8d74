import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_spec.errors import InvalidInput
from yoto_spec.model.fronts import Front, Measurement, Point, bounds
from yoto_spec.model.goals import Goal, front_named, resolve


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


def test_a_refusal_counts_the_few_rows_that_a_share_is_taken_of():
    recall = Measurement(value=0.5, interval=(0.3, 0.7), standard_error=0.125, trials=16)
    points = [
        point.model_copy(update={"metrics": point.metrics | {"recall": recall}}) for point in FRONT.points
    ]
    asked = Goal(maximize="accuracy", subject_to={"recall": {"min": 0.45}})
    with pytest.raises(InvalidInput, match="about 16 held-out rows bear on recall, and they are too few"):
        resolve(asked, FRONT.model_copy(update={"points": points}))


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


def line(metrics, points=21, error=0.01, **fields):
    """A front over `w` from 0 to 1, whose metrics are the functions in `metrics`."""

    def point(w):
        measured = {
            name: Measurement(value=f(w), interval=(f(w), f(w)), standard_error=error)
            for name, f in metrics.items()
        }
        return Point(weights={"w": w}, losses={}, loss_errors={}, metrics=measured)

    return Front(rows=1000, points=[point(n / (points - 1)) for n in range(points)], **fields)


TRADE = {"recall": lambda w: 0.9 * w, "precision": lambda w: 1 - w / 2}


def recall_of(least, **limit):
    return Goal(maximize="precision", subject_to={"recall": {"min": least, **limit}})


def test_the_answer_lies_between_points_and_their_number_does_not_widen_its_bound():
    for points in (21, 201):
        found = resolve(recall_of(0.6), line(TRADE, points))
        assert found.weights["w"] == pytest.approx((0.6 + 1.6449 * 0.01) / 0.9, abs=1e-4)
        assert found.metrics["precision"].value == pytest.approx(1 - found.weights["w"] / 2)


def test_a_lucky_point_beyond_one_that_fails_needs_the_margin_for_all_points():
    def lucky(recall):
        return line(TRADE | {"recall": lambda w: recall if w == 0.2 else 0.9 * w})

    assert resolve(recall_of(0.6), lucky(0.62)).weights["w"] > 0.6
    assert resolve(recall_of(0.6), lucky(0.63)).weights["w"] == 0.2


@pytest.mark.parametrize(
    ("front", "limits", "message"),
    [
        (line(TRADE), {"recall": {"min": 0.95}}, "a range of w beyond 1$"),
        (line(TRADE | {"recall": lambda w: min(w, 0.7)}), {"recall": {"min": 0.95}}, "no longer improve"),
        (line(TRADE, shifted=["price"]), {"recall": {"min": 0.95}}, "unlike the training rows in 'price'"),
        (line(TRADE), {"recall": {"min": 0.8}, "precision": {"min": 0.9}}, "no λ meets them all at once"),
        (line(TRADE), {"recall": {"min": 0.89}}, "rows are too few"),
        (line(TRADE), {"recall": {"min": 0.5, "each": "region"}}, "evaluate the version by that column"),
    ],
)
def test_a_refusal_names_its_true_cause(front, limits, message):
    with pytest.raises(InvalidInput, match=message):
        resolve(Goal(maximize="precision", subject_to=limits), front)


def test_a_limit_in_each_segment_is_set_by_the_worst_one():
    fronts = {
        "": line(TRADE, by="Region", unmeasured=["isle"]),
        "north": line(TRADE | {"recall": lambda w: w}),
        "south": line(TRADE | {"recall": lambda w: 0.7 * w}),
    }
    found = resolve(recall_of(0.6, each="region"), front_named("june", lambda _: fronts))
    assert found.weights["w"] == pytest.approx((0.6 + 1.6449 * 0.01) / 0.7, abs=1e-4)
    assert set(found.metrics) == {"recall", "precision", "recall[Region:north]", "recall[Region:south]"}
    assert "'isle'" in found.notes[0]


@pytest.mark.parametrize(("prevalence", "rate", "noted"), [(0.3, 0.97, 1), (0.3, 0.4, 0), (0.01, 0.02, 0)])
def test_an_answer_that_treats_nearly_all_rows_alike_says_so(prevalence, rate, noted):
    front = line(TRADE | {"y.positive_rate": lambda _: rate, "y.mean_probability": lambda _: prevalence})
    assert len(resolve(recall_of(0.5), front).notes) == noted
