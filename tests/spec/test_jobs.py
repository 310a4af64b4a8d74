import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_spec.errors import InvalidInput, Unreadable
from yoto_spec.job.spec import JobSpec
from yoto_spec.names import Ref
from yoto_spec.schema import Stored, parse

JOB = {"model": "m", "dataset": "d", "task": {"kind": "vae"}}

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["adam", "vae"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["kind", "low", "high", "lr", "objectives", "test", "x"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stepz": 3}, "unknown key 'stepz'; did you mean 'steps'?"),
        ({"steps": 0}, "steps: should be greater than or equal to 1, not 0"),
        ({"steps": 5, "epochs": 1}, "keep one"),
        ({"model": "../up"}, "model: '../up' is not a valid name"),
        ({"task": {}}, "task.kind: this is required"),
        ({"task": {"kind": "vae", "latent": "wide"}}, "task.latent: should be a valid integer"),
        (
            {"task": {"kind": "supervised", "objectives": {"e": {"kind": "cross_entrop"}}}},
            "task.objectives.e: unknown kind 'cross_entrop'; did you mean 'cross_entropy'?",
        ),
        (
            {"task": {"kind": "supervised", "objectives": {"under": {"kind": "under"}}}},
            "task.objectives.under.column: this is required",
        ),
        ({"weights": {"kl": -1}}, "weights.kl: should be greater than or equal to 0"),
        ({"weights": {"kl": float("nan")}}, "weights.kl: should be a finite number"),
        ({"weights": {"kl": {"low": 2, "high": 1}}}, "weights.kl: low (2) must be below high (1)"),
        ({"weights": {"kl": {"low": 0, "high": 1}}}, "set scale to linear"),
        ({"split": {"kind": "time"}}, "split: a time split needs a column"),
        ({"split": {"test": 1.5}}, "split.test: should be less than 1"),
        ({"weights": {"kl": [1, 2]}}, "weights.kl: write a range as {low"),
        ({"optimizer": "sgd"}, "such as {kind: sgd}"),
        ({"prune": {}}, "prune: give exactly one of share and threshold"),
    ],
)
def test_a_mistake_is_named_with_its_fix(change, message):
    with pytest.raises(InvalidInput) as caught:
        parse(JobSpec, JOB | change)
    assert message in str(caught.value)


@given(st.sampled_from(list(JobSpec.model_fields)), json_values)
def test_any_job_is_refused_cleanly_or_survives_being_stored(key, value):
    with contextlib.suppress(InvalidInput):
        spec = parse(JobSpec, JOB | {key: value})
        assert JobSpec.model_validate_json(spec.model_dump_json()) == spec


def test_references():
    assert [Ref.parse(text) for text in ("m", "m@3", "m@latest")] == [
        ("m", "live"),
        ("m", 3),
        ("m", "latest"),
    ]
    for wrong in ("", "m@", "a/b", "m@..", "m@1@2"):
        with pytest.raises(InvalidInput):
            Ref.parse(wrong)


@pytest.mark.parametrize(
    ("stored", "message"), [('{"format": 2}', "upgrade yoto-serve"), ("{", "is damaged")]
)
def test_a_newer_or_broken_record_says_so(stored, message):
    with pytest.raises(Unreadable, match=message):
        Stored.load(stored, "it")


def test_a_job_without_keep_is_written_as_the_first_releases_client_can_read_it():
    assert (
        "keep"
        not in JobSpec.model_validate({"model": "m", "dataset": "d", "task": {"kind": "vae"}}).model_dump()
    )
