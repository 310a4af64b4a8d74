"""The worker's handle on its fork server, and on the child that is training in it."""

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
    """Starts and signals them. Use it from the main thread: Linux ties a child to its starting thread."""

    def __init__(self) -> None:
        self.gpu: str | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._child: int | None = None
        self._channel = -1
        self._unread = b""

    def warm(self, stopping: Callable[[], bool]) -> bool:
        """Start the fork server unless it runs. Give False if the worker was asked to stop first."""
        while not stopping():
            if self._server and self._server.poll() is None:
                return True
            self._spawn()
            messages: list[Message] = []
            while not messages and not stopping():
                messages = self.messages(0.1)
            match messages:
                case [Ready(error=str(error)), *_]:
                    self.close()
                    raise Unavailable(error)
                case [Ready(gpu=gpu), *_]:
                    self.gpu = gpu
                case [Exited(code=code)] if -code not in (signal.SIGKILL, signal.SIGTERM):
                    raise Unavailable(
                        "the training engine does not start; fix the error that is logged above"
                    )
        return False

    def start(self, assignment: Assignment) -> None:
        assert self._server
        assert self._server.stdin
        self._child = None
        with suppress(BrokenPipeError):  # `messages` tells of the fork server's end
            self._server.stdin.write(assignment.model_dump_json().encode() + b"\n")
            self._server.stdin.flush()

    def messages(self, timeout: float) -> list[Message]:
        """Read the new messages. If the fork server has ended, that counts as its child's exit."""
        if not select.select([self._channel], [], [], timeout)[0]:
            return []
        if not (data := os.read(self._channel, 2**20)):
            return [Exited(code=self.close())]
        *lines, self._unread = (self._unread + data).split(b"\n")
        messages: list[Message] = []
        for line in filter(None, lines):
            with suppress(ValidationError):  # the child was killed in the middle of it
                message = MESSAGE.validate_json(line)
                messages.append(message)
                if isinstance(message, Alive):
                    self._child = message.pid
        return messages

    def send_signal(self, number: signal.Signals) -> None:
        if self._child is not None:
            with suppress(ProcessLookupError):
                os.kill(self._child, number)

    def kill_all(self) -> None:
        if self._server is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._server.pid, signal.SIGKILL)

    def close(self) -> int:
        """End the fork server and everything under it, and give its exit code."""
        if (server := self._server) is None:
            return 0
        self.kill_all()
        self._server = self._child = None
        os.close(self._channel)
        server.communicate()
        return server.returncode

    def _spawn(self) -> None:
        self.close()
        self._channel, theirs = os.pipe()
        self._unread = b""
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-m", "yoto_workers.forkserver", str(os.getpid()), str(theirs)],
            stdin=subprocess.PIPE,
            pass_fds=[theirs],
            start_new_session=True,  # Ctrl-C is for the worker, which then asks for a checkpoint
        )
        os.close(theirs)
