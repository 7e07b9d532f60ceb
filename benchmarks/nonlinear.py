"""The non-linear policies on a curved truth and on mushrooms, beside the peers' nearest counterparts.

No peer has these algorithms. MABWiser has UCB1 among a context's neighbours, and contextualbandits has UCB in
a tree's leaves and epsilon-greedy over any classifier.
"""

import sys
from functools import partial

import numpy as np
from contextual import (
    by_mabwiser,
    contextualbandits,
    installed,
    mabwiser,
    mushroom_problem,
    ours,
    race,
    simulated,
)
from sklearn.tree import DecisionTreeClassifier
from timing import reference_folder

import bayesbandit as bb

POLICIES = {
    text: bb.policies.parse_policy(text)
    for text in (
        "KernelUCB",
        "UCBogram",
        "UCBogram(adaptive=True)",
        "BanditForest",
        "EpochGreedy",
        "OracleBased",
        "LinUCB",
    )
}


def ring(x):
    inside = (x**2).sum(axis=1) < 1.4
    return np.column_stack([0.2 + 0.6 * inside, 0.8 - 0.6 * inside])


def ring_problem(rng):
    means = ring(contexts := rng.normal(size=(3000, 2)))
    return contexts, means, (rng.random(means.shape) < means).astype(float)


def refitted(make, every=50):
    """These policies of contextualbandits can only be fitted to all their data."""

    def build(arms, features, seed):
        model, rng, seen = make(arms, seed + 1), np.random.default_rng(seed), []

        def step(x, rewards):
            arm = model.predict(x[None])[0] if len(seen) >= every else rng.integers(arms)
            seen.append((x, arm, rewards[arm]))
            if len(seen) % every == 0:
                model.fit(*map(np.array, zip(*seen, strict=True)))
            return arm

        return step

    return build


def neighbours(arms, seed):
    near = mabwiser.NeighborhoodPolicy.Radius(0.5)
    return mabwiser.MAB(list(range(arms)), mabwiser.LearningPolicy.UCB1(0.5), near, seed=seed)


def greedy_trees(arms, seed):
    return contextualbandits.EpsilonGreedy(
        DecisionTreeClassifier(min_samples_leaf=20), arms, random_state=seed, njobs=1
    )


def partitioned(arms, seed):
    return contextualbandits.PartitionedUCB(arms, random_state=seed, njobs=1, min_samples_leaf=20)


def main(parts):
    own = {name: ours(partial(bb.arms.bounded, prior_sd=0.5), policy) for name, policy in POLICIES.items()}
    trees = installed(
        **{
            "contextualbandits, EpsilonGreedy on trees": (contextualbandits, refitted(greedy_trees)),
            "contextualbandits, PartitionedUCB": (contextualbandits, refitted(partitioned)),
        }
    )
    if "ring" in parts:
        peers = trees | installed(
            **{"MABWiser, UCB1 in a radius": (mabwiser, partial(by_mabwiser, make=neighbours))}
        )
        times = race("A ring, 2 arms, 2 features, 3,000 steps", own | peers, ring_problem, 3)
        arms, truth = dict.fromkeys("ab", bb.arms.bounded(2)), bb.environments.FromFunction(ring)
        for name, policy in POLICIES.items():
            simulated(name, arms, policy, truth, {peer: times[peer] for peer in peers}, 3000, 30)
    if "mushroom" in parts and reference_folder():
        own = {name: player for name, player in own.items() if "UCBogram" not in name}  # It refuses so many.
        race("Mushrooms, 117 features, 2,000 steps", own | trees, mushroom_problem, 3)


if __name__ == "__main__":
    main(sys.argv[1:] or ["ring", "mushroom"])
