"""Random kills across many jobs. SOAK_JOBS, SOAK_KILLS and SOAK_SEED set the run."""

import os
import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.cluster import DECIDED, PUBLISHED, STAGING, Cluster, family, saved, saving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.soak

JOBS = int(os.environ.get("SOAK_JOBS", 50))
KILLS = int(os.environ.get("SOAK_KILLS", 200))
SEED = int(os.environ.get("SOAK_SEED", 0))

VICTIMS = {"child": 12, "fork server": 1, "worker": 3, "redis": 3, "everything": 1}
# Random times seldom fall in the milliseconds of a save or a publication, so half the kills wait for one.
# They are in the order in which a job meets them.
MOMENTS = {saving(r"\d+"): 3, saved(r"\d+"): 2, None: 8, STAGING: 1, DECIDED: 1, PUBLISHED: 1}


def pick(chance, odds):
    return chance.choices(list(odds), list(odds.values()))[0]


def strike(cluster, chance, jobs, moment):
    """Kill something while one of the jobs is running, and name it; None if they finish first."""

    def done():
        return all(cluster.jobs.get(job).finished for job in jobs)

    def at_work():
        """The processes of each worker that the trap holds or, with no trap, that is training."""
        families = map(family, cluster.workers)
        if moment:
            return [each for each in families if cluster.sprung() in [process.pid for process in each]]
        return [each for each in families if len(each) > 2]

    victim, delay = pick(chance, VICTIMS), chance.expovariate(2)
    if moment:
        cluster.trap(moment)
    else:
        time.sleep(delay)
    busy = wait_for(lambda: at_work() or done())
    if done():
        cluster.release()
        return None

    processes = random.Random(delay).choice(busy)
    if victim == "child" and len(processes) < 3:
        victim = "worker"  # it is the worker that publishes
    if victim in ("redis", "everything"):
        cluster.redis.kill()
    for worker in cluster.workers:
        if victim == "everything" or (victim == "worker" and worker.pid == processes[0].pid):
            cluster.kill(worker)
            cluster.start_worker()
    if victim in ("child", "fork server"):
        with suppress(psutil.NoSuchProcess):
            processes[2 if victim == "child" else 1].kill()
    cluster.release()
    if victim in ("redis", "everything"):
        time.sleep(delay)
        cluster.redis.start()
    return victim


def test_no_job_is_lost_stuck_or_doubled(tmp_path):
    chance, kills, submitted = random.Random(SEED), Counter(), 0
    with Cluster(tmp_path) as cluster:
        for _ in range(2):
            cluster.start_worker()
        expected = [cluster.weights(job) for job in [cluster.submit(seed=seed) for seed in range(2)]]
        assert expected[0] != expected[1]

        while submitted < JOBS or kills.total() < KILLS:
            jobs = [cluster.submit(seed=seed) for seed in range(2)]
            submitted += len(jobs)
            due = min(KILLS * submitted // JOBS, KILLS, kills.total() + 10)
            moments = [pick(chance, MOMENTS) for _ in range(due - kills.total())]
            for moment in sorted(moments, key=list(MOMENTS).index):
                if victim := strike(cluster, chance, jobs, moment):
                    kills[victim] += 1
            assert [cluster.weights(job) for job in jobs] == expected
            assert len(cluster.workers) == 2

        stats = cluster.jobs.stats()
        assert (stats.outcomes["succeeded"], stats.running, sum(stats.queued.values())) == (
            submitted + 2,
            0,
            0,
        )
        print(
            f"{submitted} jobs, {stats.outcomes['requeued']} requeues, {kills.total()} kills: {dict(kills)}"
        )
