"""The posteriors of simulated trials with no closed form, against quadrature and exact sums."""

import gc
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.arms import read_arms
from bayesbandit.beliefs import SIMULATED_LOOKS, Feedback, build_belief
from bayesbandit.beliefs.likelihood import OUTPUT, REPEATS, REWARD
from bayesbandit.beliefs.sampling.target import Target
from bayesbandit.kernels.random import Random
from bayesbandit.marginals import Sampled
from bayesbandit.parallel.blocks import split
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.cohorts import look_loop
from bayesbandit.trials.simulation.engine import Trial
from tests.beliefs.hard_models import CASES

GALLERY = Path(__file__).parents[2] / "models"
SAMPLED = ("adjusted_logistic", "emax", "hierarchical", "hurdle", "ordinal", "student_t", "weibull")

LARGER = ("adherence", "factorial_stay", "progression", "relapse", "seizures")
LARGER += ("blood_pressure", "costs", "healing", "remission", "walk_distance")
LARGER += ("falls", "headache_days", "recovery")
PATHS = {name: GALLERY / f"{name}.toml" for name in SAMPLED} | {
    name: GALLERY.parent / "benchmarks" / "models" / f"{name}.toml" for name in LARGER
}


def by_quadrature(belief, cell, points, context):
    """Mean rewards and their weights on Sobol nodes, under a Student-t wider than the posterior."""
    target, size = Target(belief.model, belief.seen(np.array([cell]))[1]), belief.space.size
    unit = stats.qmc.Sobol(size + 1, rng=cell).random(points) + 2.0**-31
    noise = special.ndtri(unit[:, 1:]) * np.sqrt(5 / stats.chi2.ppf(unit[:, :1], 5))
    start = belief.space.points(belief.values(Random(0), np.array([cell]), 1000))[0]
    nodes = start.mean(axis=0) + 1.2 * noise @ np.linalg.cholesky(np.atleast_2d(np.cov(start.T))).T
    weights = special.softmax(sum(target(nodes)) + (5 + size) / 2 * np.log1p((noise**2).sum(axis=1) / 5))
    assert 1 / (weights @ weights) > points / 200
    return belief.model.mean(belief.space.values(nodes), context), weights


def pooled_prob_better(rows):
    """No Student-t fits the gallery's funnel. Given its level and spread, each arm is one integral."""
    typical, root, z = np.ix_(np.arange(-5, 4, 0.07), np.arange(0.015, 2.1, 0.03), np.arange(-6, 6, 0.07))
    logits, arms = typical + root**2 * z, []
    log_failure = special.log_expit(-logits)
    for arm in range(4):
        own = rows[rows[:, OUTPUT] == arm]
        arms.append(
            np.exp(own[:, REPEATS] @ own[:, REWARD] * logits + own[:, REPEATS].sum() * log_failure - z**2 / 2)
        )
    weights = root * np.exp(-((typical / 1.5) ** 2 + root**4) / 2)
    weights = weights[..., 0] * arms[1].sum(axis=2) * arms[2].sum(axis=2)
    better = (arms[3] * (arms[0].cumsum(axis=2) - arms[0] / 2)).sum(axis=2)
    return (weights * better).sum() / (weights * arms[0].sum(axis=2) * arms[3].sum(axis=2)).sum()


def exact_prob_better(belief, row, points, context):
    """Of the last arm over the first."""
    cells = belief.cells(np.array([row]))
    if belief.model.outputs == 4 and "spread" in {p.name for p in belief.model.parameters}:
        return pooled_prob_better(belief.seen(cells)[1])
    means, weights = by_quadrature(belief, cells[-1], points, context)
    if len(cells) == 1:
        return weights @ (means[:, -1] > means[:, 0])
    control, shares = by_quadrature(belief, cells[0], points, context)
    order = np.argsort(control[:, 0])
    return weights @ np.append(0, shares[order].cumsum())[np.searchsorted(control[order, 0], means[:, 0])]


def looks_of(path, trials, points, size=None):
    """P(better) as simulated and as it is, at every look of the first few trials of each scenario."""
    rules, pairs = Rules(bb.trials.load(path)), []
    context = np.zeros((1, len(rules.features))) if rules.features else None
    for seed, name in enumerate(rules.design.scenarios):
        trial = Trial(rules, name)
        cohort = trial.cohort(split(size or trial.block_size, trial.block_size, seed)[0])
        for taken in look_loop(rules, cohort, Random(0)):
            ours = taken.look.posterior.marginals.prob_exceeds(
                np.zeros(len(cohort.rows), dtype=int), rules.estimand.sign
            )[:, -1]
            belief = taken.look.posterior.data.belief
            pairs += [
                (ours[row], exact_prob_better(belief, row, points, context))
                for row in range(min(trials, len(ours)))
            ]
    ours, exact = np.array(pairs).T
    return ours, exact if rules.design.sign > 0 else 1 - exact


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("name", ["ordinal", "weibull"])
def test_a_few_looks_agree_with_quadrature(name):
    ours, exact = looks_of(GALLERY / f"{name}.toml", 3, 2**14, size=100)
    assert np.abs(ours - exact).max() < 4 * np.sqrt(0.25 / SIMULATED_LOOKS.particles)


@pytest.mark.validation
@pytest.mark.parametrize("name", PATHS)
def test_two_hundred_looks_agree_with_quadrature(name):
    ours, exact = looks_of(PATHS[name], 50, 2**16)
    high = exact > 0.97
    print(
        f"{name}: {len(ours)} looks {rms(ours - exact):.4f}; "
        f"{high.sum()} above 0.97 {rms((ours - exact)[high]):.4f}"
    )
    assert len(ours) >= 200 and high.sum() >= 20
    assert rms(ours - exact) < 0.01
    assert rms((ours - exact)[high]) < 0.003


def twin_of_uniform():
    with pm.Model() as model:
        pm.Bernoulli("reward", pm.math.sigmoid(pm.Logistic("log_odds", 0, 1)))
    return model


@pytest.mark.parametrize("replicates", [3000, pytest.param(100_000, marks=pytest.mark.validation)])
def test_error_and_power_equal_the_exact_sums_of_a_conjugate_twin(design, replicates):
    scenarios = {"null": {"means": [0.3, 0.3]}, "effect": {"means": [0.3, 0.5]}}
    keys = {"looks": {"outcomes": [40, 80, 120]}, "stopping": {"superiority": 0.98}, "scenarios": scenarios}
    exact = bb.trials.summary(design(**keys).exact()).set_index(["scenario", "metric"])["value"]
    figures = bb.trials.summary(design(model=twin_of_uniform(), **keys).simulate(replicates, 1, workers=1))
    for key in (("null", "familywise_error"), ("effect", "power")):
        (row,) = figures.query("scenario == @key[0] and metric == @key[1]").itertuples()
        print(key, row.value, row.mcse, exact.sort_index()[key].item())
        assert row.value == pytest.approx(exact.sort_index()[key].item(), abs=4 * row.mcse)


def test_a_replicate_gets_its_own_posterior_however_unlike_the_others_it_is():
    with pm.Model() as model:
        pm.Normal("reward", pm.StudentT("level", nu=1e6, sigma=100), 1)
    rng, counts = Random(1), np.r_[np.full(200, 30), 1, 3000, 30, 0]
    belief = build_belief(read_arms({"a": model}), len(counts), rng, accuracy=SIMULATED_LOOKS)
    rows = np.arange(len(counts)).repeat(counts)
    rewards = rng.normal(size=len(rows)) + 250 * (rows == 202)
    belief.update(Feedback(rows, 0 * rows, rewards))
    precision, marginals = counts + 1e-4, belief.marginals()
    errors = (marginals.mean()[:, 0] - np.bincount(rows, rewards, len(counts)) / precision) * np.sqrt(
        precision
    )
    assert np.abs(errors).max() < 0.12
    np.testing.assert_allclose(marginals.variance()[:, 0] * precision, 1, rtol=0.2)


@pytest.mark.parametrize(
    "name",
    ["berry_basket", "point_null", "uniform_rewards"]
    + [
        pytest.param(name, marks=pytest.mark.validation)
        for name in CASES
        if name not in ("berry_basket", "point_null", "uniform_rewards")
    ],
)
def test_hard_models_keep_their_modes_in_simulated_trials(name):
    case, replicates = CASES[name](), 12
    arms, data = read_arms(case.arms), case.data
    rows, each = np.arange(replicates).repeat(len(data)), np.tile(np.arange(len(data)), replicates)
    contexts = data[list(case.context)].to_numpy(float)[each] if case.context else None
    censored = data["censored"].to_numpy(bool)[each] if "censored" in data else None
    belief = build_belief(
        arms, replicates, Random(1), censored is not None and "rival" not in arms.names, SIMULATED_LOOKS
    )
    belief.update(
        Feedback(
            rows,
            data["arm"].map(arms.number).to_numpy()[each],
            data["reward"].to_numpy(float)[each],
            contexts,
            censored,
        )
    )
    errors = belief.marginals(arms.contexts(case.context)).prob_best() - case.prob_best
    print(name, np.abs(errors).max().round(3))
    assert np.abs(errors).max() < 0.05


def test_the_result_does_not_depend_on_the_workers_or_on_a_block_of_one():
    design = bb.trials.load(GALLERY / "ordinal.toml")
    trial = Trial(Rules(design), "no_effect")
    assert trial.cohort(split(1, 1, 1)[0]).interim.accuracy == SIMULATED_LOOKS
    one, two = (design.simulate(60, 1, workers=workers)["runs"].to_dataset() for workers in (1, 2))
    assert one.identical(two)


@pytest.mark.parametrize("name", ["ordinal", "adjusted_logistic"])
def test_a_look_frees_its_draws_without_the_garbage_collector(name):
    def held():
        return sum(Sampled in type(x).__mro__ for x in gc.get_objects())

    design = bb.trials.load(GALLERY / f"{name}.toml")
    gc.disable()
    try:
        before = held()
        design.simulate(20, 1, workers=1)
        assert held() == before
    finally:
        gc.enable()
