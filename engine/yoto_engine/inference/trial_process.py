"""The program that `trial` starts. Its arguments are the limits as JSON, and the path of a pushed file.

Without a path it reads a trained version's zip from standard input. A refusal goes to standard output.
"""

import io
import json
import os
import resource
import signal
import sys
from pathlib import Path

from yoto_engine.export.inspection import inspect_saved
from yoto_engine.formats.model_files import read_zip
from yoto_engine.formats.onnx_sessions import onnx_runtime
from yoto_engine.inference.runtimes import is_out_of_memory
from yoto_engine.inference.sample_requests import answer_samples, check_stored_answers
from yoto_spec.config.limits import Limits
from yoto_spec.errors import TooLarge, YotoError

# The parent stops the process at the time limit. If the parent is gone, it stops itself this much later.
_GRACE_SECONDS = 10


def main() -> None:
    limits = Limits.model_validate_json(sys.argv[1])
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a task prints is no part of the report
    for stop in (signal.SIGINT, signal.SIGTERM):  # a job that is told to stop may still finish first
        signal.signal(stop, signal.SIG_IGN)
    onnx_runtime()
    _limit_memory(limits.max_trial_bytes)
    try:
        _try_model(limits, Path(sys.argv[2]) if len(sys.argv) > 2 else None)
    except Exception as error:
        refusal = _explain(error, limits)
        json.dump({"message": str(refusal), "too_large": isinstance(refusal, TooLarge)}, report)
        report.flush()
        os._exit(1)
    os._exit(0)  # the interpreter takes longer to shut down than the trial did


def _try_model(limits: Limits, pushed: Path | None) -> None:
    trained = b"" if pushed else sys.stdin.buffer.read()
    if not pushed and not trained:  # the job ended without a version
        return
    signal.alarm(limits.max_trial_seconds + _GRACE_SECONDS)
    if pushed:
        bundle = read_zip(pushed, limits)
        inspect_saved(bundle, limits)
        check_stored_answers(bundle)
    else:
        bundle = read_zip(io.BytesIO(trained), limits.model_copy(update={"max_model_bytes": len(trained)}))
    answer_samples(bundle)


def _limit_memory(most: int) -> None:
    """Limit writable memory, and not the address space, of which torch maps far more than it uses."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(
        resource.RLIMIT_DATA, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard)
    )
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _explain(error: Exception, limits: Limits) -> YotoError:
    if is_out_of_memory(error) or is_out_of_memory(error.__cause__):
        return TooLarge(
            f"the model needs more than {limits.max_trial_bytes:,} bytes of memory to load and answer a few "
            "rows; make it smaller or raise YOTO_MAX_TRIAL_BYTES"
        )
    if isinstance(error, YotoError):
        return error
    cause = " ".join(str(error).split())[:500]
    return YotoError(f"the model fails to load, or on a sample request ({type(error).__name__}: {cause})")


if __name__ == "__main__":
    main()
