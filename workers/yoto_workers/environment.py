"""Environment variables for training. Only workers and `yoto train` set them, never a user's program."""

import os
from pathlib import Path

from yoto_spec.config.cpus import cpu_quota, usable_cpus
from yoto_workers.compile_cache import keep_kernels_private


def set_training_environment(home: Path) -> None:
    """Set the variables that torch reads as it loads, unless the user has. Child processes inherit them."""
    keep_kernels_private(home)
    # torch starts a thread for each of the host's cores, whatever the container's quota.
    if cpu_quota() and not os.environ.get("OMP_NUM_THREADS"):
        os.environ["OMP_NUM_THREADS"] = str(usable_cpus())
    # An OpenMP thread spins while it waits for the others. If another program has taken one of their cores,
    # the default of some milliseconds makes training several times slower than on a single core.
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        os.environ["OMP_WAIT_POLICY"] = "passive"
