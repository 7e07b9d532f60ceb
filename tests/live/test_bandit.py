import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb

COIN = bb.arms.beta_bernoulli()


def coins(names="ab", **options):
    return bb.Bandit(dict.fromkeys(names, COIN), seed=1, **options)


def play(bandit, steps, read=False):
    chances = []
    for step in range(steps):
        decision = bandit.choose()
        if read:
            chances.append(float(bandit.probabilities().sel(arm=decision.arm)))
        bandit.observe(decision.id, step % 3 == 0)
    return chances


def test_thompson_probabilities_and_their_mirror():
    arms = {"a": bb.arms.beta_bernoulli(2, 1), "b": COIN}
    assert bb.Bandit(arms).probabilities().values == pytest.approx([2 / 3, 1 / 3], abs=1e-5)
    assert bb.Bandit(arms, better="lower").prob_best().values == pytest.approx([1 / 3, 2 / 3], abs=1e-5)
    share = (bb.Bandit(arms, seed=1, better="lower").choose_many(20_000).arm == "a").mean()
    assert share == pytest.approx(1 / 3, abs=4 * 0.0034)


def test_a_million_pulls_against_none():
    bandit = coins()
    bandit.update("a", np.arange(1_000_000) < 300_000)
    assert bandit.prob_best().values == pytest.approx([0.3, 0.7], abs=1e-5)


@given(st.permutations(range(6)))
def test_the_order_of_rewards_does_not_matter(order):
    bandits = [bb.Bandit(dict.fromkeys("ab", bb.arms.normal_gamma()), seed=3) for _ in range(2)]
    for bandit, ids in zip(bandits, (range(6), order), strict=True):
        bandit.choose_many(6)
        for i in ids:
            bandit.observe(i, 0.7 * i - 1)
    assert bandits[0].prob_best().values == pytest.approx(bandits[1].prob_best().values, abs=1e-9)


def test_history_has_the_probabilities_that_held_at_the_time():
    watched, unwatched = coins("abc"), coins("abc")
    chances = []
    for bandit in (watched, unwatched):
        read = bandit is watched
        chances += play(bandit, 10, read)
        bandit.update("b", [1, 1])
        bandit.drop_arm("c")
        bandit.add_arm("d")
        chances += play(bandit, 10, read)
        bandit.choose(time=5.0)
    history = unwatched.history()
    assert list(history) == ["id", "arm", "probability", "reward", "time"]
    assert history.probability[:20].tolist() == pytest.approx(chances)
    assert history.reward.isna().tolist() == [False] * 20 + [True]
    pd.testing.assert_frame_equal(history, watched.history())


def test_a_decision_keeps_its_probability():
    bandit = coins()
    early, late = bandit.choose(), bandit.choose()
    assert late.probability == pytest.approx(0.5)
    bandit.update("a", [1] * 9)
    assert early.probability == pytest.approx(0.5)


def test_looking_changes_no_decision():
    looked, plain = coins(), coins()
    looked.posterior(draws=10), looked.prob_best(), looked.probabilities()
    assert looked.choose_many(50).equals(plain.choose_many(50))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.observe(1, np.nan), "finite, not nan"),
        (lambda b: b.observe(1, np.inf), "finite, not inf"),
        (lambda b: b.observe(1, 5), "0 or 1, not 5"),
        (lambda b: b.observe(1, 0.01), "0 or 1, not 0.01"),
        (lambda b: b.observe(1, "1"), "numbers only"),
        (lambda b: b.observe(1, None), "reward"),
        (lambda b: b.observe(1, [1, 0]), "one reward"),
        (lambda b: b.observe(1, 1, censored=True), "cannot be censored"),
        (lambda b: b.observe(7, 1), "no decision 7"),
        (lambda b: b.observe(-1, 1), "no decision -1"),
        (lambda b: b.observe(0, 1), "already has the reward 0"),
        (lambda b: b.observe(coins().choose(), 1), "another bandit"),
        (lambda b: b.update("a", [1, 0, 2, 1]), r"not 2 \(at position 2\)"),
        (lambda b: b.update("A", 1), "no arm 'A'. Did you mean 'a'"),
        (lambda b: b.choose(context=[1.0]), "no model reads one"),
        (lambda b: b.choose_many(-1), "count"),
        (lambda b: b.choose_many(10**12), "limit"),
        (lambda b: b.add_arm("a"), "already an arm"),
        (lambda b: b.add_arm("c", "beta"), "must be a pm.Model"),
        (lambda b: b.drop_arm("z"), "no arm 'z'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    bandit = coins()
    bandit.choose_many(2)
    bandit.observe(0, 0)
    twin = copy.deepcopy(bandit)
    with pytest.raises(ValueError, match=message):
        mistake(bandit)
    for each in (bandit, twin):
        each.observe(1, 1)
        play(each, 5)
    pd.testing.assert_frame_equal(bandit.history(), twin.history())


def test_dropping_one_arm_and_adding_another():
    bandit = coins("ABC")
    for arm, rewards in {"A": [1, 1], "B": [1] * 50, "C": [1]}.items():
        bandit.update(arm, rewards)
    pending = bandit.choose()
    bandit.drop_arm("B")
    bandit.add_arm("D", COIN)
    assert pending.arm == "B"
    bandit.observe(pending.id, 1)
    assert bandit.prob_best().to_series().to_dict() == pytest.approx(
        {"A": 3 / 6, "C": 2 / 6, "D": 1 / 6}, abs=1e-5
    )
    assert (
        set(bandit.choose_many(300).arm)
        == set(bandit.posterior(draws=5)["posterior"].arm.values)
        == set("ACD")
    )


def test_arms_with_different_models():
    with pm.Model() as safe:
        pm.Bernoulli("reward", 0.6)
    bandit = bb.Bandit({"safe": safe, "count": bb.arms.gamma_poisson(2, 4)}, seed=1)
    bandit.add_arm("coin", COIN)
    bandit.update("count", [0, 1])
    safe_wins = 0.6 * stats.gamma(3, scale=1 / 6).cdf(0.6)
    assert bandit.prob_best().sel(arm="safe") == pytest.approx(safe_wins, abs=1e-4)
    assert (bandit.choose_many(10_000).arm == "safe").mean() == pytest.approx(safe_wins, abs=4 * 0.005)
    posterior = bandit.posterior(draws=50)["posterior"]
    assert posterior["p"].notnull().all(("chain", "draw")).values.tolist() == [False, False, True]
    assert (posterior["mean_reward"].sel(arm="safe") == 0.6).all()


@pytest.mark.parametrize("policy", [bb.policies.Greedy(), bb.policies.Uniform(), bb.policies.Thompson()])
def test_ties_break_at_random(policy):
    bandit = coins("abc", policy=policy)
    assert bandit.probabilities().values == pytest.approx([1 / 3] * 3)
    assert stats.chisquare(bandit.choose_many(6000).arm.value_counts()).pvalue > 1e-4


def test_threads_lose_nothing():
    bandit = coins()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: play(bandit, 300), range(4)))
    assert bandit.history().reward.sum() == 400


def test_a_conjugate_model_compiles_no_graph():
    script = """
import pytensor.compile.maker as maker
def refuse(*args, **kwargs): raise AssertionError("compiled")
maker.FunctionMaker.__init__ = refuse
import bayesbandit as bb
from bayesbandit.arms import *
for model in beta_bernoulli(), normal_gamma(), dirichlet_categorical([1, 1]), linear(1):
    bandit = bb.Bandit({"a": model, "b": model})
    context = [1.0] if "context" in model.named_vars else None
    bandit.observe(bandit.choose(context).id, 1)
    print(bandit.posterior(draws=7)["posterior"].sizes["draw"], end="")
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "7777"
    )


def test_a_correction_must_say_whether_a_censored_time_still_is():
    bandit = bb.Bandit(dict.fromkeys("ab", bb.arms.gamma_exponential()), seed=1)
    bandit.observe(bandit.choose(), 5.0, censored=True)
    with pytest.raises(ValueError, match="was censored"):
        bandit.correct(0, 6.0)
    bandit.correct(0, 6.0, censored=True)
    assert bandit.history().loc[0, ["reward", "censored"]].tolist() == [6.0, True]


@pytest.mark.parametrize("call", ["posterior", "mean_rewards", "choose_many"])
def test_too_many_draws_of_too_many_arms_are_refused(call):
    bandit = bb.Bandit(dict.fromkeys(range(5000), bb.arms.beta_bernoulli()), seed=1)
    with pytest.raises(ValueError, match="limit of 125,000,000"):
        getattr(bandit, call)(1_000_000)
    assert bandit.choose().id == 0
