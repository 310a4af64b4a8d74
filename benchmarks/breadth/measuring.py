"""A real stack with a browser, and the time and memory that one piece of work takes on it. Linux only."""

import os
import re
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from playwright.sync_api import Page, sync_playwright

from tests.support.stack import Up, yoto
from tests.support.waiting import wait_for

HEADER = ("work", "through", "usual size", "s", "MB", "ten times: s", "MB", "growth in time")

_SAMPLE_SECONDS = 0.1
_BRIEF_SECONDS = 1.0

Row = Sequence[object]


class Cost(NamedTuple):
    seconds: float
    #: The most that any one process added to its resident memory. A new process adds all that it has.
    megabytes: int


class Site(NamedTuple):
    up: Up
    #: The folder of generated inputs, and that of the public data.
    folder: Path
    data: Path

    def yoto(self, *arguments: object) -> None:
        ran = yoto(*arguments, cwd=self.up.home, YOTO_HOME=str(self.up.home))
        if ran.returncode:
            raise RuntimeError(ran.stderr)


@contextmanager
def fresh_site(folder: Path, data: Path) -> Iterator[Site]:
    """A stack whose worker is idle, and whose memory no earlier work has grown."""
    with TemporaryDirectory(dir=folder) as home, Up(Path(home)) as up:
        wait_for(lambda: "worker ready" in up.log.read_text())  # it is listed while it still imports
        yield Site(up, folder, data)


@contextmanager
def chromium() -> Iterator[Page]:
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page


def visit(page: Page, site: Site, address: str) -> Page:
    """Load the page anew, as a link from elsewhere would."""
    page.goto("about:blank")
    page.goto(f"{site.up.url}/#/{address}")
    return page


def measure(work: Callable[[], object]) -> Cost:
    """Work that is over in a second is done three times more, and the median time is kept."""
    with peaks() as added:
        times = [_seconds(work)]
    if times[0] < _BRIEF_SECONDS:
        times = [_seconds(work) for _ in range(3)]
    return Cost(statistics.median(times), max(added.values()) // 1000)


def at_both(
    work: str, through: str, size: int, unit: str, prepare: Callable[[int], Callable[[], object]]
) -> Row:
    """`prepare` makes the inputs of one size, and gives the work to be measured."""
    return row(work, through, f"{size:,} {unit}", *(measure(prepare(each)) for each in (size, 10 * size)))


def row(work: str, through: str, size: str, usual: Cost, large: Cost | None = None) -> Row:
    growth = (*large, f"{large.seconds / usual.seconds:.1f}×") if large else ("", "", "")
    return work, through, size, *usual, *growth


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextmanager
def peaks() -> Iterator[dict[int, int]]:
    """The kilobytes that each process under this one added, by the kernel's high-water mark."""
    before, added, done = {}, {}, threading.Event()
    for pid in _family():
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # the mark falls to the present size
        before[pid] = _mark(pid)

    def sample() -> None:
        for pid in _family():
            added[pid] = max(added.get(pid, 0), _mark(pid) - before.get(pid, 0))

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    (thread := threading.Thread(target=watch)).start()
    try:
        yield added
    finally:
        done.set()
        thread.join()
        sample()


def _family() -> list[int]:
    return [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]


def _mark(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1])
    return 0
