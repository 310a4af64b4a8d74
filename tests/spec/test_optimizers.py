import pytest

from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Training
from yoto_spec.schema import parse

STAIRS = {"kind": "piecewise", "boundaries": [10, 20]}


@pytest.mark.parametrize(
    ("optimizer", "schedule", "message"),
    [
        ({"lr": -0.1}, None, "optimizer.lr: should be greater than 0"),
        ({"lr": float("nan")}, None, "optimizer.lr: should be a finite number"),
        ({"kind": "adamm"}, None, "did you mean 'adam'"),
        ({"kind": "momentum", "beta": 1}, None, "optimizer.beta: should be less than 1"),
        ({"betas": [0.9, 1.5]}, None, "optimizer.betas.1: should be less than 1"),
        ({"beta": 0.9}, None, "did you mean 'betas'"),
        ({"eps": 0}, None, "set one to 1e-8"),
        ({"lr": 0.5, "weight_decay": 2}, None, "erases the weights"),
        ({"clip_norm": 0}, None, "optimizer.clip_norm"),
        ({"groups": [{"match": "*", "lr_scale": -1}]}, None, "optimizer.groups.0.lr_scale"),
        ({"kind": "newton_cg", "groups": [{"match": "*", "l1": 0.1}]}, None, "leave l1 out"),
        ({"kind": "ftrl"}, {"kind": "exponential"}, "use kind: constant"),
        ({"kind": "ftrl"}, {"kind": "constant", "warmup": 5}, "without warmup"),
        ({"lr": "auto"}, STAIRS | {"values": [3, 2, 1]}, "factors in place of values"),
        ({"lr": 0.1}, STAIRS | {"values": [3, 2, 1]}, "both set the rate"),
        (None, STAIRS | {"values": [3, 2]}, "give 3"),
        (None, STAIRS, "exactly one of values"),
        (None, STAIRS | {"boundaries": [20, 10], "values": [3, 2, 1]}, "sort them"),
        (None, {"kind": "performance", "gamma": 1}, "schedule.gamma"),
        (None, {"kind": "exponential", "r": 0}, "schedule.r"),
        (None, {"kind": "cosine", "warmup": 0.1}, "unit: epochs"),
    ],
)
def test_senseless_settings_are_refused(optimizer, schedule, message):
    with pytest.raises(InvalidInput, match=message):
        parse(Training, {"optimizer": optimizer, "schedule": schedule})


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        ({"lr": 0.004}, {"kind": "exponential", "r": 1000}),
        ({"lr": "auto"}, STAIRS | {"factors": [1, 0.1, 0.01]}),
        ({"kind": "sgd", "lr": 3}, STAIRS | {"values": [3, 2, 1]}),
        ({"kind": "ftrl", "l1": 0.1}, {"kind": "constant"}),
        ({"eps": 0, "eps_root": 1e-8}, {"kind": "cosine", "warmup": 0.5, "unit": "epochs"}),
    ],
)
def test_sound_settings_survive_storage(optimizer, schedule):
    training = parse(Training, {"optimizer": optimizer, "schedule": schedule})
    assert training.optimizer.kind == optimizer.get("kind", "adam")
    assert Training.model_validate_json(training.model_dump_json()) == training
