"""The example jobs with their defaults on public data: in over HTTP, out over gRPC."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import yaml

from tests.support.bundles import read
from tests.support.runs import fit, supervised
from tests.support.stack import shared_stack, yoto
from yoto_cli.parsing.documents import load_yaml
from yoto_client import InferenceClient
from yoto_engine.jobs.validate import split_job
from yoto_spec.job.spec import JobSpec
from yoto_spec.schema import parse

EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS = EXAMPLES / "jobs"


@pytest.fixture
def tables(shared_data):
    return shared_data / "tables"


@pytest.fixture
def client():
    with InferenceClient(shared_stack().grpc) as client:
        yield client


def written(name):
    return parse(JobSpec, load_yaml((JOBS / f"{name}.yaml").read_text(), name))


@cache
def trained(name, tables):
    """The example, with a share of its rows held out. By default every row would train."""
    document = load_yaml((JOBS / f"{name}.yaml").read_text(), name)
    document |= {"dataset": str(tables / document["dataset"]), "split": {"test": 0.15}}
    with TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(yaml.safe_dump(document))
        done = yoto("submit", "job.yaml", "--url", shared_stack().url, cwd=folder)
    assert done.returncode == 0, done.stderr
    return shared_stack().client.model(written(name).model)


@pytest.fixture
def unseen(tables):
    """Submit an example, and give the rows of its file that the model has not seen."""

    def submit(name):
        table = read(tables / written(name).dataset)
        rows = split_job(trained(name, tables).spec, table, {}).test.index
        return table.cells([column.name for column in table.profile.columns], rows)

    return submit


def test_every_file_in_examples_is_run():
    """Each job is run below. Any other folder must be named by another test of the examples."""
    others = "".join(
        path.read_text() for path in Path(__file__).parent.glob("test_*.py") if str(path) != __file__
    )
    assert [path.name for path in EXAMPLES.glob("[!.]*") if path != JOBS and path.name not in others] == []
    assert {path.suffix for path in JOBS.iterdir()} == {".yaml"}


@pytest.mark.parametrize("name", sorted(path.stem for path in JOBS.glob("*.yaml")))
def test_each_job_trains_a_front(name, request):
    model = written(name).model  # so that it is at least read where there is no data
    trained(name, request.getfixturevalue("tables"))
    assert len(shared_stack().client.front(model).points) > 1


def test_housing_gives_the_quantile_of_each_weight(unseen, client):
    houses = unseen("housing")
    for weight in (0.1, 0.3, 1, 3, 10):
        predicted = client.predict("housing", houses, weights={"under": weight}).outputs["median_house_value"]
        share = np.mean(np.array(houses["median_house_value"]) <= predicted)
        assert share == pytest.approx(weight / (weight + 1), abs=0.04)


def test_bank_trades_precision_for_recall_at_honest_probabilities(unseen, client):
    customers = unseen("bank")
    actual, recalls, precisions = np.array(customers["y"]) == "yes", [], []
    for weight in (1, 3, 10, 50):
        outputs = client.predict("bank", customers, weights={"missed": weight}).outputs
        called = np.array(outputs["y"]) == "yes"
        recalls.append(called[actual].mean())
        precisions.append(actual[called].mean())
        assert np.mean(outputs["y_probability"], axis=0)[1] == pytest.approx(actual.mean(), abs=0.025)
    assert (np.diff(recalls) > 0).all()
    assert (np.diff(precisions) < 0).all()


def test_adult_meets_a_goal_on_its_separate_test_file(unseen, client, tables):
    names = list(unseen("adult"))
    table = read(tables / "adult.test", columns=names)
    people = table.cells(names, np.arange(table.rows))
    goal = {"maximize": "accuracy", "subject_to": {"parity_gap": {"max": 0.05}}}
    rich = np.array(client.predict("income", people, goal=goal).outputs["income-per-year"]) == ">50K"
    men = np.array(people["sex"]) == "Male"
    assert abs(rich[men].mean() - rich[~men].mean()) <= 0.05
    assert np.mean(rich == np.char.startswith(people["income-per-year"], ">")) >= 0.843


def test_each_energy_target_is_best_at_its_own_end(unseen, client):
    buildings = unseen("energy")
    low, high = (client.predict("energy", buildings, weights={"cooling": end}).outputs for end in (0.01, 100))

    def error(outputs, target):
        return np.mean((outputs[target] - np.array(buildings[target])) ** 2) ** 0.5

    assert error(low, "Y1") < min(error(high, "Y1"), 1)
    assert error(high, "Y2") < min(error(low, "Y2"), 2)


@pytest.mark.parametrize(
    ("name", "target", "least"), [("titanic.csv", "Survived", 0.75), ("penguins.csv", "species", 0.95)]
)
def test_a_table_with_blanks_and_identifiers_trains_as_it_is(tables, name, target, least):
    assert fit(read(tables / name), supervised(target, "cross_entropy")).on_test_rows()["accuracy"] > least
