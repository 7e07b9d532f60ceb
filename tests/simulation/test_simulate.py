import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesbandit as bb
from bayesbandit import environments as env
from bayesbandit.policies import Greedy, Policy, Thompson, Uniform, Weights
from bayesbandit.reports.simulation import comparison

TWO = dict.fromkeys("ab", bb.arms.beta_bernoulli())
GAP = env.Bernoulli([0.3, 0.5])


def assert_mean(values, expected, slack=0.0):
    values = np.asarray(values).ravel()
    assert values.mean() == pytest.approx(expected, abs=4 * stats.sem(values) + slack)


@pytest.mark.parametrize(("horizon", "published"), [(10, 0.350897), (50, 0.203372), (100, 0.138153)])
def test_thompson_has_the_published_bayes_regret(horizon, published):
    """Ten arms with uniform priors: the data of Pilarski et al. (2021)."""
    arms = dict.fromkeys(range(10), bb.arms.beta_bernoulli())
    result = bb.simulate(arms, Thompson(), env.Prior(), horizon, 20_000, seed=1)
    assert_mean(result["runs"]["regret"] / horizon, published, slack=5e-4)


def test_two_thompson_steps_by_hand():
    second = 0.5 * (0.3 * 2 / 3 + 0.7 / 3) + 0.5 * (0.5 / 3 + 0.5 * 2 / 3)
    assert_mean(bb.simulate(TWO, Thompson(), GAP, 2, 200_000, seed=1)["runs"]["regret"], 0.2 * (0.5 + second))


@pytest.mark.parametrize(
    ("model", "environment"),
    [
        (bb.arms.beta_bernoulli(), env.Bernoulli({"b": 0.8, "a": 0.2})),
        (bb.arms.normal_gamma(), env.Normal([0.2, 0.8], sd=[1, 0.5])),
        (bb.arms.gamma_poisson(), env.Poisson([0.2, 0.8])),
    ],
)
@pytest.mark.parametrize(("better", "worse"), [("higher", "a"), ("lower", "b")])
def test_scores_add_up(model, environment, better, worse):
    result = bb.simulate(
        dict.fromkeys("ab", model), [Uniform(), Thompson()], environment, 60, 1500, 2, better=better
    )
    runs, curves = result["runs"], result["curves"]
    np.testing.assert_allclose(runs["regret"], 0.6 * runs["pulls"].sel(arm=worse))
    np.testing.assert_allclose(curves["regret"].sel(step=60), runs["regret"].mean("replicate"))
    np.testing.assert_allclose(curves["regret_sd"].sel(step=60), runs["regret"].std("replicate", ddof=1))
    np.testing.assert_allclose(curves["reward"].sel(step=60), runs["reward"].mean("replicate"))
    np.testing.assert_allclose(curves["allocation"].sum("step"), runs["pulls"].mean("replicate"))
    np.testing.assert_allclose(curves["best_share"], 1 - curves["allocation"].sel(arm=worse))
    assert_mean(runs["regret"].sel(policy="Uniform"), 18)
    assert_mean(runs["reward"].sel(policy="Uniform"), 30)
    assert runs["regret"].sel(policy="Thompson").mean() < 9


class Spy(Policy):
    """Notes how many rewards it has seen at each decision."""

    seen = None

    def propose(self, agent):
        assert ((agent.pending + agent.tally.count).sum(axis=1) == agent.step).all()
        Spy.seen.append(agent.tally.count.sum(axis=1))
        return Weights(np.ones(agent.pending.shape))


def seen(horizon=8, **options):
    Spy.seen = []
    bb.simulate(TWO, Spy(), GAP, horizon, 1000, seed=1, **options)
    return np.array(Spy.seen)


def test_when_rewards_arrive():
    assert seen()[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 7]
    assert seen(delay=2)[:, 0].tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
    assert seen(batch=3)[:, 0].tolist() == [0, 0, 0, 3, 3, 3, 6, 6]
    assert seen(delay=1, batch=3)[:, 0].tolist() == [0, 0, 0, 2, 2, 2, 5, 5]
    assert (seen(delay=lambda rng, count: np.ones(count), batch=3) == seen(delay=1, batch=3)).all()


@pytest.mark.parametrize(
    "delay", [stats.poisson(6), pm.Poisson.dist(6), lambda rng, count: rng.poisson(6, count)]
)
def test_random_delay(delay):
    counts = seen(30, delay=delay)
    for step in (5, 29):
        assert_mean(counts[step], stats.poisson(6).cdf(np.arange(step)).sum())


def test_drifting_means_are_judged_against_each_steps_best():
    table = pd.DataFrame({"b": [0.0] * 5 + [0.9] * 5, "a": [0.5] * 10})
    assert_mean(bb.simulate(TWO, Uniform(), env.Bernoulli(table), 10, 4000, 1)["runs"]["regret"], 2.25)


def test_policies_face_the_same_truths_whoever_else_runs():
    both = bb.simulate(TWO, {"x": Greedy(), "y": Thompson(), "z": Greedy()}, env.Prior(), 20, 300, 5)["runs"]
    alone = bb.simulate(TWO, {"y": Thompson()}, env.Prior(), 20, 300, 5)["runs"]
    assert (both["regret"][0] == both["regret"][2].values).all()
    assert (both["regret"][1] == alone["regret"][0]).all()


def test_workers_change_nothing(tmp_path):
    def run(**options):
        return bb.simulate(TWO, Thompson(), env.Prior(), 20, 2500, seed=7, delay=stats.geom(0.5), **options)

    result = run(workers=1)
    xr.testing.assert_identical(result, run(workers=2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        xr.testing.assert_identical(result, run(executor=pool))
    bb.save(result, tmp_path / "results.nc")
    xr.testing.assert_identical(result, bb.load(tmp_path / "results.nc"))
    assert json.loads(result.attrs["specification"])["delay"]["distribution"] == "geom"


def test_an_unseeded_run_records_a_seed_that_repeats_it():
    result = bb.simulate(TWO, Thompson(), GAP, 10, 50)
    xr.testing.assert_identical(result, bb.simulate(TWO, Thompson(), GAP, 10, 50, int(result.attrs["seed"])))


def test_the_progress_bar_reaches_its_end(capsys):
    bb.simulate(TWO, [Thompson(), Uniform()], GAP, 70, 1200, progress=True)
    assert "100%" in capsys.readouterr().err


def test_prior_truths_heed_the_models_own_evidence():
    with pm.Model() as informed:
        p = pm.Beta("p", 1, 1)
        pm.Binomial("earlier", 48, p, observed=9)
        pm.Bernoulli("reward", p)
    assert_mean(bb.simulate(TWO, Uniform(), env.FromModel(informed), 1, 4000, 1)["runs"]["reward"], 0.2)


@pytest.mark.parametrize(
    ("model", "environment", "expected"),
    [
        (bb.arms.linear(2, prior_sd=1, noise_sd=1), env.Linear([[3, 0], [0, 4]]), 5 / np.sqrt(2 * np.pi)),
        (
            bb.arms.logistic(2, prior_sd=1),
            env.GLM([[2, 0], [-2, 0]], contexts=[[1, 0], [-1, 5]]),
            np.tanh(1) / 2,
        ),
        (
            bb.arms.linear(1, prior_sd=1, noise_sd=1),
            env.Prior(lambda rng, count: np.ones((count, 1))),
            1 / np.sqrt(np.pi),
        ),
    ],
)
def test_contextual_environments(model, environment, expected):
    regret = (
        bb.simulate(dict.fromkeys("ab", model), [Uniform(), Thompson()], environment, 60, 100, 1)["runs"][
            "regret"
        ]
        / 60
    )
    assert_mean(regret[0], expected)
    assert regret[1].mean() < expected / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment": env.Bernoulli([0.1, 0.2, 0.3])}, "there are 2 arms"),
        ({"environment": env.Bernoulli(np.full((3, 2), 0.5))}, "each of 10 steps"),
        ({"environment": env.Normal([0, 1])}, "environment gives rewards.*0 or 1"),
        ({"environment": [0.3, 0.5]}, "environment must be"),
        ({"policies": {"ts": Thompson}}, r"Call it: Thompson\(\)"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**10}, "limit"),
        ({"delay": -1}, "delay"),
        ({"delay": stats.norm()}, "delay must be at least 0"),
        ({"better": "Higher"}, "better"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        bb.simulate(**{"arms": TWO, "policies": Thompson(), "environment": GAP, "horizon": 10} | changes)


def test_a_search_is_scored_against_the_truth(tmp_path):
    means = {"a": 0.3, "b": 0.45, "c": 0.5}
    policies = [bb.policies.SequentialHalving(), bb.policies.TrackAndStop(), bb.policies.Uniform()]
    arms, truth = dict.fromkeys(means, bb.arms.beta_bernoulli()), bb.environments.Bernoulli(means)
    result = bb.simulate(arms, policies, truth, 60, 200, 1)
    runs = result["runs"]
    gaps = 0.5 - np.vectorize(means.get)(runs["recommended"])
    np.testing.assert_allclose(runs["simple_regret"], gaps)
    np.testing.assert_array_equal(runs["error"], gaps > 0)
    assert (runs["stopping_time"][0] <= 60).all()
    assert runs["stopping_time"][2].isnull().all()
    assert runs["least_stopping_time"].isnull().values.tolist() == [True, False, True]
    table = comparison.summary(result).query("metric == 'recommended'")
    assert table.groupby("policy").value.sum().tolist() == pytest.approx([1] * 3)
    assert "Lower bound on the time" in comparison.searches(result)
    bb.save(result, tmp_path / "results.nc")
    assert bb.load(tmp_path / "results.nc").equals(result)


def test_arms_named_by_dates_are_saved_as_text(tmp_path):
    arms = dict.fromkeys(pd.date_range("2026-01-01", periods=2).date, bb.arms.beta_bernoulli())
    result = bb.simulate(arms, bb.policies.Thompson(), bb.environments.Bernoulli([0.3, 0.5]), 2, 2)
    bb.save(result, tmp_path / "results.nc")
    assert bb.load(tmp_path / "results.nc")["runs"]["arm"].values.tolist() == ["2026-01-01", "2026-01-02"]
