import subprocess
import sys

import yoto_engine

NAMES = """
    condition fit measure load as_task Text SavedModel
    Conditioned Fitted MixedWeightsError ModuleConfig Predictor
    Task TaskConfig Record Defaults Batch Rows Table Column Profile Operation Port COLUMNS InvalidInput
    Weights WeightSpace Term Range WHOLE_BATCH Scores mean share Conditioner Film Modulated
"""


def test_the_public_names():
    assert sorted(yoto_engine.__all__) == sorted(NAMES.split())
    assert all(hasattr(yoto_engine, name) for name in yoto_engine.__all__)


def test_importing_the_package_loads_no_torch():
    program = "import sys, yoto_engine; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
