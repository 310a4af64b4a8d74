"""The scripts that a user of pandas and Arrow would write instead, each run as a process of its own.

They trust their input, and hold all of it in memory.
"""

import subprocess
import sys


def run(name: str, *paths: object) -> None:
    subprocess.run([sys.executable, "-m", __name__, name, *map(str, paths)], check=True)


def upload(source: str, target: str) -> None:
    """Type the columns, count their blanks and values, and keep them as Parquet."""
    import pandas as pd

    frame = pd.read_csv(source, engine="pyarrow")
    frame.isna().sum()
    for name, distinct in frame.nunique().items():
        if distinct <= 100:
            frame[name].value_counts()
    frame.to_parquet(target)


def predict(model: str, source: str, target: str) -> None:
    """Run the exported model on ONNX Runtime, and write the file again with its outputs."""
    import numpy as np
    import onnxruntime
    import pyarrow as pa
    import pyarrow.csv

    session, table = onnxruntime.InferenceSession(model), pyarrow.csv.read_csv(source)
    answers = []
    for batch in table.to_batches(8192):
        feeds = {}
        for port in session.get_inputs():
            values = batch[port.name].to_numpy(zero_copy_only=False)
            if values.dtype.kind == "M":
                values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
            feeds[port.name] = values if values.dtype == object else values.astype(np.float64)
        answers.append(session.run(None, feeds))
    decisions, probabilities = map(np.concatenate, zip(*answers, strict=True))
    for at, values in enumerate((decisions, *probabilities.T)):
        table = table.append_column(f"output {at}", pa.array(values))
    pyarrow.csv.write_csv(table, target)


if __name__ == "__main__":
    {"upload": upload, "predict": predict}[sys.argv[1]](*sys.argv[2:])
