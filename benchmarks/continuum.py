"""Policies on a continuum: regret at known optima, and the time of a live decision as the problem grows."""

import time

import numpy as np
from playing import mean_and_error, row, runs
from timing import duration

import bayesbandit as bb
from bayesbandit.actions import Box, Simplex
from bayesbandit.environments import Portfolio, Surface
from bayesbandit.policies import HOO, GPThompson, UniformGrid


def cone(*x):
    peak = np.resize([0.72, 0.2, 0.45], len(x))
    return 1 - 2 * np.linalg.norm(np.column_stack(x) - peak, axis=1)


def regrets():
    problems = {
        f"Cone in {d}D": (Box([(0, 1)] * d).with_gp(mean=0, sd=1, noise_sd=0.1), Surface(cone, 0.1))
        for d in (1, 2, 3)
    }
    problems["Portfolio of 3"] = (
        Simplex(3).with_gp(mean=0, sd=0.1, noise_sd=0.1),
        Portfolio([0.1, 0.14, 0.16], np.diag([1, 4, 9]) * 0.01, aversion=5),
    )
    print("Regret after 500 steps, over 10 runs: UniformGrid, HOO, GPThompson")
    for name, (space, world) in problems.items():
        regret = runs(space, [UniformGrid(), HOO(), GPThompson()], world, 500, 10)["regret"].values
        row(name, *(mean_and_error(x, ".3g", ".1g") for x in regret))


def live_step(policy, dimensions, decisions):
    """CPU seconds for each of the last 50 of so many decisions."""
    space, rng = Box([(0, 1)] * dimensions), np.random.default_rng(0)
    modelled = isinstance(policy, GPThompson)
    bandit = bb.Bandit(
        space.with_gp(mean=0, sd=1, noise_sd=0.1) if modelled else space, policy, 1, horizon=decisions
    )
    for step in range(decisions):
        if step == decisions - 50:
            start = time.process_time()
        if modelled and step < decisions - 60:  # Its state is the same size whatever the data.
            point = rng.random(dimensions)
            bandit.update(point, rng.normal(cone(*point)[0], 0.1))
        else:
            decision = bandit.choose()
            bandit.observe(decision, rng.normal(cone(*np.atleast_1d(decision.arm))[0], 0.1))
    return (time.process_time() - start) / 50


def times():
    print("A live decision and its reward: 1 dimension after 1,000; after 10,000; 10 dimensions after 1,000")
    policies = {"UniformGrid": UniformGrid(), "HOO": HOO(), "HOO(truncated=False)": HOO(truncated=False)}
    for name, policy in (policies | {"GPThompson": GPThompson()}).items():
        cells = [duration(live_step(policy, *size)) for size in ((1, 1000), (1, 10_000), (10, 1000))]
        row(f"`{name}`", *cells)


if __name__ == "__main__":
    regrets()
    times()
