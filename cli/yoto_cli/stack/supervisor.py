"""Supervising one child process: it is restarted when it dies, and cannot outlive this one."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from yoto_cli.output.terminal import remark
from yoto_spec.errors import YotoError

_STOP_SECONDS = 30
_LONGEST_PAUSE = 30
# Waits for its input to close, as it does even on `kill -9` of its parent, and then ends a process group.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'


class Part:
    """One process of the local stack."""

    def __init__(
        self,
        name: str,
        command: Callable[[], Sequence[str]],
        is_ready: Callable[[int], bool],
        environment: Mapping[str, str] | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        """`command` is called at each start, and `is_ready` gets the pid. `log` takes the output."""
        self.name = name
        self._command = command
        self._is_ready = is_ready
        self._environment = {**os.environ, **(environment or {})}
        self._log = log
        self._running: tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]] | None = None
        self._started_at = self._restart_at = self._pause = 0.0

    def start(self) -> None:
        # In a session of its own it does not see the terminal's Ctrl-C, so we choose the order of stopping.
        process = subprocess.Popen(
            self._command(),
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(process.pid)],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._running, self._started_at = (process, watchdog), time.monotonic()

    def exit_status(self) -> int | None:
        return self._running[0].poll() if self._running else None

    def uptime(self) -> float:
        return time.monotonic() - self._started_at if self._running else 0

    def is_ready(self) -> bool:
        return self._running is not None and self._is_ready(self._running[0].pid)

    def keep_alive(self) -> None:
        """Restart the process if it has died: at once the first time, and with a growing pause after that."""
        if (status := self.exit_status()) is not None:
            if self.uptime() > _LONGEST_PAUSE:
                self._pause = 0
            self._reap()
            remark(f"{self.name} ended with status {status}; restarting it", "yellow")
            self._schedule_restart()
        if self._running is None and time.monotonic() >= self._restart_at:
            try:
                self.start()
            except (YotoError, OSError) as error:
                remark(f"{self.name} cannot start: {error}", "yellow")
                self._schedule_restart()

    def _schedule_restart(self) -> None:
        self._restart_at = time.monotonic() + self._pause
        self._pause = min(max(2 * self._pause, 1), _LONGEST_PAUSE)

    def ask_to_stop(self) -> None:
        if self._running:
            self._running[0].send_signal(signal.SIGTERM)

    def wait_until_stopped(self) -> None:
        if self._running:
            with suppress(subprocess.TimeoutExpired):
                self._running[0].wait(_STOP_SECONDS)
            self._reap()

    def _reap(self) -> None:
        """End whatever is left of the process and its children."""
        if self._running:
            process, watchdog = self._running
            watchdog.communicate()
            process.wait()
            self._running = None
