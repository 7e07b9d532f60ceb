"""Budgeted policies: regret against the linear program, and time a decision."""

from functools import partial

import numpy as np
from playing import durations, mean_and_error, runs, simulated_seconds
from scipy import special
from timing import cpu_seconds

import bayesbandit as bb

policies, env = bb.policies, bb.environments
COIN, CONTEXTS = bb.arms.beta_bernoulli(), np.eye(3)
MEANS = [[0.2, 0.5, 0.3], [0.3, 0.7, 0.35], [0.25, 0.9, 0.1]]


def problems(steps):
    coins, by_context = dict.fromkeys("abcd", COIN), dict.fromkeys("abc", bb.arms.linear(3, 1, noise_sd=0.5))
    truth = env.GLM(special.logit(MEANS), contexts=CONTEXTS)
    costs, budget = {"money": [1, 2, 3], "hours": [2, 1, 1]}, {"money": steps, "hours": 0.6 * steps}
    return {
        "unequal costs": (
            coins,
            env.Budgeted(env.Bernoulli([0.6, 0.45, 0.4, 0.3]), [3, 1, 1, 0.5], 1.5 * steps),
        ),
        "random costs": (
            coins,
            env.Budgeted(env.Prior(), [1, 1, 2, 2], 0.8 * steps, mean_costs=[0.5, 1, 1, 1.5]),
        ),
        "3 contexts": (by_context, env.Budgeted(truth, 1, 0.4 * steps)),
        "3 contexts, 2 resources": (by_context, env.Budgeted(truth, costs, budget)),
    }


def regret(steps, replicates):
    print(f"Regret of {replicates} runs of {steps:,} steps")
    for name, (arms, truth) in problems(steps).items():
        named = {
            "BudgetedThompson": policies.BudgetedThompson(),
            "UCBALP": policies.UCBALP(reward_range=(0, 1)),
            "Resourceful": policies.Resourceful(
                CONTEXTS if "contexts" in name else None, reward_range=(0, 1)
            ),
            "Thompson": policies.Thompson(),
        }
        if "resources" in name:
            del named["UCBALP"]
        result = runs(arms, named, truth, steps, replicates)
        cells = [f"{p} {mean_and_error(x)}" for p, x in zip(named, result["regret"].values, strict=True)]
        print(f"  {name:<26}optimum {result['optimum'].mean():.0f}  " + "  ".join(cells), flush=True)


def live(policy, costs):
    bandit = bb.Bandit(
        dict.fromkeys(range(len(costs)), COIN), policy, 1, horizon=1000, costs=costs, budget=1500
    )
    for reward in np.random.default_rng(0).integers(2, size=1000).tolist():
        if (decision := bandit.choose()).arm is not None:
            bandit.observe(decision, reward)


def speed():
    print("CPU time a decision: live and simulated with 10 coins, then with 100")
    for kind in policies.FAMILIES["Budgeted"]:
        times = []
        for count in (10, 100):
            costs, arms, replicates = (
                np.linspace(1, 2, count),
                dict.fromkeys(range(count), COIN),
                5000 // count,
            )
            truth = env.Budgeted(env.Bernoulli(np.linspace(0.3, 0.7, count)), costs, 1500)
            times.append(cpu_seconds(partial(live, kind(), costs), 2) / 1000)
            times.append(simulated_seconds(arms, kind(), truth, 1000, replicates))
        print(f"  {kind.__name__:<26}{durations(times)}")


if __name__ == "__main__":
    regret(1000, 100)
    regret(4000, 100)
    speed()
