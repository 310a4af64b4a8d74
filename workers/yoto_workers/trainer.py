"""The worker's handle on its nursery, and on the child that is training in it."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from yoto_spec.errors import Unavailable
from yoto_workers.messages import MESSAGE, Alive, Assignment, Exited, Message, Ready


class Trainer:
    """For the main thread only: Linux ties a child to the thread that started it."""

    def __init__(self) -> None:
        self.gpu: str | None = None
        self._nursery: subprocess.Popen[bytes] | None = None
        self._child: int | None = None
        self._channel = -1
        self._unread = b""

    def warm(self, stopping: Callable[[], bool]) -> bool:
        """Have a nursery ready. False if the worker was asked to stop first."""
        while not stopping():
            if self._nursery and self._nursery.poll() is None:
                return True
            self._spawn()
            while not (messages := self.messages(0.1)) and not stopping():
                pass
            match messages:
                case [Ready(gpu=gpu), *_]:
                    self.gpu = gpu
                case [Exited(code=code)] if -code not in (signal.SIGKILL, signal.SIGTERM):
                    raise Unavailable(
                        "the training engine does not start; fix the error that is logged above"
                    )
        return False

    def start(self, assignment: Assignment) -> None:
        assert self._nursery
        assert self._nursery.stdin
        self._child = None
        with suppress(BrokenPipeError):  # `messages` tells of the nursery's end
            self._nursery.stdin.write(assignment.model_dump_json().encode() + b"\n")
            self._nursery.stdin.flush()

    def messages(self, timeout: float) -> list[Message]:
        """What has been said since the last call. The nursery's own end counts as its child's."""
        if not select.select([self._channel], [], [], timeout)[0]:
            return []
        if not (data := os.read(self._channel, 2**20)):
            return [Exited(code=self.close())]
        *lines, self._unread = (self._unread + data).split(b"\n")
        messages: list[Message] = []
        for line in filter(None, lines):
            with suppress(ValidationError):  # the child was killed in the middle of it
                messages.append(message := MESSAGE.validate_json(line))
                if isinstance(message, Alive):
                    self._child = message.pid
        return messages

    def send_signal(self, number: signal.Signals) -> None:
        if self._child is not None:
            with suppress(ProcessLookupError):
                os.kill(self._child, number)

    def kill_all(self) -> None:
        if self._nursery is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._nursery.pid, signal.SIGKILL)

    def close(self) -> int:
        """End the nursery and everything under it, and give its exit code."""
        if (nursery := self._nursery) is None:
            return 0
        self.kill_all()
        self._nursery = self._child = None
        os.close(self._channel)
        nursery.communicate()
        return nursery.returncode

    def _spawn(self) -> None:
        self.close()
        self._channel, theirs = os.pipe()
        self._unread = b""
        self._nursery = subprocess.Popen(
            [sys.executable, "-P", "-m", "yoto_workers.forkserver", str(os.getpid()), str(theirs)],
            stdin=subprocess.PIPE,
            pass_fds=[theirs],
            start_new_session=True,  # Ctrl-C is for the worker, which then asks for a checkpoint
        )
        os.close(theirs)
