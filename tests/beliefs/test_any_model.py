"""Hard models against their exact answers, whatever the order and batching of their data."""

import numpy as np
import pymc as pm
import pytest

import bayesbandit as bb
from bayesbandit.beliefs import FitError
from bayesbandit.beliefs.sampled import SampledBelief
from bayesbandit.kernels.random import Random
from tests.beliefs.hard_models import CASES

pytestmark = pytest.mark.filterwarnings("error:The posterior may be inaccurate")
QUICK = (
    "robust_logit_normal",
    "spike_and_slab_four_wide",
    "hurdle_prior",
    "berry_basket",
    "sign_ambiguity",
    "uniform_rewards",
)
WAYS = ("streamed", "batched", "reordered")


def taught(case, way, seed):
    bandit, data = bb.Bandit(case.arms, seed=seed), case.data
    order = np.random.default_rng(seed).permutation(len(data)) if way == "reordered" else np.arange(len(data))
    arms, rewards = data["arm"].to_numpy(object), data["reward"].to_numpy(float)
    contexts = data[list(case.context)].to_numpy(float) if case.context else None
    for part in np.array_split(order, {"streamed": len(data), "batched": 1, "reordered": 3}[way]):
        flags = {"censored": data["censored"].to_numpy(bool)[part]} if "censored" in data else {}
        if len(part):
            bandit.update(
                list(arms[part]), rewards[part], None if contexts is None else contexts[part], **flags
            )
    return bandit


def worst_error(case, bandit):
    arms = bandit._agent.arms
    means = bandit._agent.belief.refined().marginals(arms.contexts(case.context)).sample(Random(0), 2**16)[0]
    tails = [(means[:, arms.number(arm)] > level).mean() - exact for arm, level, exact in case.tails]
    return np.abs([*(bandit.prob_best(case.context).values - case.prob_best), *tails]).max()


@pytest.mark.parametrize("name", QUICK)
def test_a_hard_model_is_right_after_data_in_a_misleading_order(name):
    case = CASES[name]()
    bandit = taught(case, "streamed", 1)
    assert worst_error(case, bandit) < 0.02
    # Decisions rest on fewer particles: 1,600 effective ones at the least.
    assert bandit.probabilities(case.context).values == pytest.approx(case.prob_best, abs=4 * 0.5 / 40)


@pytest.mark.validation
@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_is_right_on_every_seed(name):
    """The ways take turns, since the next test shows that they make no difference."""
    case = CASES[name]()
    errors = [worst_error(case, taught(case, WAYS[seed % 3], seed)) for seed in range(20)]
    print(f"{name}: worst {max(errors):.4f}")
    assert max(errors) < 0.02


@pytest.mark.parametrize("name", ["berry_basket", "censored_weibull"])
def test_order_and_batching_change_nothing_that_is_read(name):
    case = CASES[name]()
    first, *others = (taught(case, way, 1).prob_best().values for way in WAYS)
    assert all((first == other).all() for other in others)


def test_the_stated_error_covers_the_truth():
    case, scores = CASES["product_ridge"](), []
    for seed in range(4):
        arms = taught(case, "batched", seed).diagnose(case.context, audit=False)["arms"]
        scores.append((arms["prob_best"].values[0] - case.prob_best[0]) / arms["prob_best_error"].values[0])
    assert np.abs(scores).max() < 4


def test_a_reward_is_kept_when_its_fit_fails_and_is_fitted_later(monkeypatch):
    with pm.Model() as model:
        pm.Normal("reward", pm.StudentT("level", nu=1e6, sigma=10), 1)
    bandit = bb.Bandit({"a": model, "b": model}, seed=1)
    with monkeypatch.context() as patched:
        patched.setattr(SampledBelief, "samples", lambda *_: iter(()))
        bandit.update("a", np.full(100, 25.0))
    assert "tried again" in bandit.inference()["a"].health["warning"]
    assert bandit.summary().loc["a", "mean"] == pytest.approx(25, abs=0.01)
    bandit.update("a", 25.0)
    assert "warning" not in bandit.inference()["a"].health
    assert bandit._agent.marginals().variance()[0, 0] == pytest.approx(1 / 101, rel=0.1)


def test_rewards_that_are_possible_only_apart_are_kept_and_named_as_the_cause():
    with pm.Model() as model:
        level = pm.Normal("level", 0, 5)
        pm.Uniform("reward", level - 1, level + 1)
    bandit = bb.Bandit({"a": model, "b": model}, seed=1)
    bandit.update("a", 0.0)
    bandit.update("a", 3.0)
    with pytest.raises(FitError, match="All rewards are kept"):
        bandit.prob_best()
    bandit.retract(2)
    assert bandit.summary().loc["a", "mean"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("pulls", [300, pytest.param(1000, marks=pytest.mark.validation)])
def test_fifty_pooled_arms_keep_every_reward(pulls):
    with pm.Model(coords={"arm": range(50)}) as model:
        typical, weight = pm.Uniform("typical"), pm.math.exp(pm.Exponential("log_weight", 1.5))
        pm.Bernoulli(
            "reward", pm.Beta("rate", typical * weight, (1 - typical) * weight, dims="arm"), dims="arm"
        )
    bandit, rng = bb.Bandit(model, seed=1), np.random.default_rng(1)
    rates = rng.beta(2, 6, 50)
    for _ in range(pulls):
        decision = bandit.choose()
        bandit.observe(decision.id, int(rng.random() < rates[decision.arm]))
    history = bandit.history()
    assert history["reward"].notna().all() and "warning" not in bandit.inference()[0].health
    assert rates[history["arm"][-100:].to_numpy(int)].mean() > rates.mean() + 0.5 * rates.std()
