"""More cores, first use, memory, and what limits a cluster. Wall times need a machine that is otherwise idle.

Name some of cores, first_use, memory and overheads to run only those.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from unittest import mock

import numpy as np
from timing import cpu_seconds, duration, optional, show
from trials import FOUR_ARMS

import bayesbandit as bb
from bayesbandit.parallel import blocks, dispatch, remote
from bayesbandit.parallel.checkpoints import Checkpoint
from bayesbandit.parallel.packing import Packing, unpacked
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.engine import Trial
from bayesbandit.trials.simulation.results import Results
from bayesbandit.trials.simulation.runs import MeasuredTrials, gathered, pooled

_HASTE = 32  # Blocks and tasks both pass so much faster, so that two workers deliver as 64 would.
TRIALS = f"bb.trials.Design(**{FOUR_ARMS}).simulate"
RACE = (
    "bb.simulate(dict.fromkeys(range(10), bb.arms.beta_bernoulli()), bb.policies.UCB1(), "
    "bb.environments.Bernoulli([0.3 + arm / 30 for arm in range(10)]), 10_000, 100_000, 1)"
)


def wall_seconds(work, repeats=2):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def cores():
    design = bb.trials.Design(**FOUR_ARMS)
    arms, means = dict.fromkeys(range(10), bb.arms.beta_bernoulli()), np.linspace(0.3, 0.6, 10)
    race = arms, bb.policies.Thompson(), bb.environments.Bernoulli(means), 3000
    jobs = {
        "100,000 trials": (100_000, lambda count, n: design.simulate(count, 1, workers=n)),
        "Thompson, 4,000 runs of 3,000 steps": (
            4000,
            lambda count, n: bb.simulate(*race, count, 1, workers=n),
        ),
    }
    for name, (count, job) in jobs.items():
        job(2, 1)
        one, two = (wall_seconds(lambda job=job, count=count, n=n: job(count, n)) for n in (1, 2))
        show(f"{name}, on two workers", two, "one", one)


def timed(arguments, **variables):
    """Wall and CPU seconds of a new interpreter and its workers."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", *arguments], check=True, capture_output=True, env=os.environ | variables
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter() - start, sum(after[:2]) - sum(before[:2])])


def first_use():
    with tempfile.TemporaryDirectory() as folder:
        command, file = "from bayesbandit.cli import app; app()", f"{folder}/design.toml"
        timed([command, "new", file])
        design = [command, "design", file, "--out", folder]
        cold = timed(design, NUMBA_CACHE_DIR=folder)
        runs = [
            [timed(own, NUMBA_CACHE_DIR=folder) for own in (design, ["import pymc, arviz"])] for _ in range(2)
        ]
    warm, bare = np.min(runs, axis=0)
    for kind, first, ours, theirs in zip(("wall", "CPU"), cold, warm, bare, strict=True):
        print(
            f"The starter design, {kind} time: {duration(ours)}, or {ours / theirs:.2f} times the "
            f"{duration(theirs)} of `import pymc, arviz`; {duration(first)} with compilation"
        )


def memory():
    """Summed over all processes, with each shared page counted once."""
    if not (psutil := optional("psutil")):
        return
    for name, code in (("A million trials", f"{TRIALS}(10**6, 1)"), ("100,000 runs of 10,000 steps", RACE)):
        process, peak = psutil.Popen([sys.executable, "-c", f"import bayesbandit as bb; {code}"]), 0
        while process.poll() is None:
            try:
                readings = [own.memory_full_info() for own in (process, *process.children())]
                peak = max(peak, sum(getattr(reading, "pss", reading.rss) for reading in readings))
            except psutil.Error:
                continue
            time.sleep(0.25)
        assert process.returncode == 0
        print(f"{name}: {peak / 2**20:.0f} MB at the peak")


def overheads(count=2000):
    """What this process, which also hosts the scheduler, spends on each block of 2,500 trials."""
    design = bb.trials.Design(**FOUR_ARMS)
    work, parts = MeasuredTrials([Trial(Rules(design), "no_effect")]), blocks.split(2500 * count, 2500, 1)
    show("Simulating a block", simulating := cpu_seconds(lambda: Packing(work)(parts[1], lambda share: None)))
    content = Packing(work)(parts[1], lambda share: None)
    print(f"Its result is {len(content) / 1000:.0f} kB.")

    def merge():
        results = pooled((unpacked(content, Results) for _ in parts), 2500 * count)
        gathered({"d": design}, {("d", "no_effect"): results})

    def save():
        with tempfile.TemporaryDirectory() as folder:
            saved = Checkpoint(folder, work)
            for part in parts:
                if part not in saved:
                    saved.save(part, content)

    serial = {"Merging it and working out the metrics": cpu_seconds(merge)}
    serial["Saving it in a checkpoint, and removing that"] = cpu_seconds(save)
    if distributed := optional("distributed"):
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            distributed.Client(n_workers=2, threads_per_worker=1, **local) as client,
            mock.patch.object(dispatch, "_TASK_SECONDS", dispatch._TASK_SECONDS / _HASTE),
        ):

            def copied(block, report):
                time.sleep(simulating / _HASTE)
                return bytes(bytearray(content))

            def fetch():
                job = dispatch.Job(copied, parts, lambda done: None)
                with dispatch.keeping_memory():
                    for _ in remote.run(job, client):
                        pass

            serial["Scheduling and fetching it on Dask"] = cpu_seconds(fetch)
    for name, seconds in serial.items():
        show(name, seconds / count)
    print(f"That can keep {simulating * count / sum(serial.values()):.0f} cores busy.")


if __name__ == "__main__":
    for part in (cores, first_use, memory, overheads):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
