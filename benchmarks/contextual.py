"""The linear and logistic policies beside the peers: time, and regret under the same priors."""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from playing import mean_and_error, once, simulated_seconds
from scipy import special
from timing import cpu_seconds, duration, optional, reference_folder, show

import bayesbandit as bb

bayesianbandits, mabwiser = optional("bayesianbandits"), optional("mabwiser.mab")
contextualbandits, river = optional("contextualbandits.online"), optional("river.bandit")

# The priors that the peers' ridge regressions have.
LINEAR, LOGISTIC = partial(bb.arms.linear, prior_sd=1, noise_sd=1), partial(bb.arms.logistic, prior_sd=1)


# A player is built from (arms, features, seed), and is a function of a context and of each arm's reward.
def ours(family, policy=None):
    def build(arms, features, seed):
        bandit = bb.Bandit(dict.fromkeys(range(arms), family(features)), policy, seed)

        def step(x, rewards):
            decision = bandit.choose(x)
            bandit.observe(decision.id, rewards[decision.arm])
            return decision.arm

        return step

    return build


def by_bayesianbandits(learner):
    def build(arms, features, seed):
        each = [bayesianbandits.Arm(arm, learner=learner()) for arm in range(arms)]
        agent = bayesianbandits.ContextualAgent(each, bayesianbandits.ThompsonSampling(), random_seed=seed)

        def step(x, rewards):
            (arm,) = agent.pull(x[None])
            agent.update(x[None], np.array([rewards[arm]]))
            return arm

        return step

    return build


def mabwiser_model(arms, seed=0, rule="LinTS"):
    return mabwiser.MAB(
        list(range(arms)), getattr(mabwiser.LearningPolicy, rule)(alpha=1.0, l2_lambda=1.0), seed=seed
    )


def by_mabwiser(arms, features, seed, independent=False, make=mabwiser_model):
    """MABWiser 2.7.4 copies one generator to every arm, so all get the same noise, unless `independent`."""
    model = make(arms, seed)
    model.fit(list(range(arms)), [0.0] * arms, np.zeros((arms, features)))
    for arm, regression in model._imp.arm_to_model.items() if independent else ():
        regression.rng = mabwiser.create_rng(seed * arms + arm)

    def step(x, rewards):
        arm = model.predict(x[None])
        model.partial_fit([arm], [rewards[arm]], x[None])
        return arm

    return step


def by_contextualbandits(arms, features, seed, rule="LinTS"):
    model = getattr(contextualbandits, rule)(arms, fit_intercept=False, random_state=seed + 1)
    model.fit(np.full((arms, features), 1e-9), np.arange(arms), np.zeros(arms))

    def step(x, rewards):
        arm = model.predict(x[None])
        model.partial_fit(x[None], arm, np.array([float(rewards[arm[0]] > 0)]))
        return arm[0]

    return step


def by_river(arms, features, seed):
    model = river.LinUCBDisjoint(seed=seed)

    def step(x, rewards):
        context = dict(enumerate(x))
        arm = model.pull(range(arms), context=context)
        model.update(arm, context, rewards[arm])
        return arm

    return step


def race(title, players, problem, seeds, timed_only=()):
    """Print each player's time a decision and its regret, and return the times. The first is ours.

    `problem(rng)` gives contexts, true means and rewards, by step.
    """
    seconds, regrets = ({name: [] for name in players} for _ in range(2))
    for seed in range(-1, seeds):  # The first, short round pays for any compilation.
        contexts, means, rewards = (
            x[: 60 if seed < 0 else None] for x in problem(np.random.default_rng(seed + 1))
        )
        for name, build in players.items():
            step, start = build(means.shape[1], contexts.shape[1], seed + 1), time.process_time()
            chosen = [step(*pair) for pair in zip(contexts, rewards.tolist(), strict=True)]
            seconds[name].append((time.process_time() - start) / len(chosen))
            regrets[name].append((means.max(axis=1) - means[np.arange(len(means)), chosen]).sum())
    # The least, since one collection of all the libraries' garbage outlasts a whole round of ours.
    times = {name: min(own[1:]) for name, own in seconds.items()}
    print(title)
    for name, own in regrets.items():
        regret = "" if name in timed_only else f"  regret {mean_and_error(own[1:], '.1f', '.1f')}"
        print(
            f"  {name:<44}{duration(times[name]):>10}{times[name] / next(iter(times.values())):7.1f}x{regret}"
        )
    return times


def simulated(title, arms, policy, environment, loops, horizon=500, replicates=100):
    """The time of one simulated decision, beside the fastest of the peers' `loops`."""
    peer = min(loops, key=loops.get, default=None)
    show(
        f"Simulated {title}",
        simulated_seconds(arms, policy, environment, horizon, replicates),
        peer,
        loops.get(peer),
    )


def linear_problem(rng):
    contexts = rng.normal(size=(2000, 20))
    means = contexts @ rng.normal(size=(20, 10))
    return contexts, means, means + rng.normal(size=means.shape)


def logistic_problem(rng):
    contexts = rng.normal(size=(2000, 10))
    means = special.expit(contexts @ rng.normal(size=(10, 5)))
    return contexts, means, (rng.random(means.shape) < means).astype(float)


def mushroom_problem(rng):
    """Eat or pass, with a reward of 1 for the right call, so that regret counts the wrong ones."""
    table = pd.read_csv(reference_folder() / "data" / "mushroom.csv").sample(2000, random_state=rng)
    right = pd.get_dummies(table.pop("edibility")).to_numpy(float)
    return pd.get_dummies(table).to_numpy(float), right, right


def batches():
    rng = np.random.default_rng(0)
    x, arms, y = (
        rng.normal(size=(100_000, 20)),
        rng.integers(10, size=100_000),
        rng.integers(2, size=100_000) * 1.0,
    )
    model = LINEAR(20)

    def fit(policy=None):
        bandit = bb.Bandit(dict.fromkeys(range(10), model), policy, seed=1)
        bandit.update(arms, y, x)
        return bandit

    def decide(policy):
        return min(once(partial(fit(policy).choose_many, context=x[:10_000])) for _ in range(4))

    for rule, policy in (("LinTS", bb.policies.Thompson()), ("LinUCB", bb.policies.LinUCB())):
        peers = {}
        if mabwiser:
            peers["MABWiser"] = (mab := mabwiser_model(10, rule=rule)), partial(mab.fit, arms, y, x)
        if contextualbandits:
            lin = getattr(contextualbandits, rule)(10, fit_intercept=False)
            peers["contextualbandits"] = lin, partial(lin.fit, x, arms, y)
        for name, (peer, their_fit) in peers.items():
            show(
                f"Fit 100,000 rows, {policy.name}",
                cpu_seconds(partial(fit, policy)),
                name,
                cpu_seconds(their_fit),
            )
            show(
                f"Decide 10,000 rows, {policy.name}",
                decide(policy),
                name,
                cpu_seconds(partial(peer.predict, x[:10_000])),
            )


def installed(**players):
    return {name: build for name, (package, build) in players.items() if package}


def main(parts):
    policies = bb.policies
    thompson = {"Thompson": ours(LINEAR)} | installed(
        bayesianbandits=(
            bayesianbandits,
            by_bayesianbandits(lambda: bayesianbandits.NormalRegressor(1.0, 1.0)),
        ),
        contextualbandits=(contextualbandits, by_contextualbandits),
        MABWiser=(mabwiser, partial(by_mabwiser, independent=True)),
    )
    linucb = {"LinUCB": ours(LINEAR, policies.LinUCB())} | installed(
        river=(river, by_river),
        contextualbandits=(contextualbandits, partial(by_contextualbandits, rule="LinUCB")),
        MABWiser=(mabwiser, partial(by_mabwiser, make=partial(mabwiser_model, rule="LinUCB"))),
    )
    logistic = {"Thompson": ours(LOGISTIC)} | installed(
        bayesianbandits=(bayesianbandits, by_bayesianbandits(lambda: bayesianbandits.BayesianGLM(1.0)))
    )
    # contextualbandits 0.3.30 has a LogisticUCB, but it cannot be built under scikit-learn 1.10.
    glmucb = {"GLMUCB": ours(LOGISTIC, policies.GLMUCB())}
    weights = np.random.default_rng(0).normal(size=(10, 20))
    if "linear" in parts:
        arms, truth = dict.fromkeys(range(10), LINEAR(20)), bb.environments.Linear(weights)
        for policy, players in ((policies.Thompson(), thompson), (policies.LinUCB(), linucb)):
            # contextualbandits takes only rewards of 0 or 1, so only its time compares.
            times = race("Live, 10 arms, 20 features", players, linear_problem, 2, {"contextualbandits"})
            simulated(policy.name, arms, policy, truth, dict(list(times.items())[1:]))
        race(
            "Live, 10 arms, 20 features",
            {"LinRel": ours(LINEAR, policies.LinRel())},
            linear_problem,
            2,
        )
        simulated("LinRel", arms, policies.LinRel(), truth, {}, replicates=20)
    if "logistic" in parts:
        arms, truth = dict.fromkeys(range(5), LOGISTIC(10)), bb.environments.GLM(weights[:5, :10])
        for policy, players in ((policies.Thompson(), logistic), (policies.GLMUCB(), glmucb)):
            times = race("Live logistic, 5 arms, 10 features", players, logistic_problem, 6)
            simulated(f"logistic {policy.name}", arms, policy, truth, dict(list(times.items())[1:]), 2000, 10)
    if "batches" in parts:
        batches()
    if "mushroom" in parts and reference_folder():
        race("Mushrooms, LinUCB", linucb, mushroom_problem, 2)
    if "mushroom-thompson" in parts and reference_folder():
        thompson.pop("contextualbandits", None)
        thompson |= installed(**{"MABWiser, one draw for all arms": (mabwiser, by_mabwiser)})
        race("Mushrooms, linear Thompson", thompson, mushroom_problem, 6)
        race("Mushrooms, logistic Thompson", logistic, mushroom_problem, 6)


if __name__ == "__main__":
    main(sys.argv[1:] or ["linear", "logistic", "batches", "mushroom", "mushroom-thompson"])
