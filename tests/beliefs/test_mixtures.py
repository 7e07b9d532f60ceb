"""Mixtures of conjugate priors and power priors are exact; a point mass in a reward is a mass."""

import copy
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.arms import read_arms
from bayesbandit.arms.model import read_model
from bayesbandit.arms.recognition import structure_of
from bayesbandit.arms.structures import General
from bayesbandit.beliefs import Feedback, build_belief
from bayesbandit.kernels.random import Random


def written(body, arms=None):
    with pm.Model(coords={"arm": arms} if arms else None) as model, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyMC finds no one transform for some mixtures.
        body()
    return model


def belief_after(arms, data, censored=None):
    belief = build_belief(read_arms(arms), 1, Random(0), censored is not None)
    numbers, rewards = np.repeat(np.arange(len(data)), list(map(len, data))), np.concatenate(data)
    belief.update(Feedback(0 * numbers, numbers, rewards.astype(float), censored=censored))
    assert all(how.exact for how in belief.inference())
    return belief


def on_grid(grid, density, likelihood, points=()):
    """A posterior as places and masses, from a prior density and (place, mass) pairs."""
    places = np.concatenate([grid, [place for place, _ in points]])
    masses = np.concatenate([density * np.gradient(grid), [mass for _, mass in points]]) * likelihood(places)
    order = np.argsort(places)
    return places[order], masses[order] / masses.sum()


def below(posterior, x, tie=0.5):
    places, masses = posterior
    passed = np.concatenate([[0], masses.cumsum()])
    return (1 - tie) * passed[np.searchsorted(places, x)] + tie * passed[np.searchsorted(places, x, "right")]


def robust():
    return pm.Mixture("p", [0.1, 0.9], [pm.Beta.dist(1.05, 1.95), pm.Beta.dist(44, 7.7647)])


def joint():
    pm.Bernoulli("reward", pt.stack([robust(), pm.Beta("q", 1, 1)]), dims="arm")


P = (np.arange(20_000) + 0.5) / 20_000
ROBUST = 0.1 * stats.beta.pdf(P, 1.05, 1.95) + 0.9 * stats.beta.pdf(P, 44, 7.7647)
ARMS = {
    "control": written(lambda: pm.Bernoulli("reward", robust())),
    "treatment": written(lambda: pm.Bernoulli("reward", pm.Beta("q", 1, 1))),
}
JOINT = written(joint, list(ARMS))


@settings(max_examples=5, deadline=None)
@given(st.permutations([1] * 18 + [0] * 12), st.booleans())
def test_a_robust_prior_gives_one_posterior_in_any_order(rewards, together):
    bandit = bb.Bandit(JOINT if together else ARMS, seed=0)
    for reward in rewards:
        bandit.update("control", reward)
    bandit.update("treatment", [1] * 60 + [0] * 40)
    places, masses = on_grid(P, ROBUST, lambda p: p**18 * (1 - p) ** 12)
    best = masses @ stats.beta.cdf(places, 61, 41)
    assert (masses @ places, best) == pytest.approx((0.681, 0.747), abs=5e-4)
    assert bandit.inference()["control"].exact
    assert bandit.summary().loc["control", ["mean", "prob_best"]].tolist() == pytest.approx(
        [masses @ places, best], abs=2e-5
    )


def with_point(name, place, first, second):
    return pm.Mixture(name, [0.3, 0.5, 0.2], [pm.DiracDelta.dist(place), first, second])


RATE, MEAN = np.geomspace(1e-4, 40, 100_000), np.linspace(-12, 12, 100_000)
GAMMAS = 0.5 * stats.gamma.pdf(RATE, 20, scale=0.1) + 0.2 * stats.expon.pdf(RATE)
DATA = [[1, 2, 3, 1], [2, 3], [1, 3, 3]]
# A model, the grid and density of its prior's continuous part, its point, a likelihood, and the mean reward.
FAMILIES = {
    "binomial": (
        lambda: pm.Binomial(
            "reward", 5, 1 - with_point("x", 0.6, pm.Beta.dist(12, 8), pm.Uniform.dist(0, 1))
        ),
        (P, 0.5 * stats.beta.pdf(P, 12, 8) + 0.2, 0.6),
        lambda y, x: stats.binom.pmf(y, 5, 1 - x),
        lambda x: 5 * (1 - x),
    ),
    "poisson": (
        lambda: pm.Poisson("reward", with_point("x", 2.0, pm.Gamma.dist(20, 10), pm.Exponential.dist(1))),
        (RATE, GAMMAS, 2.0),
        stats.poisson.pmf,
        lambda x: x,
    ),
    "exponential": (
        lambda: pm.Exponential("reward", with_point("x", 0.5, pm.Gamma.dist(20, 10), pm.Exponential.dist(1))),
        (RATE, GAMMAS, 0.5),
        lambda y, x: x ** (y < 3) * np.exp(-x * y),  # Censored at 3.
        lambda x: 1 / x,
    ),
    "normal": (
        lambda: pm.Normal("reward", with_point("x", 0.0, pm.Normal.dist(2, 0.3), pm.Normal.dist(0, 2)), 3),
        (MEAN, 0.5 * stats.norm.pdf(MEAN, 2, 0.3) + 0.2 * stats.norm.pdf(MEAN, 0, 2), 0.0),
        lambda y, x: stats.norm.pdf(y, x, 3),
        lambda x: x,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_mixtures_with_a_point_mass_agree_with_quadrature(family):
    body, (grid, density, point), likelihood, mean = FAMILIES[family]
    censored = np.concatenate(DATA) == 3 if family == "exponential" else None
    belief = belief_after(dict.fromkeys("abc", written(body)), DATA, censored)
    marginals, exact = belief.marginals(), []
    for y in DATA:
        x, masses = on_grid(
            grid, density, lambda x, y=y: likelihood(np.c_[y], x).prod(axis=0), [(point, 0.3)]
        )
        order = np.argsort(mean(x))
        exact.append((mean(x)[order], masses[order]))
    (x, masses), second, third = exact
    assert marginals.mean()[0, 0] == pytest.approx(masses @ x, rel=1e-4)
    assert marginals.variance()[0, 0] == pytest.approx(masses @ (x - masses @ x) ** 2, rel=1e-3)
    for level in (0.025, 0.3, 0.5, 0.9):
        wanted = x[np.searchsorted(masses.cumsum(), level)]
        assert marginals.quantile(level)[0, 0] == pytest.approx(wanted, rel=1e-3, abs=1e-3)
    for sign in (1.0, -1.0):
        # Two-point Gauss quadrature over the share of a tie is exact for three arms.
        sides = [[below(other, x, t) for other in (second, third)] for t in 0.5 + np.array([-1, 1]) / 12**0.5]
        best = masses @ np.prod(sides if sign > 0 else 1 - np.array(sides), axis=1).mean(axis=0)
        assert marginals.prob_best(sign)[0, 0] == pytest.approx(best, abs=2e-4)
        for margin in (0.0, 0.3):
            beaten = below(second, x - margin, 0) if sign > 0 else 1 - below(second, x + margin, 1)
            found = marginals.prob_exceeds(np.array([1]), sign, margin)[0, 0]
            assert found == pytest.approx(masses @ beaten, abs=2e-4)
    close = masses @ (below(second, x + 0.4) - below(second, x - 0.4))
    assert marginals.prob_within(0.4, np.array([[True, True, False]]))[0] == pytest.approx(close, abs=2e-4)
    drawn = mean(belief.draws(Random(0), 10_000)[0].values["x"][0, 0])
    for at in (mean(point) - 1e-6, mean(point) + 1e-6, mean(point) + 0.5):
        assert (drawn < at).mean() == pytest.approx(below(exact[0], at), abs=4 * 0.5 / 100)


def test_too_many_combinations_are_compared_by_their_distribution_functions():
    marginals = belief_after(
        dict.fromkeys(range(11), ARMS["control"]), [[1, 0, 0]] + [[1, 0]] * 10
    ).marginals()
    x, masses = on_grid(P, ROBUST, lambda p: p * (1 - p) ** 2)
    best = masses @ below(on_grid(P, ROBUST, lambda p: p * (1 - p)), x) ** 10
    assert marginals.prob_best()[0, 0] == pytest.approx(best, abs=1e-4)


def test_a_mixture_forgets_and_is_copied_through_its_tally():
    belief = belief_after(JOINT, [[1, 0, 0, 0] * 4, [1]])
    kept = copy.deepcopy(belief)
    belief.fade(0.5, np.array([0]))
    belief.remove(Feedback(np.array([0]), np.array([0]), np.array([0.0])))
    for own, (good, bad) in ((belief, (2, 5)), (kept.take(np.array([0, 0])), (4, 12))):
        x, masses = on_grid(P, ROBUST, lambda p, good=good, bad=bad: p**good * (1 - p) ** bad)
        assert own.marginals().mean()[-1, 0] == pytest.approx(masses @ x, rel=1e-5)


def borrowing_rate():
    rate = with_point("x", 2.0, pm.Gamma.dist(20, 10), pm.Exponential.dist(1))
    pm.Poisson("earlier", 2 * rate, observed=[3, 1, 4])
    pm.Poisson("reward", rate)


def borrowing_mean():
    mean = pm.NormalMixture("x", [0.4, 0.6], [2, 0], [0.3, 2])
    pm.Potential("earlier", 0.3 * pm.logp(pm.Normal.dist(mean, 0.4), 1.2))
    pm.Normal("reward", mean, 3)


def borrowing_share():
    share = pm.Beta("x", 2, 1)
    pm.Potential("earlier", 0.5 * pm.logp(pm.Binomial.dist(120, share), 36))
    pm.Binomial("reward", 5, share)


@pytest.mark.parametrize(
    ("body", "grid", "density", "points", "likelihood"),
    [
        (borrowing_rate, RATE, GAMMAS, [(2.0, 0.3)], lambda x: x**15 * np.exp(-10 * x)),
        (
            borrowing_mean,
            MEAN,
            0.4 * stats.norm.pdf(MEAN, 2, 0.3) + 0.6 * stats.norm.pdf(MEAN, 0, 2),
            [],
            lambda x: stats.norm.pdf(1.2, x, 0.4) ** 0.3 * stats.norm.pdf(7 / 4, x, 3 / 2),
        ),
        (borrowing_share, P, 2 * P, [], lambda x: x**25 * (1 - x) ** 55),
    ],
)
def test_earlier_data_of_a_conjugate_form_are_exact(body, grid, density, points, likelihood):
    marginals = belief_after({"a": written(body)}, DATA[:1]).marginals()
    x, masses = on_grid(grid, density, likelihood, points)
    x = 5 * x if body is borrowing_share else x
    assert marginals.mean()[0, 0] == pytest.approx(masses @ x, rel=1e-5)
    assert marginals.variance()[0, 0] == pytest.approx(masses @ (x - masses @ x) ** 2, rel=1e-4)


def with_potential(term):
    p = pm.Beta("p", 1, 1, dims="arm")
    pm.Potential("extra", term(p))
    pm.Bernoulli("reward", p, dims="arm")


def learnt_weights():
    w = pm.Beta("w", 1, 1)
    pm.Bernoulli("reward", pm.Mixture("p", [w, 1 - w], pm.Beta.dist([1, 9], 1), dims="arm"), dims="arm")


@pytest.mark.parametrize(
    "body",
    [
        lambda: with_potential(lambda p: pt.switch(p[0] < p[1], 0, -np.inf)),
        lambda: with_potential(lambda p: pt.switch((p[0] > 0.3) & (p[0] < 0.3001), 20.0, 0.0)),
        lambda: with_potential(lambda p: -1e-3 * (p[0] - p[1]) ** 2),
        lambda: with_potential(lambda p: -3 * pt.log(p[0])),
        lambda: pm.Bernoulli("reward", pt.stack([p := robust(), p]), dims="arm"),
        lambda: pm.Bernoulli("reward", pt.stack([robust() ** 2, pm.Beta("q", 1, 1)]), dims="arm"),
        learnt_weights,
    ],
)
def test_near_misses_have_no_closed_form(body):
    assert isinstance(structure_of(read_model(written(body, ["a", "b"]))), General)


@pytest.mark.parametrize("unit", [1e-10, 1.0, 1e6])
def test_a_point_mass_in_a_reward_is_a_mass_in_any_unit(unit):
    def body():
        share, floored = pm.Beta("share", 1, 1), pm.Censored.dist(pm.Normal.dist(0, unit), -unit, None)
        inner = pm.Mixture.dist([0.5, 0.5], [floored, pm.Normal.dist(unit, unit)])
        pm.Mixture("reward", [1 - share, share], [pm.DiracDelta.dist(0.0), inner])
        pm.Deterministic("mean_reward", share)

    model, share, y = read_model(written(body)), np.array([0.2, 0.7]), np.array([0, -1, 0.5, -2])
    found = model.log_likelihood({"share": share[None]}, unit * y[:, None], None)
    normal = stats.norm.pdf
    inner = np.array([stats.norm.cdf(-1), (normal(0.5) + normal(0.5, 1)) / unit, normal(-2, 1) / unit]) / 2
    assert found == pytest.approx(np.log([1 - share, *np.outer(inner, share)]))


@pytest.mark.parametrize("arms", [ARMS, JOINT], ids=["apart", "joint"])
def test_a_trials_power_under_a_robust_prior_equals_an_exact_sum(arms):
    design = bb.trials.Design(
        arms=list(ARMS),
        control="control",
        better="higher",
        model=arms,
        looks={"outcomes": [30]},
        allocation={"rule": "equal"},
        stopping={"superiority": 0.9},
        scenarios={"conflict": {"means": [0.5, 0.8]}},
    )
    grid, power = P[25::50], 0.0
    for n in range(31):
        good, other = np.arange(n + 1)[:, None], np.arange(31 - n)[:, None]
        control = ROBUST[25::50] * grid**good * (1 - grid) ** (n - good)
        better = control @ stats.beta.sf(grid, 1 + other, 31 - n - other).T / control.sum(axis=1)[:, None]
        chances = stats.binom.pmf(good, n, 0.5) * stats.binom.pmf(other, 30 - n, 0.8).T
        power += stats.binom.pmf(n, 30, 0.5) * chances[better > 0.9].sum()
    found = bb.trials.summary(design.simulate(20_000, seed=1, workers=1)).query("metric == 'power'").iloc[0]
    assert found["value"] == pytest.approx(power, abs=4 * found["mcse"])


def test_policies_for_one_beta_do_not_take_a_mixture_for_one():
    bandit = bb.Bandit(ARMS, bb.policies.Gittins(), seed=0, horizon=20)
    bandit.update("treatment", [0] * 10)
    assert bandit.choose().arm == "control"
    with pytest.raises(ValueError, match="Beta"):
        bb.Bandit(ARMS, bb.policies.Optimal(), horizon=20)
