"""Copies of a row, and several rows of one entity, must not fall on both sides of a split."""

import numpy as np
import pytest

from tests.support.bundles import job, shop_columns, table_of
from tests.support.runs import supervised
from yoto_engine.jobs.validate import check_entities, error_blocks, split_job
from yoto_spec.errors import InvalidInput

CHURN = supervised("churn", "cross_entropy")


def sides(parts):
    """For each row of the table, its fold or its part."""
    if parts.training.members > 1:
        return parts.training.fold
    found = np.zeros(parts.training.table.rows)
    found[parts.validation.index], found[parts.test.index] = 1, 2
    return found


@pytest.mark.parametrize("split", [{}, {"folds": 1}])
def test_copies_stay_on_one_side_and_in_one_block_whatever_their_ids(split):
    original = np.random.default_rng(0).permutation(np.repeat(np.arange(300), 3))
    columns = {name: values[original] for name, values in shop_columns(300).items()}
    spec = job(CHURN, split=split, edition=2)
    parts = split_job(spec, table_of(columns | {"row_id": range(900)}), {})
    assert len(set(zip(original, sides(parts), strict=True))) == 300
    held_out = original[parts.test.index]
    assert len(set(zip(held_out, error_blocks(spec, parts, parts.test), strict=True))) == len(set(held_out))


def test_rows_that_are_equal_by_chance_are_spread_as_any_others():
    random = np.random.default_rng(0)
    answers = {name: random.integers(4, size=2000) for name in ("a", "b", "c")}
    answers["churn"] = random.integers(2, size=2000)
    folds = sides(split_job(job(CHURN), table_of(answers), {}))
    assert len(set(zip(*answers.values(), folds, strict=True))) > 4 * 128


def customers(name, agreement, count=200, months=6):
    random = np.random.default_rng(0)
    customer = np.repeat(np.arange(count), months)
    own, any_label = random.integers(2, size=count)[customer], random.integers(2, size=len(customer))
    return table_of(
        {
            name: [f"c{each}" for each in customer],
            "spend": random.random(len(customer)),
            "churn": np.where(random.random(len(customer)) < agreement, own, any_label),
        }
    )


@pytest.mark.parametrize(("name", "agreement"), [("customer_id", 0.99), ("who", 0.99), ("PatientID", 0.8)])
def test_an_entity_that_fixes_the_target_needs_a_kind_of_split(name, agreement):
    table = customers(name, agreement)
    with pytest.raises(InvalidInput, match=rf"\{{kind: group, column: {name}\}} .* or \{{kind: random\}}"):
        check_entities(job(CHURN | {"ignore": [name]}), table.profile, lambda: table)
    for split in ({"kind": "random"}, {"kind": "group", "column": name}):
        check_entities(job(CHURN, split=split), table.profile, lambda: table)


def test_customers_that_are_numbered_are_recognised_by_the_columns_name():
    customer = np.repeat(np.arange(100), 6)
    table = table_of({"Customer No": customer, "spend": np.arange(600) % 7, "churn": customer % 2})
    with pytest.raises(InvalidInput, match="column: Customer No"):
        check_entities(job(CHURN), table.profile, lambda: table)


@pytest.mark.parametrize(
    ("name", "agreement", "count"), [("shop_id", 0.7, 200), ("product", 0.7, 200), ("product", 1, 40)]
)
def test_an_ordinary_category_asks_nothing(name, agreement, count):
    table = customers(name, agreement, count, months=1200 // count)
    check_entities(job(CHURN), table.profile, lambda: table)
