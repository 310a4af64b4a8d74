"""A `yoto train` that release 0.1.0 stopped at a checkpoint. The archive is never regenerated."""

import tarfile
from pathlib import Path

from tests.support.stack import yoto


def test_the_same_command_goes_on_from_the_old_checkpoint(tmp_path):
    with tarfile.open(Path(__file__).with_name("interrupted-train-format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (checkpoint,) = (tmp_path / "home/train/checkpoints").glob("*/*")
    step = int(checkpoint.name.partition("-")[2])

    result = yoto("train", "job.yaml", "--home", "home", cwd=tmp_path)
    assert result.stdout == "demand@1 is live\n", result.stderr
    assert f", from step {step}\n" in result.stderr
    assert not checkpoint.exists()
