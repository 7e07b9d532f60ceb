"""Draws from Gaussians on a grid, for models with too many parameters for one shared sample."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesbandit.arms import read_arms
from bayesbandit.beliefs import SIMULATED_LOOKS, Feedback, averaging, build_belief
from bayesbandit.beliefs.sampling import importance
from bayesbandit.beliefs.sampling.grids import grid_for
from bayesbandit.beliefs.sampling.nested import Nested
from bayesbandit.beliefs.sampling.stencils import LOG_WEIGHTS, normal_sample, stencil
from bayesbandit.beliefs.sampling.warps import Warp
from bayesbandit.kernels.random import Random

ARMS, TRIALS = [f"dose {i}" for i in range(6)], 48


@pytest.fixture
def served(monkeypatch):
    """The cells that the grid gave draws for."""
    cells, original = [], Nested._served

    def noted(self, *arguments):
        for sample in original(self, *arguments):
            cells.extend(sample.cells)
            yield sample

    monkeypatch.setattr(Nested, "_served", noted)
    return cells


def learned(model, arms, rewards, contexts=None):
    """`arms` and `rewards` are (trial, patient)."""
    belief = build_belief(read_arms(model), len(arms), Random(1), accuracy=SIMULATED_LOOKS)
    contexts = None if contexts is None else contexts.reshape(arms.size, -1)
    belief.update(
        Feedback(np.arange(len(arms)).repeat(arms.shape[1]), arms.ravel(), rewards.ravel(), contexts)
    )
    return belief


def assert_as_accurate_as_promised(ours, exact):
    errors, tails = ours - exact, np.abs(exact - 0.5) > 0.47
    assert tails.sum() >= 20
    assert np.sqrt(np.mean(errors**2)) < 0.01
    assert np.sqrt(np.mean(errors[tails] ** 2)) < 0.003


def pooled_normal_prob_better(rewards, unit):
    """Given the two sds the means are Gaussian, so a fine grid over those is exact."""
    count, size = rewards.shape
    spread, noise = np.meshgrid(np.linspace(0.002, 4, 400), np.linspace(0.6, 1.7, 80))
    totals, within = rewards.mean(axis=1) / unit, ((rewards.T - rewards.mean(axis=1)) ** 2).sum() / unit**2
    error = noise**2 / size
    each, centre = spread**2 + error, totals.mean()
    log_density = (
        -(spread**2) / 2
        - noise**2 / 8
        - count * (size - 1) * np.log(noise)
        - within / (2 * noise**2)
        - (count - 1) / 2 * np.log(each)
        - ((totals - centre) ** 2).sum() / (2 * each)
        + stats.norm.logpdf(centre, 0, np.sqrt(9 + each / count))
    )
    kept = spread**2 / each
    chances = special.ndtr((totals[1:, None, None] - totals[0]) * np.sqrt(kept / (2 * error)))
    return (chances * special.softmax(log_density)).sum(axis=(1, 2))


@pytest.mark.parametrize("centred, unit", [(True, 1.0), (False, 1e-4)])
def test_a_funnel_is_integrated_over_in_either_form_and_any_unit(served, centred, unit):
    with pm.Model(coords={"arm": ARMS}) as model:
        level, spread = pm.Normal("level", 0, 3 * unit), pm.HalfNormal("spread", unit)
        means = (
            pm.Normal("means", level, spread, dims="arm")
            if centred
            else level + spread * pm.Normal("gaps", dims="arm")
        )
        pm.Normal("reward", means, pm.HalfNormal("noise", 2 * unit), dims="arm")
    rewards = unit * np.random.default_rng(0).normal(np.linspace(0, 0.8, 6)[:, None], 1, (TRIALS, 6, 25))
    belief = learned(model, np.tile(np.arange(6).repeat(25), (TRIALS, 1)), rewards)
    ours = belief.marginals().prob_exceeds(np.zeros(TRIALS, dtype=int))[:, 1:]
    assert len(served) > 0.8 * TRIALS
    assert_as_accurate_as_promised(ours, np.array([pooled_normal_prob_better(x, unit) for x in rewards]))


def test_means_are_averaged_over_each_trial_s_own_patients(served):
    """A log-normal regression, whose posterior under these flat priors can be drawn exactly."""
    with pm.Model(coords={"arm": ARMS[:3]}) as model:
        slopes = pm.Data("context", np.zeros(3)) @ pm.Normal("slopes", 0, 100, shape=3)
        scale = pm.math.exp(pm.Normal("log_scale", 0, 50))
        pm.LogNormal("reward", pm.Normal("level", 0, 100, dims="arm") + slopes, scale, dims="arm")
    rng, arms = np.random.default_rng(2), np.tile(np.arange(120) % 3, (TRIALS, 1))
    contexts = rng.normal([50, 0, 0], [10, 1, 1], (TRIALS, 120, 3))
    logs = rng.normal(0.15 * arms + contexts @ [0.02, 0.4, 0], 0.6)
    ours = learned(model, arms, np.exp(logs), contexts).averaged(contexts)
    assert len(served) > 0.8 * TRIALS
    bounds = ours.quantile(0.025), ours.quantile(0.5), ours.quantile(0.975)
    for trial in range(6):
        x = np.column_stack([np.eye(3)[arms[trial]], contexts[trial]])
        fit, (squares,), *_ = np.linalg.lstsq(x, logs[trial])
        variances = squares / rng.chisquare(114, (20_000, 1))
        draws = fit + np.sqrt(variances) * rng.multivariate_normal(
            np.zeros(6), np.linalg.inv(x.T @ x), 20_000
        )
        means = np.exp(draws[:, :3] + variances / 2) * np.exp(draws[:, 3:] @ x[:, 3:].T).mean(axis=1)[:, None]
        for bound, level in zip(bounds, (0.025, 0.5, 0.975), strict=True):
            error = np.sqrt(level * (1 - level) / SIMULATED_LOOKS.particles)
            np.testing.assert_allclose((means < bound[trial]).mean(axis=0), level, atol=3 * error)


def test_a_second_mode_is_not_lost():
    """The rewards know the square of one parameter, and the prior favours its positive root three to one."""
    with pm.Model(coords={"arm": ARMS}) as model:
        root = pm.Normal("root", np.log(3) / 2, 1)
        pm.Normal("reward", pm.math.concatenate([[root**2], pm.Normal("others", shape=5)]), 0.5, dims="arm")
        pm.Deterministic("mean_reward", root * np.eye(6)[0], dims="arm")
    arms = np.tile(np.arange(6).repeat(30), (TRIALS, 1))
    rewards = np.random.default_rng(3).normal(arms == 0, 0.5)
    roots = np.linspace(-2, 2, 4000)
    own = stats.norm.logpdf(rewards[:, :30].mean(axis=1)[:, None], roots**2, 0.5 / np.sqrt(30))
    exact = special.softmax(own + stats.norm.logpdf(roots, np.log(3) / 2), axis=1) @ (roots > 0)
    ours = learned(model, arms, rewards).marginals().prob_exceeds(np.ones(TRIALS, dtype=int))[:, 0]
    np.testing.assert_allclose(ours, exact, atol=4 * np.sqrt(0.25 / SIMULATED_LOOKS.particles))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 2**16))
def test_a_gaussian_is_recovered_exactly(size, seed):
    rng = np.random.default_rng(seed)
    root, centre = np.tril(rng.normal(size=(size, size))) + 3 * np.eye(size), 100 * rng.normal(size=size)
    normal = stats.multivariate_normal(centre, root @ root.T)
    pooled = centre + 1.4 * rng.normal(size=(500, size)) @ root.T
    _, grid = grid_for(lambda x: normal.logpdf(x)[None], np.ones((1, 1)), pooled, pooled)
    gaussians, noise = grid.gaussians(np.ones((1, 1))), normal_sample(size, 256)[0][1:]
    (points,), _ = gaussians.placed(np.zeros(1, dtype=int), np.linspace(0, 0.99, 256), noise)
    np.testing.assert_allclose(points.mean(axis=0), centre, atol=1e-6)
    np.testing.assert_allclose(np.cov(points.T, bias=True), root @ root.T, atol=1e-6)
    assert gaussians.log_evidence(np.zeros(1, dtype=int)) == pytest.approx(0, abs=1e-6)


def test_a_stencil_foretells_a_cubic_and_sees_that_it_cannot_foretell_a_step():
    (_, x, y, z), few = normal_sample(3, 2048)[0], stencil(3, 2048, False, 64, LOG_WEIGHTS)
    cubic, step = 0.2 * x + 0.1 * y * z + 0.03 * z**3, 1.0 * (x > 0.5)
    foretold = few.extended(cubic[few.places]) + cubic[few.places].mean()
    assert (foretold - cubic).std() < 0.01
    assert few.misses(cubic[few.places]).std() < 0.02
    assert few.misses(step[few.places]).std() > 0.15


def test_a_logistic_model_s_own_mean_reward_is_what_trials_compare():
    with pm.Model(coords={"arm": ARMS[:2]}) as model:
        chance = pm.math.sigmoid(pm.Normal("level", dims="arm") + pm.Data("context", np.zeros(1))[0])
        pm.Bernoulli("reward", chance, dims="arm")
        pm.Deterministic("mean_reward", chance - np.array([0, 2]), dims="arm")
    arms = np.tile(np.arange(400) % 2, (3, 1))
    belief = learned(model, arms, np.random.default_rng(4).binomial(1, 0.4 + 0.2 * arms) * 1.0, 0.0 * arms)
    assert (belief.marginals(np.zeros((3, 1))).prob_best()[:, 0] == 1).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(-0.75, 0.75), min_size=2, max_size=2), st.floats(1e-3, 1e3))
def test_a_warp_is_undone_and_keeps_all_mass(bends, unit):
    warp = Warp(np.array([1.0, -2.0]) * unit, np.array([2.5, 1.0]) * unit, np.array(bends))
    steps = np.linspace(-30, 30, 301) * unit
    points = np.stack(np.meshgrid(steps, steps), axis=2)
    moved, volumes = warp.applied(points)
    np.testing.assert_allclose(warp.undone(moved), points, atol=1e-9 * unit)
    masses = stats.norm.pdf(moved, scale=unit).prod(axis=2) * np.exp(volumes) * (0.2 * unit) ** 2
    assert masses.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("plateau", [False, True])
def test_foretold_means_give_what_every_point_s_own_would(monkeypatch, served, plateau):
    """Arms that are tied must stay so, which no foretelling could keep."""
    with pm.Model(coords={"arm": ARMS[:4]}) as model:
        gains = pm.Normal("gains", 0, 0.5, shape=3)[[0, 1, 2, 2] if plateau else [0, 1, 2, 0]]
        shapes = pm.Gamma("shapes", 2, 0.5, shape=2)[[0, 1, 0, 1]]
        logs = pm.Normal("level", 2, 1) + gains + pm.Normal("both", 0, 0.2) * np.array([0, 0, plateau, 1])
        pm.Gamma("reward", shapes, shapes / pm.math.exp(logs), dims="arm")
    arms = np.tile(np.arange(4).repeat(60), (TRIALS, 1))
    rewards, placed = np.random.default_rng(6).gamma(3, 2.5 + 0.3 * arms), []
    monkeypatch.setattr(importance, "_SHARING_HELPS", 1.0)
    original = averaging.SampleMeans._placed
    monkeypatch.setattr(
        averaging.SampleMeans, "_placed", lambda *given: placed.extend(given[2]) or original(*given)
    )
    ours = learned(model, arms, rewards).marginals()
    assert len(served) == TRIALS
    if plateau:
        assert placed and not ours.prob_exceeds(np.full(TRIALS, 2))[:, 3].any()
    else:
        assert len(placed) < TRIALS / 4
    monkeypatch.setattr(averaging, "_MOST_MISS", 0.0)
    plain = learned(model, arms, rewards).marginals()
    assert np.sqrt(np.mean((ours.prob_best() - plain.prob_best()) ** 2)) < 0.003
    for level in (0.025, 0.5, 0.975):
        gaps = (ours.quantile(level) - plain.quantile(level)) / np.sqrt(plain.variance())
        assert np.sqrt(np.mean(gaps**2)) < 0.04
