"""Simulated looks of models whose arms have parameters of their own, and share at most one."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from bayesbandit.beliefs.sampling.separable import Separable
from tests.beliefs.test_nested import ARMS, TRIALS, assert_as_accurate_as_promised, learned

EACH = 25
ASSIGNED = np.tile(np.arange(4).repeat(EACH), (TRIALS, 1))


@pytest.fixture
def served(monkeypatch):
    cells, original = [], Separable._served

    def noted(self, due):
        sample = original(self, due)
        cells.extend(sample.cells if sample else [])
        return sample

    monkeypatch.setattr(Separable, "_served", noted)
    return cells


def test_arms_with_their_own_scales_have_student_t_means(served):
    with pm.Model(coords={"arm": ARMS[:4]}) as model:
        scales = pm.math.exp(pm.Normal("log_scale", 0, 50, dims="arm"))
        pm.Normal("reward", pm.Normal("mean", 0, 100, dims="arm"), scales, dims="arm")
    rewards = np.random.default_rng(1).normal(
        [[0], [0.2], [0.5], [0.9]], [[1], [2], [0.5], [1]], (TRIALS, 4, 30)
    )
    ours = learned(model, np.tile(np.arange(4).repeat(30), (TRIALS, 1)), rewards).marginals()
    centres, errors = rewards.mean(axis=2), rewards.std(axis=2, ddof=1) / np.sqrt(30)
    control = centres[:, :1] + errors[:, :1] * stats.t.ppf((np.arange(2000) + 0.5) / 2000, 29)
    exact = stats.t.sf((control[:, None] - centres[:, 1:, None]) / errors[:, 1:, None], 29).mean(axis=2)
    assert len(served) > 0.9 * TRIALS
    assert_as_accurate_as_promised(ours.prob_exceeds(np.zeros(TRIALS, dtype=int))[:, 1:], exact)


def prob_better_on_a_grid(rewards):
    """Of each arm over the first, where the arms' log scales are normal about a shared level."""
    mean, log_scale, typical = np.linspace(-3, 4, 500), np.linspace(-1.5, 1.8, 70), np.linspace(-2, 2, 40)
    squares = ((rewards[..., None] - mean) ** 2).sum(axis=1)[..., None]
    logs = -EACH * log_scale - squares / 2 * np.exp(-2 * log_scale) - mean[:, None] ** 2 / 2
    masses = special.softmax(logs, axis=(1, 2)) @ stats.norm.pdf(log_scale[:, None], typical, 0.25)
    totals = masses.sum(axis=1)
    weights = stats.norm.pdf(typical) * totals.prod(axis=0)
    better = (masses[1:] * (masses[0].cumsum(axis=0) - masses[0] / 2)).sum(axis=1) / totals[1:] / totals[0]
    return better @ weights / weights.sum()


@pytest.mark.parametrize("unit, origin", [(1.0, 0.0), (1e-3, 50.0)])
def test_a_shared_parameter_is_integrated_over_in_any_unit(served, unit, origin):
    with pm.Model(coords={"arm": ARMS[:4]}) as model:
        scales = pm.LogNormal("scales", pm.Normal("typical", np.log(unit), 1), 0.25, dims="arm")
        pm.Normal("reward", pm.Normal("mean", origin, unit, dims="arm"), scales, dims="arm")
    rng = np.random.default_rng(2)
    rewards = rng.normal([[0], [0.2], [0.5], [0.9]], [[1], [1.6], [0.7], [1]], (TRIALS, 4, EACH))
    ours = learned(model, ASSIGNED, origin + unit * rewards).marginals()
    assert len(served) > 0.8 * TRIALS
    exact = np.array([prob_better_on_a_grid(own) for own in rewards])
    assert_as_accurate_as_promised(ours.prob_exceeds(np.zeros(TRIALS, dtype=int))[:, 1:], exact)


def test_a_block_keeps_both_its_modes(served):
    """Only each root's square shows in the data, so its sign has the odds that the prior gives."""
    with pm.Model(coords={"arm": ARMS[:4]}) as model:
        root = pm.Deterministic("mean_reward", pm.Normal("root", 0.3, 1, dims="arm"), dims="arm")
        pm.Normal("reward", root**2, pm.HalfNormal("scale", 2, dims="arm"), dims="arm")
    rewards = np.random.default_rng(3).normal(1, 1, (TRIALS, 4, EACH))
    roots, scales = np.linspace(-2, 2, 400), np.linspace(0.4, 2.5, 60)
    squares = ((rewards[..., None] - roots**2) ** 2).sum(axis=2)[..., None]
    logs = -EACH * np.log(scales) - squares / 2 / scales**2 - scales**2 / 8 - (roots[:, None] - 0.3) ** 2 / 2
    exact = special.softmax(logs, axis=(2, 3))[:, :, roots > 0].sum(axis=(2, 3))
    errors = learned(model, ASSIGNED, rewards).marginals().prob_beyond(0.0) - exact
    assert len(served) > 0.8 * TRIALS
    assert np.sqrt(np.mean(errors**2)) < 0.01


@pytest.mark.parametrize("tie", ["prior", "mean"])
def test_arms_that_hang_together_are_not_taken_apart(served, tie):
    with pm.Model(coords={"arm": ARMS[:4]}) as model:
        mean = pm.Normal("mean", 0, 1, dims="arm")
        if tie == "prior":
            pm.Potential("smooth", -((mean[1:] - mean[:-1]) ** 2).sum() - (mean[0] - mean[3]) ** 2)
        else:
            pm.Deterministic("mean_reward", mean - mean.mean(), dims="arm")
        pm.Normal("reward", mean, pm.HalfNormal("scale", 2, dims="arm"), dims="arm")
    rewards = np.random.default_rng(4).normal(size=(TRIALS, 4, EACH))
    assert np.isfinite(learned(model, ASSIGNED, rewards).marginals().mean()).all()
    assert not served


def test_an_arm_of_one_patient_keeps_its_funnel_among_trials_with_many(served):
    with pm.Model(coords={"arm": ARMS[:5]}) as model:
        pm.Normal("reward", pm.Normal("mean", dims="arm"), pm.HalfNormal("scale", 2, dims="arm"), dims="arm")
    rng = np.random.default_rng(5)
    arms = np.array([rng.choice(5, 200, p=shares) for shares in rng.dirichlet(np.full(5, 0.5), 200)])
    rewards, given = rng.normal(0.3, 1, arms.shape), arms[..., None] == np.arange(5)
    alone = given.sum(axis=1) == 1
    lone, scales = np.vecmat(rewards, given)[alone], np.linspace(0.001, 10, 5000)[:, None]
    weights = stats.norm.pdf(scales, 0, 2) * stats.norm.pdf(lone, 0, np.hypot(scales, 1))
    above = stats.norm.sf(0.3, lone / (1 + scales**2), scales / np.hypot(scales, 1))
    ours = learned(model, arms, rewards).marginals().prob_beyond(0.3)[alone]
    errors = ours - np.average(above, 0, weights)
    assert len(errors) > 20
    assert np.sqrt(np.mean(errors**2)) < np.sqrt(0.25 / 500) and len(served) > 180
