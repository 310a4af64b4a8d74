import getpass
from functools import partial

import numpy as np
import onnxruntime
import pytest

from tests.support import bundles
from tests.support.bundles import SHOP_INPUTS, churn_bundle, demand_bundle, shop_columns, write_csv
from tests.support.stack import publish, shared_stack
from yoto_spec.errors import Conflict, InvalidInput, NotFound
from yoto_spec.model.goals import Goal, resolve
from yoto_spec.model.manifest import Bundle

COVERED = {"minimize": "over", "subject_to": {"coverage": {"min": 0.7}}}


@pytest.fixture
def client():
    return shared_stack().client


@pytest.fixture
def make(request, client):
    """Publishes bundles as versions of this test's own model, as if trained on the upload `shop`."""

    def pinned(bundle):
        spec = bundle.manifest.spec.model_copy(update={"dataset": client.dataset("shop").id})
        return Bundle(bundle.manifest.model_copy(update={"spec": spec}), bundle.files)

    return lambda *versions: publish(shared_stack().home, request.node.name[:64], *map(pinned, versions))


@pytest.fixture
def newer(client, tmp_path):
    return client.upload(write_csv(tmp_path / "newer.csv", shop_columns(600, seed=3))).name


def test_promotion_and_rollback_show_in_the_next_prediction(client, make):
    model = make(demand_bundle(), demand_bundle())
    served = [client.predict(model, SHOP_INPUTS).version]
    for move in (lambda: client.promote(model, 2), lambda: client.rollback(model)):
        move()
        served.append(client.predict(model, SHOP_INPUTS).version)
    assert served == [1, 2, 1]
    moves = [(change.action, change.version) for change in client.history(model) if change.name == "live"]
    assert moves == [("set", 1), ("set", 2), ("rollback", 1)]


def test_promotion_is_refused_if_the_version_misses_a_preset(client, make):
    model = make(demand_bundle(), churn_bundle())
    client.set_preset(model, "safe", goal=COVERED)
    with pytest.raises(Conflict, match=r"preset safe does not fit .*@2.*force"):
        client.promote(model, 2)
    assert client.model(model).version == 1
    assert client.promote(model, 2, "trial").version == 2
    assert client.promote(model, 2, force=True).version == 2


def test_promotion_is_refused_if_the_version_takes_other_inputs(client, make):
    other = bundles.train(bundles.shop(), bundles.DEMAND | {"inputs": ["price", "segment"]}, steps=5)
    with pytest.raises(Conflict, match=r"takes the inputs 'segment'.*no longer takes the inputs 'region'"):
        client.promote(make(demand_bundle(), other), 2)


def test_promotion_is_refused_if_the_version_gives_other_outputs(client, make):
    with pytest.raises(Conflict, match="no longer gives the outputs 'demand'"):
        client.promote(make(demand_bundle(), churn_bundle()), 2)


def test_a_preset_may_not_break_the_callers_of_another_alias(client, make):
    model = make(demand_bundle(), churn_bundle())
    client.promote(model, 2, "trial")
    client.set_preset(model, "new", weights={"under": 2})
    with pytest.raises(InvalidInput, match=r"preset default does not fit .*@2"):
        client.set_preset(model, "default", weights={"under": 2})
    assert client.predict(f"{model}@trial", SHOP_INPUTS).version == 2


def test_a_version_that_cannot_be_read_is_neither_aliased_nor_deleted_without_force(client, make):
    model = make(demand_bundle(), demand_bundle())
    manifests = shared_stack().home.glob(f"**/models/{model}/files/**/manifest.json")
    max(manifests, key=lambda path: path.stat().st_mtime_ns).write_text("{")
    for change in (lambda: client.promote(model, 2, "trial"), lambda: client.delete_model(f"{model}@2")):
        with pytest.raises(Conflict, match="damaged"):
            change()
    client.delete_model(f"{model}@2", force=True)


def test_a_preset_is_checked_used_and_rolled_back(client, make):
    model = make(demand_bundle())
    for wrong, detail in [
        ({"weights": {"under": 500}}, "outside the trained range 0.1 to 10"),
        ({"goal": {"minimize": "over", "subject_to": {"rmse": {"max": 0.01}}}}, "no λ in the trained range"),
        ({"goal": COVERED | {"evaluation": "never"}}, "goal.evaluation"),
        ({"goal": {"maximize": "\ud800"}}, "not valid JSON"),
        ({}, "exactly one of weights and goal"),
    ]:
        with pytest.raises(InvalidInput, match=detail):
            client.set_preset(model, "p", **wrong)
    assert not list(client.presets(model))

    def used():
        return client.predict(model, SHOP_INPUTS, preset="p").weights

    client.set_preset(model, "p", weights={"under": 0.2})
    client.set_preset(model, "p", goal=COVERED)
    assert used() == client.resolve(model, COVERED).weights
    client.rollback_preset(model, "p")
    assert used() == {"under": 0.2, "over": 1}
    client.delete_preset(model, "p")
    with pytest.raises(NotFound):
        used()


def test_what_an_alias_names_cannot_be_deleted(client, make):
    model = make(demand_bundle(), demand_bundle())
    client.promote(model, 2, "trial")
    with pytest.raises(Conflict, match="in use as alias trial"):
        client.delete_model(f"{model}@2")
    client.delete_alias(model, "trial")
    client.delete_model(f"{model}@2")
    assert [version.version for version in client.versions(model)] == [1]
    client.predict(model, SHOP_INPUTS)
    with pytest.raises(Conflict, match=r"in production \(live is version 1\)"):
        client.delete_model(model)
    client.delete_model(model, force=True)
    assert model not in [each.name for each in client.models()]
    with pytest.raises(NotFound):
        client.predict(model, SHOP_INPUTS)


def test_an_evaluation_is_kept_and_goals_rest_on_it(client, make, newer):
    model = make(demand_bundle())
    result = client.evaluate(model, newer, by="region")
    assert result.front.rows == sum(front.rows for front in result.groups.values()) == 600
    assert set(result.groups) == {"north", "south", "east"}
    assert client.evaluation(model, newer) == result

    chosen, rows = client.resolve(model, COVERED | {"evaluation": newer}), shop_columns(600, seed=3)
    forecast = client.predict(model, rows, weights=chosen.weights).outputs["demand"]
    assert chosen.metrics["coverage"].value == pytest.approx(np.mean(rows["demand"] <= forecast), abs=0.004)
    north = client.resolve(model, COVERED | {"evaluation": f"{newer}/north"})
    assert (
        north.weights
        == resolve(Goal.model_validate(COVERED), result.groups["north"]).weights
        != chosen.weights
    )
    with pytest.raises(NotFound, match="did you mean 'north'"):
        client.resolve(model, COVERED | {"evaluation": f"{newer}/nrth"})


def test_an_evaluation_that_would_break_a_preset_does_not_replace_the_old_one(client, make, newer, tmp_path):
    model, rows = make(demand_bundle()), shop_columns(100, seed=4)
    kept = client.evaluate(model, newer)
    client.set_preset(model, "safe", goal=COVERED | {"evaluation": newer})
    client.upload(write_csv(tmp_path / "boom.csv", rows | {"demand": rows["demand"] + 100}))
    with pytest.raises(Conflict, match="preset safe rests on newer"):
        client.evaluate(model, "boom", name=newer)
    assert client.evaluation(model, newer) == kept


def test_versions_are_compared_on_rows_that_trained_neither(client, make, newer):
    model = make(demand_bundle(), churn_bundle())
    on_newer = client.compare(f"{model}@1", f"{model}@2", newer).versions
    assert [(each.version, each.front.rows) for each in on_newer] == [(1, 600), (2, 600)]
    first, second = client.compare(f"{model}@1", f"{model}@2").versions
    assert first.front.rows == second.front.rows <= client.front(model).rows


def test_without_its_training_data_a_version_is_measured_only_by_force(client, make, newer):
    model = make(demand_bundle())
    publish(shared_stack().home, model, demand_bundle())
    for measure in (partial(client.evaluate, f"{model}@2"), partial(client.compare, model, f"{model}@2")):
        with pytest.raises(Conflict, match="training data is not in the store"):
            measure(newer)
    assert client.evaluate(f"{model}@2", newer, force=True).front.rows == 600


def test_so_is_one_whose_parent_has_lost_its_training_data(client, make, newer):
    publish(shared_stack().home, "orphaned", bundle := demand_bundle())
    spec = bundle.manifest.spec.model_copy(update={"init_from": "orphaned@1"})
    heir = make(Bundle(bundle.manifest.model_copy(update={"spec": spec}), bundle.files))
    with pytest.raises(Conflict, match="training data is not in the store"):
        client.evaluate(heir, newer)


def test_tuning_finds_the_end_that_favours_a_term(client, make):
    model = make(demand_bundle())
    assert client.tune(model, "under").weights["under"] > 5
    with pytest.raises(InvalidInput, match="loss: the model has no term"):
        client.tune(model, "nothing")


def test_an_export_at_a_preset_matches_what_is_served(client, make):
    model = make(demand_bundle())
    client.set_preset(model, "high", weights={"under": 7})
    inputs = {
        "price": np.array([2.5, 7.0]),
        "stock": np.array([10.0, 40.0]),
        "region": np.array(["north", "east"]),
    }
    (exported,) = onnxruntime.InferenceSession(client.export(model, preset="high")).run(["demand"], inputs)
    assert exported == pytest.approx(client.predict(model, inputs, preset="high").outputs["demand"], rel=1e-4)


def test_history_says_who_made_each_change(client, make):
    model = make(demand_bundle(), demand_bundle())
    client.promote(model, 2)
    client.delete_model(model, force=True)
    assert [(change.subject, change.by) for change in client.history(model)][2:] == [
        ("alias", f"user:{getpass.getuser()}"),
        ("model", f"user:{getpass.getuser()}"),
    ]
