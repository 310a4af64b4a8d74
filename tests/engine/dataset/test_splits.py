import numpy as np
import pytest

from tests.support.bundles import job, shop, table_of
from tests.support.runs import supervised
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import Splitter, blocks, check_split
from yoto_engine.jobs.validate import split_job
from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Split


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + random.integers(0, 100, 1000)
    return table_of(
        {"day": days, "shop": random.choice(list("abcdefghijklmnopqrst"), 1000), "x": random.random(1000)}
    )


def parts(table, strata=None, seed=0, most=(10**6, 10**6), others=None, **split):
    found = Splitter(Split(**split), seed, most, strata).parts(Rows.all(table), others or {})
    return found.training, found.validation, found.test


def test_a_random_split_shares_out_every_row_once_with_classes_in_proportion():
    three = parts(shop(), "churn")
    assert sorted(np.concatenate([part.index for part in three])) == list(range(2000))
    assert [len(part) for part in three] == pytest.approx([1500, 200, 300], abs=2)
    rate = shop().labels("churn")[0].mean()
    for part in three:
        assert part.labels("churn")[0].sum() == pytest.approx(rate * len(part), abs=1.5)


def test_only_the_data_and_the_seed_decide():
    first, again, other = (parts(shop(), "churn", seed)[2].index.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_time_split_tests_on_the_latest_days_and_never_divides_one(events):
    training, validation, test = (part.numbers("day") for part in parts(events, kind="time", column="day"))
    assert training.max() < validation.min() <= validation.max() < test.min()
    assert len(test) == pytest.approx(150, abs=15)


def test_a_group_split_never_divides_a_group(events):
    three = parts(events, kind="group", column="shop", test=0.5)
    training, validation, test = (set(part.labels("shop")[0]) for part in three)
    assert len(training) + len(validation) + len(test) == len(training | validation | test) == 20
    pairs = set(
        zip(three[2].labels("shop")[0], blocks(Split(kind="group", column="shop"), three[2]), strict=True)
    )
    assert len(pairs) == len(test)


def test_three_uneven_groups_fill_all_three_parts():
    table = table_of({"site": ["a"] * 90 + ["b"] * 6 + ["c"] * 4, "x": np.arange(100) % 7})
    for seed in range(8):
        training, *held_out = map(len, parts(table, seed=seed, kind="group", column="site"))
        assert (training, sorted(held_out)) == (90, [4, 6])


def test_the_smallest_dataset_always_splits():
    table = table_of({"kind": list("abcde") * 4, "x": np.arange(20) % 7})
    assert min(len(part) for seed in range(30) for part in parts(table, "kind", seed)) == 2


def test_rows_whose_target_is_yet_to_come_are_in_no_part():
    table = table_of(
        {"day": np.datetime64("2024-01-01") + np.arange(100), "sales": [*np.arange(70) % 9, *[""] * 30]}
    )
    spec = job(supervised("sales", "squared_error"), split={"kind": "time", "column": "day"})
    assert split_job(spec, table, {}).test.index.tolist() == list(range(50, 70))


def test_another_dataset_takes_the_place_of_a_share(events):
    training, validation, test = parts(shop(), others={"test": events}, test="events")
    assert (len(training), len(validation), test.table) == (1800, 200, events)


def test_a_large_dataset_holds_out_no_more_than_is_useful():
    assert [len(part) for part in parts(shop(), most=(20, 50))] == [1930, 20, 50]


def test_a_table_with_dates_must_say_how_to_split(events):
    with pytest.raises(InvalidInput, match=r"split.kind: 'day' holds dates.*\{kind: time, column: day\}"):
        check_split(Split(), events.profile)
