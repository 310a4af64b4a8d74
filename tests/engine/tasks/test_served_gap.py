import numpy as np
import pytest

from tests.support.bundles import SHOP_INPUTS, churn_bundle, shop_columns
from yoto_engine.inference.predictor import Predictor


def test_the_front_of_a_gap_is_that_of_the_served_model_on_new_rows():
    bundle, new = churn_bundle(), shop_columns(20_000, seed=5)
    predictor, inputs = Predictor(bundle), {name: new[name] for name in SHOP_INPUTS}
    gaps = []
    for point in bundle.manifest.front.points[::4]:
        flagged = np.array(predictor.predict(inputs, point.weights)["churn"]) == "yes"
        gaps.append(abs(flagged[new["segment"] == "a"].mean() - flagged[new["segment"] == "b"].mean()))
        for name, served in (("parity_gap", gaps[-1]), ("positive_rate", flagged.mean())):
            measured = point.metrics[name]
            assert served == pytest.approx(measured.value, abs=3 * measured.standard_error + 0.01)
    assert gaps[-1] < gaps[0] / 2
