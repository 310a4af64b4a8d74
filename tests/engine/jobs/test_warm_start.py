import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.support.bundles import (
    CHURN,
    DEMAND,
    churn_bundle,
    demand_bundle,
    job,
    shop,
    shop_columns,
    table_of,
)
from yoto_engine.dataset.rows import Rows
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.export.bundle import restore
from yoto_engine.jobs.train import measure, prepare, train
from yoto_engine.jobs.validate import split_job
from yoto_engine.jobs.warm_start.origins import Ancestor, Origin
from yoto_engine.jobs.warm_start.seen import Seen
from yoto_engine.jobs.warm_start.start import WarmStart
from yoto_engine.jobs.warm_start.tensors import take_over
from yoto_engine.nn.conditioning import condition
from yoto_engine.nn.weights import Weights
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.run import run
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Interrupted

#: The plain objective of CHURN, on which an ordinary model trains.
ERROR = CHURN | {"objectives": {"error": CHURN["objectives"]["error"]}}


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


def test_an_ordinary_model_becomes_a_conditioned_one_with_the_same_outputs(ordinary):
    later = table_of(shop_columns(700, seed=5))
    task, _, start = started(CHURN, later, origin_of(ordinary))
    for parity in (0.01, 1):
        torch.testing.assert_close(outputs(task, later, parity=parity), outputs(restore(ordinary), later))
    assert len(start.notes) == 1
    assert start.notes[0].endswith("Starting afresh: the conditioning on λ.")


def test_a_conditioned_model_becomes_the_ordinary_one_that_it_is_at_the_jobs_weights():
    task, _, _ = started(CHURN, shop(), origin_of(churn_bundle()), weights={"parity": 1})
    parent = restore(churn_bundle())
    torch.testing.assert_close(outputs(task, shop()), outputs(parent, shop(), parity=1))
    assert not torch.allclose(outputs(task, shop()), outputs(parent, shop(), parity=0.01), atol=1e-3)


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


def test_layers_whose_meaning_changed_start_afresh_although_their_shapes_match(ordinary):
    columns = shop_columns()
    columns |= {"churn": np.where(columns["churn"] == "yes", "gone", "stays"), "town": columns["region"]}
    _, _, start = started(
        ERROR | {"inputs": ["price", "stock", "town"]}, table_of(columns), origin_of(ordinary)
    )
    taken = 256 * 128 + 128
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


@pytest.mark.parametrize("case", ["another seed", "grown and shuffled"])
def test_no_row_that_taught_the_parent_tests_its_heir(case):
    columns = shop_columns() if case == "another seed" else joined(shop_columns(), shop_columns(200, seed=9))
    order = np.random.default_rng(0).permutation(len(columns["price"]))
    table = (
        shop() if case == "another seed" else table_of({name: each[order] for name, each in columns.items()})
    )
    _, parts, start = started(DEMAND, table, origin_of(demand_bundle()), seed=1)

    earlier, own = split_job(job(DEMAND), shop(), {}), split_job(job(DEMAND, seed=1), table, {})
    assert rows_of(own.test) & rows_of(earlier.training)
    assert not rows_of(parts.test) & (rows_of(earlier.training) | rows_of(earlier.validation))
    assert not rows_of(parts.validation) & rows_of(earlier.training)
    assert len(parts.test) >= 0.95 * len(own.test)
    assert sorted([*parts.training.index, *parts.validation.index, *parts.test.index]) == [*range(table.rows)]
    assert "kept out" in start.notes[1]

    stored = job(DEMAND, init_from="parent@1", seed=1, split={"rearranged": start.rearranged})
    retraced = Seen([Ancestor(job(DEMAND), shop(), {}), Ancestor(stored, table, {})]).splits[-1]
    assert retraced.test.index.tolist() == parts.test.index.tolist()
    with pytest.raises(InvalidInput, match="split cannot be repeated"):
        measure(stored, table, {}, NullCallbacks(), Limits(), Origin("parent@1", demand_bundle(), [], False))


def test_a_grandparents_rows_and_whole_groups_stay_out_too():
    def visits(rows, seed):
        return table_of(
            shop_columns(rows, seed) | {"shop": np.arange(rows) % 100}, types={"shop": "category"}
        )

    split, seen, ancestors = {"kind": "group", "column": "shop"}, set(), []
    for seed in range(3):
        spec, table = job(DEMAND, split=split, seed=seed), visits(500, seed)
        start = WarmStart(spec, Origin("parent@1", demand_bundle(), [*ancestors], is_traced=True))
        parts = start.parts(split_job(spec, table, {}))
        seen |= set(parts.training.labels("shop")[0])
        assert len(parts.test) >= 70
        assert not seen & set(parts.test.labels("shop")[0])
        as_stored = job(DEMAND, split=split | {"rearranged": start.rearranged}, seed=seed)
        ancestors.append(Ancestor(as_stored, table, {}))


def test_a_stale_validation_set_does_not_keep_the_test_rows_stale():
    earlier = split_job(job(DEMAND), shop(), {}).training
    old = table_of({name: values[earlier.index[:100]] for name, values in shop_columns().items()})
    settings = {"split": {"validation": "old"}, "seed": 1}
    _, parts, _ = started(DEMAND, shop(), origin_of(demand_bundle()), {"validation": old}, **settings)
    assert (len(parts.validation), rows_of(parts.test) & rows_of(earlier)) == (100, set())


def test_a_time_split_drops_seen_rows_and_never_tests_on_the_past():
    def days(count):
        return table_of(
            {name: values[:count] for name, values in shop_columns().items()} | {"day": range(count)}
        )

    earlier = Ancestor(job(DEMAND, split={"kind": "time", "column": "day", "test": 0.01}), days(1800), {})
    spec, table = job(DEMAND, split={"kind": "time", "column": "day"}), days(2000)
    parts = WarmStart(spec, Origin("parent@1", demand_bundle(), [earlier], True)).parts(
        split_job(spec, table, {})
    )
    assert parts.test.numbers("day").tolist() == [*range(1782, 2000)]
    assert parts.training.numbers("day").max() < 1782


def test_a_test_set_that_taught_the_parent_is_owned_up_to():
    taught = split_job(job(DEMAND), shop(), {}).training.index[:100]
    test = table_of({name: values[taught] for name, values in shop_columns().items()})
    later = table_of(shop_columns(300, seed=4))
    _, _, start = started(DEMAND, later, origin_of(demand_bundle()), {"test": test}, split={"test": "old"})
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
    assert seen.is_new(new).all()
    assert np.count_nonzero(seen.is_new(both)) == 500 + len(seen.splits[0].test)
