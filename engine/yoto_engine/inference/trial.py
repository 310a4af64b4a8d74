"""Trying a version before it is published, in a process with limits on time and memory.

A graph can crash the runtime, fill the memory or never end. Here that costs only the trial's own process,
which is `trial_process`.
"""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Self

from yoto_engine.formats.model_files import read_zip, write_zip
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge, TrainingFailed
from yoto_spec.model.manifest import Bundle

_PROGRAM = "yoto_engine.inference.trial_process"


def read_pushed(path: Path, limits: Limits) -> Bundle:
    """Read a file that someone pushed. This process opens it only once it has passed its trial."""
    limits.check("max_model_bytes", path.stat().st_size, "the model file's size in bytes")
    with ServingTrial(limits, path) as trial:
        trial.wait()
    return read_zip(path, limits)


class ServingTrial:
    """A process that loads one version and has it answer requests.

    It starts at once, so that it has imported all it needs by the time that a job has trained the version.
    """

    def __init__(self, limits: Limits, pushed: Path | None = None):
        self._limits = limits
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                _PROGRAM,
                limits.model_dump_json(),
                *([str(pushed)] if pushed else []),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def check(self, bundle: Bundle) -> None:
        """Raise `TrainingFailed` with the cause unless a newly trained version can be served."""
        write_zip(bundle, file := io.BytesIO())
        try:
            self.wait(file.getvalue())
        except InvalidInput as error:
            raise TrainingFailed(f"the model was trained, but cannot be served: {error}") from None

    def wait(self, file: bytes = b"") -> None:
        """Hand the process a model file if it has none, and raise `InvalidInput` if the model fails."""
        seconds = self._limits.max_trial_seconds
        try:
            report, _ = self._process.communicate(file, seconds)
        except subprocess.TimeoutExpired:
            raise TooLarge(
                f"the model did not load and answer a few rows within {seconds} s; "
                "make it smaller or raise YOTO_MAX_TRIAL_SECONDS"
            ) from None
        code = self._process.returncode
        if code == 0:
            return
        if report:
            refusal = json.loads(report)
            raise (TooLarge if refusal["too_large"] else InvalidInput)(refusal["message"])
        ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise InvalidInput(
            f"the process that tried the model crashed ({ending}); "
            "if the model is large, raise YOTO_MAX_TRIAL_BYTES"
        )
