import pytest

from tests.support.bundles import churn_bundle, demand_bundle, vae_bundle
from tests.support.serving import Server


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server with three models, which its tests leave as they are."""
    bundles = {"demand": demand_bundle(), "churn": churn_bundle(), "vae": vae_bundle()}
    with Server(tmp_path_factory.mktemp("home"), bundles) as server:
        yield server
