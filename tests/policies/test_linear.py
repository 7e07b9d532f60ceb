import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.policies import GLMUCB, LinRel, LinUCB
from tests.policies.contexts import index_at, random_data, taught

SEEDS = st.integers(0, 10_000)
QUICK = settings(max_examples=15, deadline=None, derandomize=True)
THREE = dict.fromkeys(range(3), bb.arms.linear(3, prior_sd=1, noise_sd=1))


def ridge_index(seen, rewards, x, alpha=1.0, ridge=1.0, pending=()):
    gram = ridge * np.eye(len(x)) + seen.T @ seen
    ahead = gram + sum(np.outer(row, row) for row in pending)
    return x @ np.linalg.solve(gram, seen.T @ rewards) + alpha * np.sqrt(x @ np.linalg.solve(ahead, x))


def test_one_row_by_hand():
    agent = taught(
        LinUCB(alpha=1), dict.fromkeys("ab", bb.arms.linear(1, prior_sd=1, noise_sd=1)), [0], [1], [1]
    )
    assert index_at(agent, 1) == pytest.approx([1.2071, 1], abs=1e-4)


@pytest.mark.parametrize(("prior_sd", "ridge"), [(1, 100), (0.1, None), (0.1, 100)])
def test_an_unseen_arm_under_a_ridge_of_100(prior_sd, ridge):
    with pm.Model() as model:
        pm.Normal("reward", pm.Data("context", np.zeros(1)) @ pm.Normal("w", 0, prior_sd, shape=1), 1)
    assert index_at(taught(LinUCB(1, ridge), {"a": model}), 1) == pytest.approx([0.1])


@QUICK
@given(SEEDS, st.sampled_from([None, 0.01, 7.0]), st.sampled_from([1.0, -1.0]))
def test_disjoint_linucb_is_ridge_regression(seed, ridge, sign):
    arms, x, y = random_data(seed, 20, 3, 3)
    agent = taught(LinUCB(0.7, ridge), THREE, arms, x, y, sign=sign)
    wanted = [ridge_index(x[arms == a], sign * y[arms == a], x[0] + 1, 0.7, ridge or 1) for a in range(3)]
    np.testing.assert_allclose(index_at(agent, x[0] + 1), wanted)


def test_a_ridge_replaces_any_prior_and_serves_any_model():
    def model(reward):
        with pm.Model() as made:
            reward(pm.Data("context", np.zeros(2)) @ pm.MvNormal("w", [1, -2], [[2, 1], [1, 3]]))
        return made

    x, y = random_data(0, 300, 1, 2)[1], np.arange(300) % 3 == 0
    for reward in (
        lambda mean: pm.Normal("reward", mean, 1),
        lambda mean: pm.Bernoulli("reward", logit_p=mean - 3),
        lambda mean: pm.StudentT("reward", nu=4, mu=mean),
    ):
        agent = taught(LinUCB(ridge=5), {"a": model(reward)}, always_believe=False)
        agent._believes, zeros = False, np.zeros(300, dtype=np.int64)
        agent.learn(bb.beliefs.Feedback(zeros, zeros, y * 1.0, x), awaited=False)
        assert index_at(agent, [1, 2]) == pytest.approx([ridge_index(x, y, np.array([1, 2]), ridge=5)])


def test_an_unknown_noise_sets_the_unit_of_the_width():
    _, x, y = random_data(0, 30, 1, 2)
    agent = taught(
        LinUCB(), {"a": bb.arms.linear(2, noise_sd=None, prior_sd=1, alpha=1, beta=1)}, [0] * 30, x, 5 * y
    )
    squares = 25 * (y @ y - y @ x @ np.linalg.solve(np.eye(2) + x.T @ x, x.T @ y))
    sd = np.sqrt((1 + squares / 2) / (1 + 15))
    assert index_at(agent, x[0]) == pytest.approx([ridge_index(x, 5 * y, x[0], alpha=sd)])


@QUICK
@given(SEEDS)
def test_hybrid_linucb_follows_the_recursion_of_li_et_al(seed):
    arms, contexts, y = random_data(seed, 25, 3, 3, 4)
    a0, b0 = np.eye(2), np.zeros(2)
    a, cross, b = np.tile(np.eye(2), (3, 1, 1)), np.zeros((3, 2, 2)), np.zeros((3, 2))
    for k, context, reward in zip(arms[1:], contexts[1:], y[1:], strict=True):
        z, x = context[k, :2], context[k, 2:]
        a0, b0 = (
            a0 + cross[k].T @ np.linalg.solve(a[k], cross[k]),
            b0 + cross[k].T @ np.linalg.solve(a[k], b[k]),
        )
        a[k], cross[k], b[k] = a[k] + np.outer(x, x), cross[k] + np.outer(x, z), b[k] + reward * x
        a0 = a0 + np.outer(z, z) - cross[k].T @ np.linalg.solve(a[k], cross[k])
        b0 = b0 + reward * z - cross[k].T @ np.linalg.solve(a[k], b[k])
    wanted, beta = [], np.linalg.solve(a0, b0)
    for k, (z, x) in enumerate(contexts[0].reshape(3, 2, 2)):
        own = np.linalg.solve(a[k], x)
        gap = z - cross[k].T @ own
        wanted.append(
            z @ beta + own @ (b[k] - cross[k] @ beta) + np.sqrt(gap @ np.linalg.solve(a0, gap) + x @ own)
        )
    agent = taught(LinUCB(), bb.arms.hybrid(3, 2, 2, prior_sd=1, noise_sd=1), arms[1:], contexts[1:], y[1:])
    np.testing.assert_allclose(index_at(agent, contexts[0]), wanted)


@QUICK
@given(SEEDS)
def test_action_vectors_share_one_regression(seed):
    arms, contexts, y = random_data(seed, 15, 4, 4, 3)
    agent = taught(LinUCB(), bb.arms.action_vectors(4, 3, prior_sd=1, noise_sd=1), arms, contexts, y)
    wanted = [ridge_index(contexts[np.arange(15), arms], y, x) for x in contexts[0] + 1]
    np.testing.assert_allclose(index_at(agent, contexts[0] + 1), wanted)


@settings(QUICK, max_examples=6)
@given(SEEDS)
def test_pending_pulls_narrow_the_width_whatever_the_order_of_events(seed):
    rng, bandit = (
        np.random.default_rng(seed),
        bb.Bandit(dict.fromkeys(range(2), bb.arms.linear(3, prior_sd=1, noise_sd=1)), LinUCB(), seed),
    )
    out, seen = {}, []
    for step in range(120):
        x, event = rng.normal(size=3), rng.random()
        if step == 40:
            bandit.add_arm(2)
        if event < 0.5 or not out:
            decision = bandit.choose(x)
            out[decision.id] = decision.arm, x
        elif event < 0.9:
            decision = list(out)[rng.integers(len(out))]
            seen.append((*out.pop(decision), rng.normal()))
            bandit.observe(decision, seen[-1][2])
        else:
            seen.append((0, x, 1.0))
            bandit.update(0, 1.0, x)
        for arm, index in enumerate(index_at(bandit._agent, x)):
            own = np.array([[*row, y] for a, row, y in seen if a == arm]).reshape(-1, 4)
            pending = [row for a, row in out.values() if a == arm]
            assert index == pytest.approx(ridge_index(own[:, :3], own[:, 3], x, pending=pending))


def test_a_lost_reward_stops_narrowing_the_width():
    bandit = bb.Bandit({"a": bb.arms.linear(1, prior_sd=1, noise_sd=1)}, LinUCB())
    first = [bandit.choose([1.0]) for _ in range(3)]
    bandit.mark_lost(first[0])
    bandit.observe(first[1], 0)
    assert index_at(bandit._agent, 1) == pytest.approx([3**-0.5])
    bandit.mark_lost(first[2])
    assert index_at(bandit._agent, 1) == pytest.approx([2**-0.5])


@pytest.mark.parametrize(
    "arms",
    [
        THREE,
        dict.fromkeys(range(3), bb.arms.linear(3, noise_sd=None, prior_sd=1, alpha=1, beta=1)),
        bb.arms.hybrid(3, 1, 1, noise_sd=2, prior_sd=1),
    ],
)
def test_a_batch_is_decided_as_one_at_a_time(arms):
    together, apart = (bb.Bandit(arms, LinUCB(3), 1) for _ in range(2))
    _, x, y = random_data(0, 260, 3, *together._agent.arms.features.shape)
    for bandit in (together, apart):
        for arm in range(3):
            bandit.update(arm, y[arm:9:3], x[arm:9:3])
        bandit.choose(x[9])
    assert together.choose_many(context=x[10:]).arm.tolist() == [apart.choose(row).arm for row in x[10:]]
    np.testing.assert_allclose(index_at(together._agent, x[0]), index_at(apart._agent, x[0]))
    assert (together.history().probability == 1).all()


def test_equal_contexts_are_shared_out_unless_pending_pulls_are_ignored():
    bandit = bb.Bandit(THREE, LinUCB(), 1)
    assert bandit.choose_many(999, context=np.ones(3)).arm.value_counts().tolist() == [333] * 3
    assert bandit.history().probability[:4].tolist() == pytest.approx([1 / 3, 1 / 2, 1, 1 / 3])
    bandit = bb.Bandit(THREE, LinUCB(count_pending=False), 1)
    bandit.update(1, 3.0, np.ones(3))
    assert set(bandit.choose_many(99, context=np.ones(3)).arm) == {1}


@QUICK
@given(SEEDS, st.sampled_from([1, 3, 6, 12, 40]))
def test_linrel_follows_the_definition_of_auer(seed, rows):
    arms, contexts, y = random_data(seed, rows, 4, 4, 3)
    contexts *= 0.6
    past, wanted = contexts[np.arange(rows), arms].T, []
    eigenvalues, vectors = np.linalg.eigh(past @ past.T)
    large = eigenvalues >= 1
    for z in (contexts[0] + 1) @ vectors:
        weights = (z[large] / eigenvalues[large]) @ vectors[:, large].T @ past
        width = np.linalg.norm(weights) * np.sqrt(np.log(2 * 50 * 4 / 0.1)) + np.linalg.norm(z[~large])
        wanted.append(y @ weights + width)
    agent = taught(
        LinRel(delta=0.1), bb.arms.action_vectors(4, 3, prior_sd=1, noise_sd=1), arms, contexts, y, horizon=50
    )
    np.testing.assert_allclose(index_at(agent, contexts[0] + 1), wanted)


@pytest.mark.parametrize("policy", [LinUCB(), LinRel()])
def test_collinear_contexts_of_size_1e8_leave_the_unseen_direction_open(policy):
    agent = taught(
        policy, {"a": bb.arms.linear(2, prior_sd=1, noise_sd=1)}, [0] * 3, [[1e8, 1e8]] * 3, [2e8] * 3
    )
    assert index_at(agent, [1, 1]) == pytest.approx([2], abs=1e-6)
    assert index_at(agent, [1, -1]) == pytest.approx([2**0.5], abs=1e-6)


def test_glmucb_in_its_three_forms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = rng.random(200) < special.expit(x)
    grid = np.linspace(-1, 3, 2001)
    posterior = special.softmax(special.log_expit(np.outer(grid, x * (2 * y - 1))).sum(axis=1) - grid**2 / 2)
    mean = posterior @ grid
    sd, width = np.sqrt(posterior @ (grid - mean) ** 2), (1 + x @ x) ** -0.5
    wanted = {
        "li": 2 * mean + 3 * 2 * width,
        "filippi": special.expit(2 * mean) + 3 * 2 * width * np.sqrt(np.log(201)),
        "curvature": 2 * mean + 3 * 2 * sd,
    }
    for form, index in wanted.items():
        agent = taught(GLMUCB(3, form), {"a": bb.arms.logistic(1, prior_sd=1)}, [0] * 200, x, y)
        assert index_at(agent, 2) == pytest.approx([index], abs=0.1 * 2 * sd)


@pytest.mark.parametrize(
    ("model", "information"),
    [(bb.arms.logistic, 1 / 4), (bb.arms.probit, 2 / np.pi), (bb.arms.poisson_regression, 1)],
)
def test_a_pending_glm_pull_counts_by_its_information(model, information):
    bandit = bb.Bandit({"a": model(1, prior_sd=1)}, GLMUCB(form="curvature"))
    bandit.choose_many(3, context=[2.0])
    assert index_at(bandit._agent, 1) == pytest.approx([(1 + 3 * 4 * information) ** -0.5])


def test_unsuitable_models_are_refused_by_name():
    with pytest.raises(ValueError, match=r"GLMUCB.*generalised linear"):
        bb.Bandit({"a": bb.arms.beta_bernoulli()}, GLMUCB())
    with pm.Model() as model:
        mean = pm.Data("context", np.zeros(2)) @ pm.Normal("w", shape=2)
        pm.Deterministic("mean_reward", -(mean**2))
        pm.Normal("reward", mean)
    with pytest.raises(ValueError, match=r"LinUCB.*mean_reward"):
        bb.Bandit({"a": model}, LinUCB())


def test_regret_is_within_the_bound_of_the_elliptical_potential():
    """Where every mean is within alpha widths, regret is at most 2 alpha sqrt(2 T d log(1 + T / d))."""
    policies = {"linucb": LinUCB(2), "linrel": LinRel(2), "uniform": bb.policies.Uniform()}
    environment = bb.environments.ActionVectors([0.6, -0.8, 0])
    regret = bb.simulate(
        bb.arms.action_vectors(10, 3, prior_sd=1, noise_sd=1),
        policies,
        environment,
        2000,
        8,
        1,
        delay=stats.poisson(1),
    )["runs"]["regret"]
    bound = 2 * 2 * np.sqrt(2 * 2000 * 3 * np.log(1 + 2000 / 3))
    assert regret[:2].max() < bound / 5 < bound < regret[2].min()


def test_mushrooms_are_learned_within_a_hundred_mistakes(reference):
    table = bb.offline.LabelledTable(reference / "data" / "mushroom.csv", "edibility")
    arms = dict.fromkeys(table.arms, bb.arms.bounded(table.features))
    regret = bb.simulate(arms, LinUCB(), table, 2000, 2, 1)["curves"]["regret"].values[0]
    assert regret[-1] < 100
    assert regret[-1] - regret[999] < 10


def test_a_large_batch_of_mixed_arms_is_ridge_regression():
    arms, x, y = random_data(0, 900, 3, 3)
    bandit = bb.Bandit(THREE, LinUCB())
    bandit.update(arms, y, x)
    wanted = [ridge_index(x[arms == arm], y[arms == arm], x[0]) for arm in range(3)]
    np.testing.assert_allclose(index_at(bandit._agent, x[0]), wanted)


@pytest.mark.parametrize(("scales", "better"), [([1] * 5, "higher"), ([1e-4, 1, 30, 1e4, 1e7], "lower")])
@pytest.mark.parametrize("seen", [0, 3000])
def test_no_arm_that_a_long_batch_skips_could_have_won(scales, better, seen):
    arms, x, y = random_data(1, seen + 1500, 3, 5)
    x, y, rows, sign = x * scales, y[:seen], [], 1 if better == "higher" else -1
    bandit = bb.Bandit(
        dict.fromkeys(range(4), bb.arms.linear(5, prior_sd=1, noise_sd=1)), LinUCB(2), 1, better=better
    )
    bandit.update(arms[:seen], y, x[:seen])
    for part in np.split(x[seen:], 3):
        rows += zip(part / scales, bandit.choose_many(context=part).arm, strict=True)
    z, own = x[:seen] / scales, arms[:seen] == np.arange(4)[:, None]
    grams = np.array([np.diag(np.power(scales, -2.0)) + z[k].T @ z[k] for k in own])
    weights = np.linalg.solve(grams, (own @ (z * sign * y[:, None]))[..., None])[..., 0]
    for row, arm in rows:
        index = weights @ row + 2 * np.sqrt(np.linalg.solve(grams, row) @ row)
        assert index[arm] == pytest.approx(index.max())
        grams[arm] += np.outer(row, row)
