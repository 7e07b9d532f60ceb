import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesbandit as bb
from bayesbandit.arms import read_arms
from bayesbandit.arms.recognition import structure_of
from bayesbandit.environments import ActionVectors, FromFunction
from bayesbandit.kernels.random import Random

FIXED = bb.arms.action_vectors(list("abc"), ["u", "v"], prior_sd=1, noise_sd=1)
VARYING = bb.arms.action_vectors(list("abc"), ["u", "v"], varying=True, prior_sd=1, noise_sd=1)
MATRIX = np.array([[1.0, 2], [3, 4], [5, 6]])


def test_labelled_vectors_are_matched_by_arm_and_feature():
    table = pd.DataFrame(MATRIX, list("abc"), ["u", "v"]).iloc[::-1, ::-1]
    labelled = xr.DataArray(table.rename_axis(index="arm", columns="feature")).T
    for given in (
        MATRIX.tolist(),
        table,
        table.to_dict("index"),
        dict(zip("cba", MATRIX[::-1], strict=True)),
        labelled,
        [table],
    ):
        assert read_arms(FIXED).contexts(given).tolist() == [[1, 2, 3, 4, 5, 6]]


def test_a_varying_set_is_given_by_fewer_rows_or_by_name():
    rows = read_arms(VARYING).contexts([MATRIX[:2], {"c": [5, 6]}])
    assert rows.tolist() == [[1, 2, 1, 3, 4, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0, 5, 6, 1]]


@pytest.mark.parametrize(
    ("model", "context", "message"),
    [
        (FIXED, MATRIX[:2], "3 vectors of 2"),
        (FIXED, {"a": [1, 2], "b": [1, 2]}, "lacks a vector for arm 'c'"),
        (VARYING, np.ones((4, 2)), "1 to 3 vectors"),
        (VARYING, np.ones((0, 2)), "1 to 3 vectors"),
        (VARYING, np.full((3, 3), 0.5), "0 or 1"),
        (VARYING, np.zeros((3, 3)), "offers no arm"),
        (VARYING, {"d": [1, 2]}, "'d', which is no arm"),
        (VARYING, {"a": [1, np.nan]}, "finite"),
        (VARYING, {"a": {"u": 1, "w": 2}}, "lacks"),
        (VARYING, {"a": [1, 2, 3]}, "2 features"),
        (bb.arms.action_vectors(3, 2), pd.DataFrame(MATRIX, columns=["v", "u"]), "does not name"),
    ],
)
def test_a_bad_context_is_refused(model, context, message):
    bandit = bb.Bandit(model)
    with pytest.raises(ValueError, match=message):
        bandit.choose(context)
    assert bandit.history().empty


@pytest.mark.parametrize(
    "policy", ["Thompson", "LinUCB", "LinRel", "GLMUCB", "KernelUCB", "Greedy", "Uniform"]
)
def test_only_arms_on_offer_are_chosen(policy):
    bandit = bb.Bandit(VARYING, bb.policies.build_policy(policy), 1)
    bandit.update("a", [5.0] * 20, MATRIX)
    sets = [{"b": [-1, -1], "c": [-2, -1]}, -MATRIX[:1]] * 10
    arms = bandit.choose_many(context=sets).arm
    assert set(arms[::2]) <= {"b", "c"}
    assert set(arms[1::2]) == {"a"}
    assert bandit.probabilities(sets[0]).sel(arm="a") == bandit.prob_best(sets[0]).sel(arm="a") == 0


def test_thompson_draws_one_set_of_coefficients_for_all_vectors():
    bandit = bb.Bandit(FIXED, seed=1)
    bandit.update("a", [2, 2], {"a": [1, 1], "b": [0, 0], "c": [9, 9]})
    vectors = np.array([[1.0, 0], [0, 0], [-1, 0]])
    chance = stats.norm.cdf(0.8 / np.sqrt(0.6))  # The posterior has mean (0.8, 0.8) and variances 0.6.
    assert bandit.prob_best(vectors).values == pytest.approx([chance, 0, 1 - chance], abs=2e-3)
    arms = bandit.choose_many(4000, context=vectors).arm
    assert (arms == "a").mean() == pytest.approx(chance, abs=4 * np.sqrt(chance * (1 - chance) / 4000))
    assert bandit.posterior(4000)["posterior"]["w"].mean(("chain", "draw")).values == pytest.approx(
        [0.8] * 2, abs=0.05
    )


@pytest.mark.parametrize("link", ["identity", "logit"])
@pytest.mark.parametrize("model", [bb.arms.action_vectors, bb.arms.hybrid])
def test_thompson_is_stored_and_simulated(model, link, tmp_path):
    arms = model(3, *([2] if model is bb.arms.action_vectors else [1, 1]), link=link, varying=True)

    def run(*stretches, store=None):
        for stretch in stretches:
            with bb.Bandit(arms, seed=1, store=store) as bandit:
                for step in stretch:
                    bandit.observe(bandit.choose(np.cos(step * MATRIX[: 2 + step % 2])), step % 2)
                history = bandit.history()
        return history[["arm", "probability"]]

    assert run(range(3), range(3, 6), store=tmp_path / "s.sqlite").equals(run(range(6)))
    regret = bb.simulate(arms, bb.policies.Thompson(), ActionVectors([2, -1], link), 300, 4, 1)["curves"][
        "regret"
    ][0]
    assert regret[-1] - regret[199] < regret[99] / 2


def test_the_environment_gives_its_means_and_counts_only_arms_on_offer():
    weights = {"c": [1, 1], "b": [0, 1], "a": [1, 0]}
    world = ActionVectors(weights).start(read_arms(VARYING), 500, 1, Random(0))
    contexts, means = world.reveal(0, Random(0))
    x = contexts.reshape(500, 3, 3)
    np.testing.assert_allclose(means, np.column_stack([x[:, 0, 0], x[:, 1, 1], x[:, 2, :2].sum(axis=1)]))
    np.testing.assert_allclose(np.linalg.norm(x[..., :2], axis=2), x[..., 2])
    assert set(x[..., 2].sum(axis=1)) == {2, 3}
    lone = ActionVectors({"u": -1, "v": -1}, vectors=lambda rng, count: np.ones((count, 1, 2)))
    assert (bb.simulate(VARYING, bb.policies.Thompson(), lone, 5, 3, 1)["runs"]["regret"] == 0).all()


def test_features_that_mix_entries_of_the_context_are_not_taken_for_picks():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        x = pm.Data("context", np.zeros((2, 2)))
        pm.Normal("reward", (x + x[::-1, ::-1] * [1, 0]) @ pm.Normal("w", 1, 2, shape=2), dims="arm")
    features = structure_of(read_arms(model).models[0]).features(np.array([[1.0, 2, 3, 4]]))
    np.testing.assert_allclose(features[0], [[7, 10, 4], [9, 10, 8]])


def test_a_thousand_vectors_take_no_matrix_over_all_pairs():
    bandit, vectors = (
        bb.Bandit(bb.arms.action_vectors(1000, 20), bb.policies.LinUCB()),
        Random(0).random((1000, 20)),
    )
    assert bandit.choose(vectors).arm == np.linalg.norm(vectors, axis=1).argmax()


def test_a_bounded_model_keeps_rewards_in_its_range():
    arms = dict.fromkeys("ab", bb.arms.bounded(1, -2, 6))
    with pytest.raises(ValueError, match="from -2 to 6, not 7"):
        bb.Bandit(arms).update("a", 7, [0.0])
    environment = FromFunction(lambda x: {"b": 0 * x[:, 0] + 4, "a": 0 * x[:, 0]})
    runs = bb.simulate(arms, bb.policies.Uniform(), environment, 1, 4000, 1)["runs"]
    assert set(np.unique(runs["reward"])) == {-2, 6}
    assert (runs["regret"] == 4 * runs["pulls"].sel(arm="a")).all()
    assert runs["reward"].mean() == pytest.approx(2, abs=4 * 4 / np.sqrt(4000))
    with pytest.raises(ValueError, match="sd="):
        bb.simulate(arms, bb.policies.Uniform(), FromFunction(lambda x: 7 + 0 * x @ np.ones((1, 2))), 1, 2)


@pytest.mark.validation
def test_live_and_simulated_regret_agree_on_a_varying_set():
    environment, arms, live = ActionVectors([1.0, -0.5]), read_arms(VARYING), np.zeros(100)
    for seed in range(100):
        bandit, rng = bb.Bandit(VARYING, bb.policies.LinUCB(), seed), Random(seed)
        world = environment.start(arms, 1, 30, rng)
        for step in range(30):
            context, (means,) = world.reveal(step, rng)
            decision = bandit.choose(context.reshape(3, 3))
            mean = means[arms.number(decision.arm)]
            bandit.observe(decision, rng.normal(mean))
            live[seed] += means[arms.features.offered(context)[0]].max() - mean
    together = bb.simulate(VARYING, bb.policies.LinUCB(), environment, 30, 400, 1)["runs"]["regret"][0]
    assert stats.ttest_ind(live, together).pvalue > 1e-3
