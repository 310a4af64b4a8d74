"""How many CPUs this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus() -> int:
    """The CPUs that the process may run on, or its cgroup's quota if that is lower, as in a container."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cpu_quota() or cpus)


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The lowest quota of this process's cgroup and its parents, rounded up to whole CPUs."""
    quotas = (_quota(folder) for folder in _cgroup_folders(root))
    return min(filter(None, quotas), default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        # Version 2 has one hierarchy, whose line names no controllers.
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each


def _quota(folder: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except OSError:
            continue
        return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None
