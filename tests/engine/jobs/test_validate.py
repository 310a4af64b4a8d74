import pytest

from tests.support.bundles import DEMAND, job, shop, shop_columns, table_of
from yoto_engine.jobs.validate import check_job
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput


@pytest.fixture(scope="module")
def data():
    more = {"same": ["x"] * 2000, "tiny": ["few"] * 3 + ["many"] * 1997, "sign": [-1] + [1] * 1999}
    return table_of(shop_columns() | more | {"zero": [0] * 2000}).profile


def task(*objectives, **more):
    return {"kind": "supervised", "objectives": {f"o{n}": each for n, each in enumerate(objectives)}, **more}


def on(kind, column, **more):
    return {"kind": kind, "column": column, **more}


CHURN = on("cross_entropy", "churn")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            task(on("cross_entropy", "chrun")),
            "task.objectives.o0.column: the dataset has no column 'chrun'; did you mean 'churn'?",
        ),
        (task(on("cross_entropy", "same")), "'same' holds only the value 'x'"),
        (task(on("cross_entropy", "demand")), "use squared_error"),
        (task(on("squared_error", "churn")), "use cross_entropy"),
        (task(on("under", "demand")), "add an objective of kind over"),
        (task(on("quantile", "demand"), on("squared_error", "demand")), "must be the only objective"),
        (task(CHURN, on("false_negative", "churn", positive="maybe")), "no row has the class 'maybe'"),
        (
            task(on("false_negative", "churn", positive="yes"), on("false_positive", "churn", positive="no")),
            "name the same positive class",
        ),
        (task(CHURN, on("parity_gap", "churn", group="tiny")), "'few' in 'tiny' has only 3 rows"),
        (
            task(on("cross_entropy", "region"), on("parity_gap", "region", group="segment")),
            "task.objectives.o1.positive",
        ),
        (task({"kind": "l2"}), "none names a column to predict"),
        (task(CHURN, {"kind": "size"}, hidden=[]), "has no hidden units"),
        (task(CHURN, ignore=["nothing"]), "task.ignore: the dataset has no column 'nothing'"),
        (task(CHURN, inputs=["churn"]), "'churn' is also predicted"),
        (task(CHURN, inputs=[]), "no column is left"),
        (task(CHURN, row_weight="region"), "must hold a number in every row"),
        (task(CHURN, row_weight="sign"), "task.row_weight: 'sign' is -1 in 1 row(s)"),
        (task(CHURN, row_weight="zero"), "task.row_weight: 'zero' is 0 in every row"),
        (task(CHURN, hidden=[65_536] * 3), "raise YOTO_MAX_PARAMETERS"),
        ({"kind": "vae"}, "needs pictures"),
        ({"kind": "os.system"}, "no installed task is called 'os.system'"),
    ],
)
def test_a_job_that_cannot_suit_its_data_is_refused(data, wrong, message):
    with pytest.raises(InvalidInput) as caught:
        check_job(job(wrong), data, {}, Limits())
    assert message in str(caught.value)


def test_weights_must_name_the_tasks_terms(data):
    with pytest.raises(InvalidInput, match=r"weights\.undr: the task has no such term; did you mean 'under'"):
        check_job(job(DEMAND, weights={"undr": 2}), data, {}, Limits())


def test_yamls_bare_yes_names_the_class_and_rarer_positives_widen_the_range(data):
    def widest(column, positive):
        spec = job(task(on("cross_entropy", column), on("false_negative", column, positive=positive)))
        return check_job(spec, data, {}, Limits()).ranges["o1"].high

    assert widest("churn", True) == widest("churn", "YES") < 30
    assert widest("tiny", "few") > 1997 / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": None}, "split.test: the dataset has no column 'price'"),
        (
            {"price": ["low", "high"] * 50},
            "'price' is a category column here, but a number column in training",
        ),
        ({"churn": ["stayed", "left"] * 50}, "which the training data lacks"),
    ],
)
def test_a_separate_test_set_must_match(change, message):
    other = table_of(
        {name: values for name, values in (shop_columns(100) | change).items() if values is not None}
    )
    with pytest.raises(InvalidInput, match=message):
        check_job(
            job(task(CHURN), split={"test": "other"}), shop().profile, {"test": other.profile}, Limits()
        )
