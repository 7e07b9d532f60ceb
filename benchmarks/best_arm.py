"""Searches for the best arm: stopping times, error rates and time a decision."""

from functools import partial

import numpy as np
from playing import durations, runs, simulated_seconds
from scipy import stats
from timing import cpu_seconds

import bayesbandit as bb

policies, env = bb.policies, bb.environments
COIN, NORMAL = bb.arms.beta_bernoulli(), bb.arms.normal(0, 1, 1)
MEANS = [0.6, 0.45, 0.4, 0.3]


def searched(model, policy, truth, horizon, replicates, **options):
    arms = dict.fromkeys(range(len(truth.means)), model)
    return runs(arms, policy, truth, horizon, replicates, **options).isel(policy=0)


def stopping_times(model, named, truth, horizon, replicates):
    for name, policy in named.items():
        result = searched(model, policy, truth, horizon, replicates)
        times, bound = result["stopping_time"].values, float(result["least_stopping_time"])
        print(
            f"  {name:<28}{times.mean():>6.0f} ± {stats.sem(times):<4.0f} bound {bound:.0f}, "
            f"errors {result['error'].mean():.1%}"
        )


def ties():
    print("Share of 400 runs that tell tied arms apart within 3,000 steps, at delta = 0.2: proved, heuristic")
    for name, (model, truth, options) in {
        "2 coins": (COIN, env.Bernoulli([0.5] * 2), {}),
        "2 coins, mean delay 20": (COIN, env.Bernoulli([0.5] * 2), {"delay": stats.geom(0.05)}),
        "10 coins": (COIN, env.Bernoulli([0.5] * 10), {}),
        "2 normals": (NORMAL, env.Normal([0, 0]), {}),
        "2 of unknown variance": (bb.arms.normal_gamma(0, 0.01, 1, 1), env.Normal([0, 0], [1, 5]), {}),
    }.items():
        shares = [
            searched(model, policies.TrackAndStop(0.2, stopping=rule), truth, 3000, 400, **options)[
                "stopping_time"
            ]
            .notnull()
            .mean()
            for rule in ("glr", "heuristic")
        ]
        print(f"  {name:<28}{shares[0]:>7.1%}{shares[1]:>7.1%}")


def fixed_budget():
    print("Error rate of 4,000 runs of 1,000 pulls; one coin of 0.5, five of 0.42 and ten of 0.3")
    truth = env.Bernoulli([0.5] + [0.42] * 5 + [0.3] * 10)
    for name, policy in {
        "SuccessiveRejects": policies.SuccessiveRejects(),
        "SequentialHalving": policies.SequentialHalving(),
        "SequentialHalving, fresh": policies.SequentialHalving(fresh=True),
        "uniform": policies.BestArm(stopping="horizon"),
    }.items():
        print(f"  {name:<28}{searched(COIN, policy, truth, 1000, 4000)['error'].mean():.1%}")


def live(policy, arms):
    bandit = bb.Bandit(dict.fromkeys(range(arms), COIN), policy, 1, horizon=500)
    for reward in np.random.default_rng(0).integers(2, size=500).tolist():
        bandit.observe(bandit.choose(), reward)


def speed():
    print("CPU time a decision while searching: live and simulated with 10 coins, then with 100")
    for kind in policies.FAMILIES["Best arm"]:
        times = []
        for arms in (10, 100):
            truth, replicates = env.Bernoulli(np.linspace(0.45, 0.55, arms)), 5000 // arms
            times.append(cpu_seconds(partial(live, kind(), arms), 2) / 500)
            times.append(simulated_seconds(dict.fromkeys(range(arms), COIN), kind(), truth, 500, replicates))
        print(f"  {kind.__name__:<28}{durations(times)}")


if __name__ == "__main__":
    print(f"Mean stopping time of 200 runs on coins of {MEANS}, at delta = 0.05")
    searches = {
        "TrackAndStop": policies.TrackAndStop(),
        "TopTwoThompson": policies.TopTwoThompson(),
        "uniform": policies.BestArm(),
        "TrackAndStop, heuristic": policies.TrackAndStop(stopping="heuristic"),
        "TopTwoThompson, posterior": policies.TopTwoThompson(stopping="posterior"),
    }
    stopping_times(COIN, searches, env.Bernoulli(MEANS), 6000, 200)
    print("Mean stopping time of 100 runs on five unit vectors and one 0.2 radians from the best")
    vectors = np.vstack([np.eye(5), [np.cos(0.2), np.sin(0.2), 0, 0, 0]])
    designs = {kind: policies.LinearBestArm(0.05, vectors, kind) for kind in ("adaptive", "xy", "g")}
    stopping_times(NORMAL, designs, env.Normal(2 * vectors[:, 0]), 25_000, 100)
    ties()
    fixed_budget()
    speed()
