"""Holds a worker's process at a chosen write to the file store, so that a test can strike just then.

Python imports this in every process that has this folder on its path. A trap is the file `set` in the folder
TRAPS, with a pattern for `before <path>` or `after <path>`. The process that meets it renames it to
`sprung.<pid>`, and waits until that file is gone or a signal comes.
"""

import os
import re
import select
import signal
from pathlib import Path

TRAPS = Path(os.environ["TRAPS"])


def reach(moment):
    sprung = TRAPS / f"sprung.{os.getpid()}"
    try:
        if not re.search((TRAPS / "set").read_text(), moment):
            return
        (TRAPS / "set").rename(sprung)
    except FileNotFoundError:
        return
    signalled, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup)
    while sprung.exists() and not select.select([signalled], [], [], 0.01)[0]:
        pass


def trapped(make_visible):
    def call(draft, target, **options):
        reach(f"before {target}")
        make_visible(draft, target, **options)
        reach(f"after {target}")

    return call


os.replace, os.link = trapped(os.replace), trapped(os.link)
