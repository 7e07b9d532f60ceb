import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.arms import read_arms
from bayesbandit.beliefs import Feedback, build_belief
from bayesbandit.kernels import sites
from bayesbandit.kernels.random import Random
from bayesbandit.marginals import LINKS

LOG_LIKELIHOOD = {
    "logit": lambda y, x: special.log_expit((2 * y - 1) * x),
    "probit": lambda y, x: special.log_ndtr((2 * y - 1) * x),
    "log": lambda y, x: y * x - np.exp(np.minimum(x, 500)),
}
MODELS = {"logit": bb.arms.logistic, "probit": bb.arms.probit, "log": bb.arms.poisson_regression}


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def assert_close(mean, sd, exact):
    assert np.all(np.abs(mean - exact[0]) < 0.1 * exact[1])
    assert sd == pytest.approx(exact[1], rel=0.1)


@given(
    st.sampled_from(list(MODELS)), st.integers(0, 1), st.floats(-8, 8), st.floats(-2, 3), st.integers(1, 300)
)
def test_a_site_gives_the_exact_moments(link, y, mean, log_sd, count):
    y, sd = y * count if link == "log" else y, 10**log_sd
    grid = np.linspace(mean - 10 * sd - 10, mean + 10 * sd + 10, 20_001)
    for _ in range(2):  # The second pass spans only where the mass is.
        log_weights = LOG_LIKELIHOOD[link](y, grid) - ((grid - mean) / sd) ** 2 / 2
        exact, inside = moments(grid, log_weights), np.flatnonzero(log_weights > log_weights.max() - 25)
        grid = np.linspace(grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, 20_000)], 20_001)
    precision, shift = sites.site(sites.LINK_CODES[link], float(y), mean, sd**2)
    total = precision + sd**-2
    assert (shift + mean / sd**2) / total == pytest.approx(exact[0], abs=1e-3 * exact[1])
    assert total**-0.5 == pytest.approx(exact[1], rel=1e-3)


def one_by_one(model, x, y):
    belief, zeros = build_belief(read_arms({"a": model}), 1, Random(1)), np.zeros(len(y), dtype=int)
    data = Feedback(zeros, zeros, y.astype(float), x)
    for row in range(len(y)):
        belief.update(data.take([row]))
    return belief


@pytest.mark.parametrize("link", MODELS)
def test_single_updates_agree_with_quadrature(link):
    rng = Random(2)
    x = rng.normal(size=(150, 2))
    predictor = x @ [1.0, -0.5]
    y = rng.poisson(np.exp(predictor)) if link == "log" else rng.random(150) < special.expit(predictor)
    belief = one_by_one(MODELS[link](2, prior_sd=1), x, y)
    w = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 201)] * 2), axis=-1).reshape(-1, 2)
    log_weights = LOG_LIKELIHOOD[link](y[:, None], x @ w.T).sum(axis=0) - (w**2).sum(axis=1) / 2
    mean = LINKS[link].mean
    assert belief.inference()[0].method == "GLM"
    ours = belief.marginals(np.array([[0.5, 1.0]]))
    assert_close(
        ours.mean().item(), np.sqrt(ours.variance().item()), moments(mean(w @ [0.5, 1.0]), log_weights)
    )
    ours = belief.averaged(x[None, :20] + 1)
    exact = moments(mean(w @ (x[:20] + 1).T).mean(axis=1), log_weights)
    assert_close(ours.mean().item(), np.sqrt(ours.variance().item()), exact)


@pytest.mark.parametrize(
    ("prior_sd", "scale", "method"), [(1, 1, "GLM"), (20, 1, "particles"), (1, 1e8, "particles")]
)
def test_separable_data(prior_sd, scale, method):
    x = Random(3).normal(size=(300, 1)) * scale
    belief = one_by_one(bb.arms.logistic(1, prior_sd), x, x[:, 0] > 0)
    w = np.linspace(-1, 12, 20_001) * prior_sd
    exact = moments(w, special.log_expit(np.abs(x) * w).sum(axis=0) - (w / prior_sd) ** 2 / 2)
    draws = belief.draws(Random(4), 20_000)[0].values["w"]
    assert belief.inference()[0].method == method
    assert_close(draws.mean(), draws.std(), exact)


def test_particles_hand_back_once_the_posterior_is_round():
    bandit = bb.Bandit({"a": bb.arms.logistic(1, 10), "b": bb.arms.logistic(1, 10)}, seed=1)
    bandit.update("a", [1] * 5, context=[1])
    assert [how.method for how in bandit.inference().values()] == ["particles", "GLM"]
    w = np.linspace(-60, 60, 20_001)
    exact = special.softmax(5 * special.log_expit(w) - w**2 / 200) @ stats.norm(0, 10).cdf(w)
    assert bandit.probabilities([1])[0] == pytest.approx(exact, abs=4 * 0.008)
    bandit.update("a", [0, 1] * 100, context=[1])
    assert bandit.inference()["a"].method == "GLM"


def test_an_outlying_count():
    x, y = np.ones((41, 1)), np.array([1] * 40 + [100_000])
    w = np.linspace(7, 9, 20_001)
    draws = (
        one_by_one(bb.arms.poisson_regression(1, prior_sd=1), x, y).draws(Random(4), 20_000)[0].values["w"]
    )
    assert_close(draws.mean(), draws.std(), moments(w, y.sum() * w - 41 * np.exp(w) - w**2 / 2))


def test_reported_draws_have_the_skew_that_a_gaussian_lacks():
    with pm.Model() as model:
        pm.Bernoulli("reward", logit_p=pm.Normal("w", 0, 1.5))
    bandit = bb.Bandit({"a": model}, seed=1)
    bandit.update("a", [0] * 30)
    w = np.linspace(-12, 3, 20_001)
    below = np.cumsum(special.softmax(30 * special.log_expit(-w) - w**2 / 4.5))
    draws = bandit.posterior(draws=4000)["posterior"]["w"].values.ravel()
    assert stats.kstest(draws, lambda v: np.interp(v, w, below)).pvalue > 1e-4
