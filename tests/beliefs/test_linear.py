from fractions import Fraction

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.arms import read_arms
from bayesbandit.beliefs import Feedback, build_belief
from bayesbandit.kernels.random import Random


def fitted(arms, x, y, pulled=None, one_by_one=False):
    belief, zeros = build_belief(read_arms(arms), 1, Random(0)), np.zeros(len(y), dtype=int)
    data = Feedback(zeros, zeros if pulled is None else pulled, y, x)
    for part in np.array_split(np.arange(len(y)), len(y) if one_by_one else 1):
        belief.update(data.take(part))
    return belief


def test_the_same_row_twice():
    bandit = bb.Bandit({"a": bb.arms.linear(2, prior_sd=1, noise_sd=1)}, seed=1)
    for _ in range(2):
        bandit.update("a", 2, context=[1, 1])
    w = bandit.posterior(draws=40_000)["posterior"]["w"].values.reshape(-1, 2)
    assert w.mean(axis=0) == pytest.approx([0.8, 0.8], abs=4 * 0.004)
    assert np.corrcoef(w.T)[0, 1] == pytest.approx(-2 / 3, abs=4 * 0.003)


@given(st.integers(0, 1000), st.sampled_from([1, 7, 300]), st.booleans())
def test_normal_gamma_regression_matches_the_normal_equations(seed, rows, one_by_one):
    rng = Random(seed)
    x, y, at = rng.normal(size=(rows, 3)), rng.normal(2, 3, rows), rng.normal(size=(rows, 3))
    model = bb.arms.linear(3, prior_sd=2, noise_sd=None, intercept=True, alpha=3, beta=5)
    ours = fitted({"a": model}, x, y, one_by_one=one_by_one).marginals(at)
    design, at = (np.column_stack([m, np.ones(rows)]) for m in (x, at))
    covariance = np.linalg.inv(design.T @ design + np.eye(4) / 4)
    mean = covariance @ design.T @ y
    shape, rate = 3 + rows / 2, 5 + (y @ y - y @ design @ mean) / 2
    exact = stats.t(2 * shape, at @ mean, np.sqrt(rate / shape * ((at @ covariance) * at).sum(axis=1)))
    assert ours.quantile(0.9)[:, 0] == pytest.approx(exact.ppf(0.9))


@pytest.mark.parametrize("one_by_one", [False, True])
def test_collinear_contexts_at_scale(one_by_one):
    """Against exact rational arithmetic, along the data and across it."""
    rng = Random(1)
    t = rng.integers(1, 10, 400) * 1e8
    y = np.rint(3e-8 * t + rng.normal(size=400))
    belief = fitted(
        {"a": bb.arms.linear(2, prior_sd=1, noise_sd=1)},
        np.column_stack([t, 2 * t]),
        y,
        one_by_one=one_by_one,
    )
    precision = 1 + 5 * sum(Fraction(v) ** 2 for v in t)
    slope = sum(Fraction(v) * Fraction(w) for v, w in zip(t, y, strict=True)) / precision
    rounding = (
        np.finfo(float).eps * np.linalg.norm(t) * np.sqrt(5 * 400)
    )  # times the design and the residuals
    ours = belief.marginals(np.array([[1e8, 2e8], [2.0, -1.0]]))
    assert ours.mean()[:, 0] == pytest.approx([float(5 * 10**8 * slope), 0], abs=rounding)
    assert ours.variance()[:, 0] == pytest.approx([float(5 * 10**16 / precision), 5], rel=1e-5)


def test_a_joint_model_shares_its_slope():
    with pm.Model(coords={"arm": list("abc")}) as model:
        pm.Normal(
            "reward",
            pm.Normal("level", 1, 2, dims="arm") + pm.Data("context", 0.0) * pm.Normal("slope"),
            [1, 2, 3],
            dims="arm",
        )
    rng = Random(2)
    x, y, pulled = rng.normal(size=(30, 1)), rng.normal(size=30), rng.integers(3, size=30)
    design = np.column_stack([np.eye(3)[pulled], x]) / (1 + pulled[:, None])
    covariance = np.linalg.inv(design.T @ design + np.diag([0.25, 0.25, 0.25, 1]))
    mean = covariance @ (design.T @ (y / (1 + pulled)) + [0.25, 0.25, 0.25, 0])
    belief, contrast = fitted(model, x, y, pulled), np.array([-1, 0, 1, 0])
    exact = stats.norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast)).sf(0.1)
    assert belief.marginals(np.array([[5.0]])).prob_exceeds(np.array([0]), margin=0.1)[0, 2] == pytest.approx(
        exact
    )
    assert belief.averaged(x[None]).mean()[0] == pytest.approx(mean[:3] + mean[3] * x.mean())


def test_arms_that_share_every_parameter_move_together():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        pm.Normal("reward", pm.Normal("level"), 1, dims="arm")
    bandit = bb.Bandit(model, seed=1)
    bandit.update("a", 1.0)
    means = bandit.posterior()["posterior"]["mean_reward"].values[0]
    assert np.corrcoef(means.T)[0, 1] == pytest.approx(1)
    assert bandit.prob_best().values == pytest.approx([0.5, 0.5])


def test_equal_contexts_get_fresh_draws():
    bandit, rng = (
        bb.Bandit(dict.fromkeys("abc", bb.arms.linear(4, prior_sd=1, noise_sd=1)), seed=1),
        Random(3),
    )
    x, y = rng.normal(size=(500, 4)), rng.normal(size=500)
    for arm in "abc":
        bandit.update(arm, y, context=x)
    assert stats.chisquare(bandit.choose_many(context=np.ones((3000, 4))).arm.value_counts()).pvalue > 1e-4
    assert bandit.history().probability.to_numpy() == pytest.approx(1 / 3, abs=1e-5)


def named_bandit():
    bandit = bb.Bandit(dict.fromkeys("ab", bb.arms.linear(["age", "dose"], prior_sd=1, noise_sd=1)), seed=1)
    bandit.update("a", [3, 1], context=pd.DataFrame({"id": ["x", "y"], "dose": [0, 1], "age": [1, 0]}))
    return bandit


@pytest.mark.parametrize(
    "context",
    [
        [1, 0],
        {"dose": 0, "age": 1},
        pd.Series({"dose": 0, "age": 1}),
        pd.DataFrame({"dose": [False], "age": [1]}),
    ],
)
def test_features_are_matched_by_name(context):
    assert named_bandit().prob_best(context)[0] == pytest.approx(stats.norm.cdf(1.5 / np.sqrt(1.5)), abs=1e-5)


def test_an_unnamed_model_remembers_the_first_labels():
    bandit = bb.Bandit(dict.fromkeys("ab", bb.arms.linear(2, prior_sd=1, noise_sd=1)))
    bandit.update("a", [3, 1], context=pd.DataFrame({"age": [1, 0], "dose": [0, 1]}))
    assert bandit.prob_best(pd.Series({"dose": 0, "age": 1})).values == pytest.approx(
        named_bandit().prob_best([1, 0]).values
    )


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "Pass context="),
        ([1, 2, 3], r"shape \(3,\).*2 features"),
        ([1, np.nan], "finite, not nan"),
        ({"age": 1, "Dose": 2}, r"lacks \['dose'\]"),
        ({"age": "old", "dose": 2}, "age.*numbers only"),
        (np.ones((2, 2)), "2 rows"),
    ],
)
def test_bad_contexts_are_named(context, message):
    with pytest.raises(ValueError, match=message):
        named_bandit().choose(context)
