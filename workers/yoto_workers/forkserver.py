"""The process that imports the engine once and forks a child for each assignment on its standard input.

It computes nothing itself, so each child starts with no CUDA context and nothing from an earlier job.
`multiprocessing`'s fork server would not do: it does not report a child that a signal has frozen, and it
lives as long as any child does, so a hung job would outlast a killed worker.
"""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import BinaryIO, NoReturn

from yoto_engine.training.heap import keep_freed_memory
from yoto_spec.config.logs import configure_logging
from yoto_workers.messages import Alive, Assignment, Exited, Message

_PR_SET_PDEATHSIG = 1
# What every job would otherwise import for itself, on first use. ONNX Runtime is left to the child, because
# its native state is not known to survive a fork.
_LATE_IMPORTS = (
    "networkx",
    "onnxscript.function_libs.torch_lib.ops",
    "pandas",  # by Arrow, if it is installed
    "sympy.assumptions.wrapper",
    "sympy.tensor.tensor",
    "torch.export.experimental",  # for the compiler, which it imports
    "yoto_engine.export.graphs",
    "yoto_engine.tasks.supervised",
)


def main(channel: BinaryIO) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    faulthandler.register(signal.SIGUSR1)  # children inherit this, and so can show where they hang
    configure_logging()
    keep_freed_memory()
    send = partial(_send, channel)

    from yoto_workers import child

    import_ahead()
    gc.freeze()  # or each child's first collection would copy every page of the imports
    # Looking for a GPU starts CUDA, which does not survive a fork.
    _, status = os.waitpid(_fork(lambda: send(child.try_gpu())), 0)
    if status:
        raise RuntimeError("could not tell whether this machine has a GPU")

    for line in sys.stdin.buffer:
        pid = _fork(partial(child.run, Assignment.model_validate_json(line), send))
        while True:
            _, status = os.waitpid(pid, os.WUNTRACED | os.WCONTINUED)
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                break
            send(Alive(pid=pid, frozen=os.WIFSTOPPED(status)))
        send(Exited(code=os.waitstatus_to_exitcode(status)))


def import_ahead() -> None:
    for module in _LATE_IMPORTS:
        with suppress(ImportError):  # some are optional
            import_module(module)


def _send(channel: BinaryIO, message: Message) -> None:
    # The first line break ends whatever a killed child left half written.
    channel.write(b"\n" + message.model_dump_json().encode() + b"\n")
    channel.flush()


def _fork(task: Callable[[], None]) -> int:
    parent = os.getpid()
    return os.fork() or _run_and_exit(parent, task)


def _run_and_exit(parent: int, task: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        _die_with(parent)
        task()
        code = 0
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _die_with(parent: int) -> None:
    """Have Linux kill this process when its parent dies. Elsewhere, its next message fails and ends it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


if __name__ == "__main__":
    _run_and_exit(int(sys.argv[1]), lambda: main(os.fdopen(int(sys.argv[2]), "wb", closefd=False)))
