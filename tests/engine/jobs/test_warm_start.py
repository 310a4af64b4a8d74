import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.support.bundles import (
    CHURN,
    DEMAND,
    demand_bundle,
    job,
    shop,
    shop_columns,
    table_of,
)
from tests.support.runs import supervised
from yoto_engine.dataset.folds import SERVED
from yoto_engine.dataset.rows import Rows
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.export.bundle import restore
from yoto_engine.jobs.train import measure, prepare, train
from yoto_engine.jobs.validate import settled, split_job
from yoto_engine.jobs.warm_start.origins import Ancestor, Origin
from yoto_engine.jobs.warm_start.seen import NOBODY, Seen
from yoto_engine.jobs.warm_start.start import WarmStart
from yoto_engine.jobs.warm_start.tensors import take_over
from yoto_engine.nn.conditioning import condition
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.supervised.curves import IDENTITY
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.run import run
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Interrupted

#: The plain objective of CHURN, on which an ordinary model trains.
ERROR = CHURN | {"objectives": {"error": CHURN["objectives"]["error"]}}


#: One network, with plain validation and test rows.
PLAIN = {"folds": 1}


def stored(task, table, **settings):
    """A job as a version would hold it."""
    return settled(job(task, **settings), table.profile)


def uncalibrated(bundle):
    task = restore(bundle)
    calibration = task.heads[0].calibration
    calibration.copy_(torch.tensor(IDENTITY if len(calibration) > 2 else [1.0, 1.0]))
    return task


def origin_of(bundle, table=None):
    return Origin("parent@1", bundle, [Ancestor(bundle.manifest.spec, table or shop(), {})], is_traced=True)


def started(task, table, origin, held_out=None, **settings):
    spec = job(task, init_from=origin.name, **settings)
    start = WarmStart(spec, origin)
    return *prepare(spec, table, held_out or {}, Limits(), start), start


def outputs(task, table, **weights):
    rows = Rows.all(table)
    inputs = {name: torch.from_numpy(array) for name, array in task.sample_inputs(rows).items()}
    point = Weights.repeat(task.space, task.space.middle | weights, len(rows), task.device)
    with torch.no_grad():
        return list(task.eval().run("predict", inputs, point).values())[-1]


def joined(*months):
    return {name: np.concatenate([month[name] for month in months]) for name in months[0]}


def rows_of(rows):
    return set(zip(rows.numbers("price"), rows.numbers("stock"), rows.numbers("demand"), strict=True))


@pytest.fixture(scope="module")
def ordinary():
    return train(job(ERROR, steps=60), shop(), {}, NullCallbacks(), Limits())


def test_an_ordinary_model_becomes_a_conditioned_one_with_the_same_outputs():
    ordinary = train(job(ERROR, steps=60, split=PLAIN), shop(), {}, NullCallbacks(), Limits())
    later = table_of(shop_columns(700, seed=5))
    task, _, start = started(CHURN, later, origin_of(ordinary))
    for parity in (0.01, 1):
        torch.testing.assert_close(
            outputs(task, later, parity=parity), outputs(uncalibrated(ordinary), later)
        )
    assert len(start.notes) == 1
    assert "afresh" not in start.notes[0]


def test_a_conditioned_model_becomes_the_ordinary_one_that_it_is_at_the_jobs_weights():
    both = supervised("demand", "squared_error", left=CHURN["objectives"]["error"]) | {"hidden": [8]}
    bundle = train(
        job(both, steps=40, weights={"left": {"low": 0.1, "high": 10}}), shop(), {}, NullCallbacks(), Limits()
    )
    task, _, _ = started(both, shop(), origin_of(bundle), weights={"left": 10})
    parent = restore(bundle)
    torch.testing.assert_close(outputs(task, shop()), outputs(parent, shop(), left=10))
    assert not torch.allclose(outputs(task, shop()), outputs(parent, shop(), left=0.1), atol=1e-3)


def test_a_new_month_keeps_the_knots_labels_and_scale_and_learns_its_new_label():
    month = shop_columns(900, seed=3)
    is_new = np.arange(900) % 2 == 0
    month |= {"region": np.where(is_new, "west", month["region"]), "demand": month["demand"] + 30 * is_new}
    table, parent = table_of(month), restore(demand_bundle())
    task, parts, _ = started(
        DEMAND | {"inputs": ["region", "stock", "price"]}, table, origin_of(demand_bundle())
    )

    assert parent.heads[0].calibration.tolist() != task.heads[0].calibration.tolist()
    parent.heads[0].calibration.copy_(task.heads[0].calibration)
    torch.testing.assert_close(outputs(task, table), outputs(parent, table))

    with same_noise(task.device):
        run(
            task,
            job(DEMAND, steps=150),
            task.examples(parts.training),
            task.examples(parts.validation),
            NullCallbacks(),
        )
    west, unknown = (table_of(month | {"region": np.full(900, name)}) for name in ("west", "moon"))
    assert (outputs(task, west) - outputs(task, unknown)).mean() > 5


def test_a_column_that_has_drifted_gets_knots_beyond_the_parents():
    old, later = shop_columns(600, seed=2), shop_columns(600, seed=3)
    later |= {"price": later["price"] + 9, "demand": later["demand"] - 27}
    task, parts, _ = started(DEMAND, table_of(joined(old, later)), origin_of(demand_bundle()))
    before = outputs(uncalibrated(demand_bundle()), shop())
    torch.testing.assert_close(outputs(task, shop()), before, rtol=0, atol=0.2)

    with same_noise(task.device):
        examples = map(task.examples, (parts.training, parts.validation))
        run(task, job(DEMAND, steps=100), *examples, NullCallbacks())
    cheap, dear = (
        table_of(later | {"price": np.full(600, price) + np.arange(600) / 1e4}) for price in (11, 17)
    )
    assert (outputs(task, cheap) - outputs(task, dear)).mean() == pytest.approx(18, abs=4)


def test_layers_whose_meaning_changed_start_afresh_although_their_shapes_match(ordinary):
    columns = shop_columns()
    columns |= {"churn": np.where(columns["churn"] == "yes", "gone", "stays"), "town": columns["region"]}
    _, _, start = started(
        ERROR | {"inputs": ["price", "stock", "town"]}, table_of(columns), origin_of(ordinary)
    )
    taken = sum(each.numel() for each in restore(ordinary).trunk.layers[1:-1].parameters())
    assert start.notes[0].startswith(f"Took {taken:,} of")


def test_a_network_with_nothing_in_common_is_refused(tmp_path):
    save_file({"fc.weight": torch.ones(3, 3)}, path := tmp_path / "net.safetensors")
    with pytest.raises(InvalidInput, match=r"init_from: no tensor .* fc.weight \[3, 3\]"):
        started(DEMAND, shop(), Origin("upload", path, [], is_traced=False))


def test_an_ordinary_networks_file_is_matched_under_one_prefix(tmp_path):
    def build():
        block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        return nn.Sequential(nn.Linear(4, 4), block, nn.ReLU(), nn.Linear(4, 2))

    def load(tensors):
        save_file(tensors, path := tmp_path / "net.safetensors")
        take_over(conditioned := condition(build(), {"a": (0.1, 1)}), Origin("upload", path, [], False))
        return conditioned.eval()

    trained, inputs = build(), torch.randn(8, 4)
    trained(inputs)  # which moves the batch norm's statistics
    torch.testing.assert_close(load(trained.state_dict())(inputs), trained.eval()(inputs))
    with pytest.raises(InvalidInput, match=r"fit both under 'module\.' and under 'module\.1\.'"):
        load({"0.weight": torch.ones(4, 4)})
    with pytest.raises(InvalidInput, match="NaN"):
        load({"3.weight": torch.full((2, 4), torch.nan, dtype=torch.bfloat16)})


def same_or_grown(case):
    if case == "another seed":
        return shop()
    columns = joined(shop_columns(), shop_columns(200, seed=9))
    order = np.random.default_rng(0).permutation(2200)
    return table_of({name: each[order] for name, each in columns.items()})


@pytest.mark.parametrize("case", ["another seed", "grown and shuffled"])
def test_each_row_stays_in_the_fold_of_the_member_that_never_learnt_from_it(case):
    table = same_or_grown(case)
    _, parts, start = started(DEMAND, table, origin_of(demand_bundle()), seed=1)
    earlier = split_job(job(DEMAND), shop(), {}).training
    assert len(parts.test) == table.rows
    for member in range(5):
        measuring = rows_of(parts.test[parts.test.member == member])
        assert not measuring & rows_of(earlier[earlier.fold != member])

    as_stored = stored(DEMAND, table, seed=1, split={"rearranged": start.rearranged})
    ancestors = [Ancestor(stored(DEMAND, shop()), shop(), {}), Ancestor(as_stored, table, {})]
    assert Seen(ancestors).members(table).tolist() == parts.test.member.tolist()
    assert (Seen(ancestors[1:]).members(table) == NOBODY).all()
    as_stored = as_stored.model_copy(update={"init_from": "parent@1"})
    with pytest.raises(InvalidInput, match="split cannot be repeated"):
        measure(
            as_stored, table, {}, NullCallbacks(), Limits(), Origin("parent@1", demand_bundle(), [], False)
        )


def test_one_network_starts_from_one_member_and_is_tested_on_its_fold():
    task, parts, _ = started(DEMAND, shop(), origin_of(demand_bundle()), split={"test": 0.1})
    earlier = split_job(job(DEMAND), shop(), {}).test
    assert rows_of(parts.test) <= rows_of(earlier[earlier.member == 0])
    first_member = restore(demand_bundle()).trunk.layers[0].layer.weight.chunk(5)[0]
    torch.testing.assert_close(task.trunk.layers[0].layer.weight, first_member)


@pytest.mark.parametrize("edition", [None, 2])
@pytest.mark.parametrize("case", ["another seed", "grown and shuffled"])
def test_no_row_that_taught_a_plain_parent_tests_its_child(case, edition):
    table, parent = same_or_grown(case), job(DEMAND, edition=edition, split=PLAIN)
    spec = job(DEMAND, seed=1, split=PLAIN)
    start = WarmStart(spec, Origin("parent@1", demand_bundle(), [Ancestor(parent, shop(), {})], True))
    earlier, own = split_job(parent, shop(), {}), split_job(spec, table, {})
    parts = start.parts(own)
    assert rows_of(own.test) & rows_of(earlier.training)
    assert not rows_of(parts.test) & (rows_of(earlier.training) | rows_of(earlier.validation))
    assert not rows_of(parts.validation) & rows_of(earlier.training)
    assert len(parts.test) >= 0.95 * len(own.test)
    assert sorted([*parts.training.index, *parts.validation.index, *parts.test.index]) == [*range(table.rows)]
    assert "kept out" in start.notes[0]


@pytest.mark.parametrize("folds", [1, 5])
def test_a_grandparents_rows_and_whole_groups_stay_out_too(folds):
    def visits(rows, seed):
        return table_of(
            shop_columns(rows, seed) | {"shop": np.arange(rows) % 100}, types={"shop": "category"}
        )

    split, ancestors = {"kind": "group", "column": "shop", "folds": folds}, []
    seen = [set() for _ in range(folds)]
    for seed in range(3):
        spec, table = job(DEMAND, split=split, seed=seed), visits(500, seed)
        start = WarmStart(spec, Origin("parent@1", demand_bundle(), [*ancestors], is_traced=True))
        parts = start.parts(split_job(spec, table, {}))
        assert len(parts.test) >= 70
        for member, learns in enumerate(parts.training.learners().T):
            seen[member] |= set(parts.training[learns].labels("shop")[0])
            measuring = parts.test if folds == 1 else parts.test[parts.test.member == member]
            assert not seen[member] & set(measuring.labels("shop")[0])
        as_stored = stored(DEMAND, table, split=split | {"rearranged": start.rearranged}, seed=seed)
        ancestors.append(Ancestor(as_stored, table, {}))


def taught_rows():
    """A hundred rows that the demand model's first member learnt from."""
    training = split_job(job(DEMAND), shop(), {}).training
    taught = training[training.fold != 0]
    return taught, table_of({name: values[taught.index[:100]] for name, values in shop_columns().items()})


def test_a_stale_validation_set_does_not_keep_the_test_rows_stale():
    taught, old = taught_rows()
    settings = {"split": {"validation": "old"}, "seed": 1}
    _, parts, _ = started(DEMAND, shop(), origin_of(demand_bundle()), {"validation": old}, **settings)
    assert (len(parts.validation), rows_of(parts.test) & rows_of(taught)) == (100, set())


@pytest.mark.parametrize("folds", [1, 5])
def test_a_time_split_drops_seen_rows_and_never_tests_on_the_past(folds):
    def days(count):
        return table_of(
            {name: values[:count] for name, values in shop_columns().items()} | {"day": range(count)}
        )

    split, first, table = {"kind": "time", "column": "day", "folds": folds}, days(1800), days(2000)
    earlier = Ancestor(stored(DEMAND, first, split=split | {"test": 0.01}), first, {})
    spec = job(DEMAND, split=split)
    parts = WarmStart(spec, Origin("parent@1", demand_bundle(), [earlier], True)).parts(
        split_job(spec, table, {})
    )
    assert parts.test.numbers("day").tolist() == [*range(1782, 2000)]
    assert parts.training[parts.training.learners()[:, 0]].numbers("day").max() < 1782


def test_a_test_set_that_taught_the_parent_is_owned_up_to():
    later, held_out = table_of(shop_columns(300, seed=4)), {"test": taught_rows()[1]}
    _, _, start = started(DEMAND, later, origin_of(demand_bundle()), held_out, split={"test": "old"})
    assert "had learnt from 100 of the 100 test rows" in start.notes[1]


def test_a_resumed_warm_start_gives_the_same_bits():
    class Stopping(NullCallbacks):
        def __init__(self, stop):
            super().__init__()
            self.stop, self.saved = stop, []

        def should_stop(self):
            return self.stop and bool(self.saved)

        def save_checkpoint(self, step, checkpoint):
            self.saved.insert(0, checkpoint)

        def checkpoints(self):
            return iter(self.saved)

    def finish(host):
        task, parts, _ = started(DEMAND, shop(), origin_of(demand_bundle()), seed=2)
        spec = job(DEMAND, steps=40, checkpoint_every=15)
        with same_noise(task.device, 2):
            run(task, spec, task.examples(parts.training), task.examples(parts.validation), host)
        return task.state_dict()

    with pytest.raises(Interrupted):
        finish(host := Stopping(stop=True))
    host.stop = False
    torch.testing.assert_close(finish(host), finish(Stopping(stop=False)), rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("answers", [4, 12, 40])
def test_rows_that_are_equal_by_chance_are_new_and_copied_ones_are_not(seed, answers):
    random = np.random.default_rng(seed)
    survey = {name: random.integers(answers, size=2000) for name in ("price", "stock", "demand")}
    old, new, both = (
        table_of({name: values[rows] for name, values in survey.items()})
        for rows in (slice(1500), slice(1500, None), random.permutation(2000))
    )
    seen = Seen([Ancestor(job(DEMAND), old, {})])
    assert (seen.members(new) == SERVED).all()
    assert np.count_nonzero(seen.members(both) == SERVED) == 500 + len(seen.splits[0].test)
