import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bayesbandit as bb
from bayesbandit.kernels.random import Random
from bayesbandit.policies import BanditForest, EpochGreedy, KernelUCB, LinUCB, OracleBased, UCBogram
from bayesbandit.policies.nonlinear.learners import weighted_rewards
from bayesbandit.policies.nonlinear.oracles import Rules, Trees, best_rule
from tests.policies.contexts import chances_at, index_at, random_data, taught

QUICK = settings(max_examples=10, deadline=None, derandomize=True)
LINE, SQUARE = (dict.fromkeys(range(2), bb.arms.bounded(d)) for d in (1, 2))
EVERY = [UCBogram(), UCBogram(adaptive=True), KernelUCB(), BanditForest(), EpochGreedy(), OracleBased()]


def middle(x):
    """Arm 0 is best in the middle half of the first feature, which no line can cut out."""
    wave = 0.4 * np.cos(2 * np.pi * x[:, 0])
    return np.column_stack([0.5 - wave, 0.5 + wave])


def uniform(features):
    return lambda rng, count: rng.random((count, features))


def late_regret(result):
    regret = result["curves"]["regret"].values
    return (regret[:, -1] - regret[:, -501]) / 500


@pytest.mark.parametrize("policy", EVERY, ids=lambda policy: policy.name)
def test_each_learns_a_truth_that_no_line_can(policy):
    """The best threshold is wrong a quarter of the time, which costs 0.4 / pi = 0.127 a step."""
    environment = bb.environments.FromFunction(middle, contexts=uniform(2))
    own, linear = late_regret(bb.simulate(SQUARE, [policy, LinUCB()], environment, 3000, 4, 1, delay=3))
    assert own < 0.127 * 2 / 3 < 0.11 < linear


@pytest.mark.parametrize("policy", EVERY, ids=lambda policy: policy.name)
def test_units_and_direction_do_not_matter_and_arms_come_and_go(policy):
    rng = np.random.default_rng(0)
    bandit = bb.Bandit(dict.fromkeys(range(2), bb.arms.bounded(1, 100, 500)), policy, 1, better="lower")
    x = rng.random((3000, 1))
    for arm in range(2):
        own = x[arm::2]
        bandit.update(arm, 500 - 400 * (rng.random(1500) < middle(own)[:, arm]), 1e6 + 1e4 * own)
    x = rng.random((300, 1))
    assert (bandit.choose_many(context=1e6 + 1e4 * x).arm == middle(x).argmax(axis=1)).mean() > 0.8
    bandit.add_arm(2)
    bandit.drop_arm(0)
    for row in 1e6 + 1e4 * (0.4 + x / 5):  # Where arm 1 is poor.
        decision = bandit.choose(row)
        bandit.observe(decision, 100 if decision.arm == 2 else 500)
    late = bandit.history().arm[-300:]
    assert 0 not in set(late)
    assert (late[-100:] == 2).mean() > 0.7


@pytest.mark.parametrize("kind", [UCBogram, BanditForest, OracleBased])
def test_an_unknown_range_is_asked_for(kind):
    arms = dict.fromkeys("ab", bb.arms.poisson_regression(1))
    with pytest.raises(ValueError, match="reward_range"):
        bb.Bandit(arms, kind())
    with pytest.raises(ValueError, match="reward_range"):
        bb.Bandit(arms, kind(reward_range=(0, 5))).update("a", 6, [0.0])


@QUICK
@given(st.integers(0, 10_000))
def test_ucbogram_is_ucb1_in_each_bin(seed):
    arms, x, y = random_data(seed, 150, 2, 2)
    y = 1.0 * (y > 0)
    agent = taught(UCBogram(3, alpha=2, context_range=[(-1, 1), (-3, 3)]), SQUARE, arms, x, y)
    bins = np.digitize(x[:, 0], [-1 / 3, 1 / 3]) + 3 * np.digitize(x[:, 1], [-1, 1])
    for row in range(10):
        here = [y[(bins == bins[row]) & (arms == arm)] for arm in range(2)]
        t = sum(map(len, here))
        wanted = [own.mean() + np.sqrt(2 * np.log(t) / len(own)) if len(own) else 1e300 for own in here]
        assert agent.propose(x[row : row + 1]).scores[0] == pytest.approx(wanted)


def test_abse_eliminates_at_the_round_that_its_formula_gives():
    rounds = next(n for n in range(1, 999) if 4 * np.sqrt(2 * max(np.log(1000 / n), 1) / n) < 1)
    policy = UCBogram(1, adaptive=True, alpha=2, context_range=(0, 1), horizon=1000)
    for n, wanted in ((rounds - 1, [0.5, 0.5]), (rounds, [1, 0])):
        assert chances_at(taught(policy, LINE, [0, 1] * n, [0.5] * 2 * n, [1, 0] * n), 0.5).tolist() == wanted


def test_abse_bursts_when_its_formula_says_and_children_inherit_the_arms_left():
    policy = UCBogram(2, adaptive=True, alpha=0.1, lipschitz=0.05, context_range=(0, 1), horizon=1000)
    rounds = next(n for n in range(1, 999) if 2 * np.sqrt(0.1 * np.log(1000 / n) / n) <= 4 * 0.05)
    arms = dict.fromkeys(range(3), bb.arms.bounded(1))
    for n, elsewhere in ((rounds - 1, [0, 1, 0]), (rounds, [0.5, 0.5, 0])):
        agent = taught(policy, arms, [0, 1, 2] * n + [0], [0.1] * (3 * n + 1), [1, 1, 0] * n + [1])
        assert chances_at(agent, 0.1).tolist() == [0, 1, 0]
        assert chances_at(agent, 0.9).tolist() == elsewhere


@QUICK
@given(st.integers(0, 10_000), st.booleans())
def test_a_linear_kernel_is_linucb(seed, vectors):
    arms = (
        bb.arms.action_vectors(3, 4, noise_sd=2, prior_sd=1)
        if vectors
        else dict.fromkeys(range(3), bb.arms.linear(4, prior_sd=1, noise_sd=1))
    )
    bandits = [bb.Bandit(arms, kind, seed) for kind in (KernelUCB(0.7, "linear", ridge=3), LinUCB(0.7, 3))]
    _, contexts, y = random_data(seed, 40, 3, *((3, 4) if vectors else (4,)))
    for step, x in enumerate(contexts):
        np.testing.assert_allclose(*(index_at(bandit._agent, x) for bandit in bandits), atol=1e-7)
        arm = bandits[1].choose(x).arm
        assert bandits[0].choose(x).arm == arm
        for bandit in bandits * (step >= 2):
            bandit.observe(step - 2, y[step])


@pytest.mark.parametrize(("name", "kernel"), [("rbf", RBF(1.3)), ("matern", Matern(1.3, nu=2.5))])
def test_kernelucb_is_kernel_ridge_regression(name, kernel):
    arms, x, y = random_data(0, 33, 2, 3)
    agent = taught(
        KernelUCB(2, name, 1.3, 0.5), dict.fromkeys(range(2), bb.arms.linear(3)), arms[1:], x[1:], y[1:]
    )
    centre = y[1:].mean()
    unit = np.sqrt(((y[1:] - centre) ** 2).sum() / 32)
    for arm, index in enumerate(index_at(agent, x[0])):
        own = 1 + np.flatnonzero(arms[1:] == arm)
        k, inverse = kernel(x[own], x[:1])[:, 0], np.linalg.inv(kernel(x[own]) + 0.5 * np.eye(len(own)))
        width = np.sqrt((1 - k @ inverse @ k) / 0.5)
        assert index == pytest.approx(centre + k @ inverse @ (y[own] - centre) + 2 * unit * width)


@pytest.mark.parametrize("policy", [KernelUCB(memory=20), BanditForest()], ids=lambda policy: policy.name)
def test_memory_is_bounded(policy):
    bandit, rng, sizes = bb.Bandit(SQUARE, policy, 1), np.random.default_rng(0), []
    for steps in (300, 2000):
        for x in rng.random((steps, 2)):
            if (decision := bandit.choose(x)).id:
                bandit.observe(decision.id - 1, rng.random())
        sizes.append(len(cloudpickle.dumps(bandit._agent.policy)))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_stump_splits_and_settles_at_the_rounds_that_the_paper_gives():
    """The second feature decides the reward and the first is noise, so their worths are 1 and 1/2."""
    policy = BanditForest(
        1, 1, epsilon=0, alpha=1, delta=0.05, subset=1, cuts=1, context_range=(0, 1), leaf_alpha=1
    )
    split = next(
        t for t in range(4, 9999, 4) if 4 * np.sqrt(np.log(4 * 2 * 2 * t**2 / 0.05) / (2 * t)) <= 0.5
    )
    settle = next(t for t in range(1, 999) if 2 * np.sqrt(np.log(4 * 2 * t**2 / 0.05) / (2 * t)) <= 1)

    def after(rounds, extra=0):
        rows = [(t % 2, t // 2 % 2) for t in range(rounds) for _ in range(2)] + [(0, 1)] * 2 * extra
        arms = [0, 1] * (rounds + extra)
        return taught(policy, SQUARE, arms, rows, [x[1] == arm for x, arm in zip(rows, arms, strict=True)])

    assert after(split - 8).policy._splits.item() == -1
    assert after(split).policy._splits.item() == 1
    agent = after(split, settle)
    assert chances_at(agent, [0, 1]).tolist() == [0, 1]
    assert (
        chances_at(agent, [0, 0]).tolist()
        == chances_at(after(split, settle - 5), [0, 1]).tolist()
        == [0.5, 0.5]
    )


def test_epoch_greedy_keeps_its_schedule_and_learns_from_uniform_choices_alone():
    bandit = bb.Bandit(LINE, EpochGreedy(exploitation=2), 1)
    explored = np.cumsum([0] + [1 + np.ceil(2 * np.sqrt(epoch / 2)) for epoch in range(1, 30)]).astype(int)
    for step in range(explored[-1] + 1):
        decision = bandit.choose([0.5])
        bandit.observe(decision, decision.arm == (step in explored))
    history = bandit.history()[explored[10] :]
    assert history.id[history.probability == 0.5].tolist() == explored[10:].tolist()
    assert set(history.arm[history.probability == 1]) == {1}


def test_weighted_rewards_estimate_the_differences_between_arms():
    rng, chances, means = np.random.default_rng(0), np.array([0.1, 0.3, 0.6]), np.array([5.0, 3, 4])
    arms = rng.choice(3, 20_000, p=chances)
    rewards = weighted_rewards(
        np.column_stack([arms, means[arms] + rng.normal(size=20_000), chances[arms]]), 3
    )
    assert (abs(rewards.mean(axis=0) - (means - 4)) < 4 * rewards.std(axis=0) / np.sqrt(20_000)).all()


class BestOfTable:
    """An exact oracle over the 3^4 rules that map four contexts to arms."""

    def fit(self, x, y):
        self.means = np.bincount(x[:, 0].astype(int), y, 4)

    def predict(self, x):
        return self.means[x[:, 0].astype(int)]


@pytest.mark.parametrize(("psi", "floor"), [(100, 1), (1, 0.2)])
def test_coordinate_descent_meets_both_constraints_for_every_rule(psi, floor):
    rng, t = np.random.default_rng(0), 3000
    arms, x = rng.integers(3, size=t), rng.integers(4, size=t)
    y = 1.0 * (rng.random(t) < rng.random((4, 3))[x, arms])
    agent = taught(
        OracleBased(BestOfTable(), psi, floor, rules=81, calls=500),
        dict.fromkeys(range(3), bb.arms.bounded(1)),
    )
    agent.learn(bb.beliefs.Feedback(0 * arms, arms, y, 1.0 * x[:, None]), awaited=False)
    mu = min(1 / 6, floor * np.sqrt(np.log(16 * t**2 * 81 / 0.05) / (3 * t)))
    share = np.bincount(arms)[arms] / t
    gains = (y - np.average(y, weights=1 / share)) / share
    rules = np.indices((3,) * 4).reshape(4, -1).T
    values = ((rules[:, x] == arms) * gains).mean(axis=1)
    chances = np.array([chances_at(agent, context) for context in range(4)])
    assert chances.min() >= mu - 1e-12
    assert (
        (1 / chances[x, rules[:, x]]).mean(axis=1) <= 6 + (values.max() - values) / (psi * mu) + 1e-9
    ).all()
    value = ((chances[x, arms] - mu) / (1 - 3 * mu) * gains).mean()
    assert 0 < values.max() - value <= 6 * psi * mu
    assert chances.argmax(axis=1).tolist() == rules[values.argmax()].tolist()


def test_a_late_reward_keeps_the_chance_that_its_decision_had():
    bandit, rng = bb.Bandit(LINE, OracleBased(), 1), np.random.default_rng(0)
    for x in rng.random((150, 1)):
        if (decision := bandit.choose(x)).id >= 30:
            bandit.observe(decision.id - 30, rng.random())
    kept = bandit._agent.policy._records.rows[:120, 2]
    assert len(set(kept)) > 3
    np.testing.assert_allclose(kept, bandit.history().probability[:120])


def test_trees_predict_as_scikit_learn_does():
    x, rng = Random(0).random((200, 3)), Random(1)
    forest = RandomForestRegressor(3, random_state=0).fit(x, rng.random((200, 2)))
    np.testing.assert_allclose(Trees.of(forest).scores(x + 0.01) / 3, forest.predict(x + 0.01))


@pytest.mark.parametrize("kind", [EpochGreedy, OracleBased])
@pytest.mark.parametrize(
    "learner",
    [
        "forest",
        DecisionTreeClassifier(max_depth=2),
        KNeighborsRegressor(40),
        KNeighborsClassifier(40),
        make_pipeline(PolynomialFeatures(2), StandardScaler(), LogisticRegression()),
    ],
    ids=str,
)
def test_any_learner_will_do_and_is_replayed_alike(kind, learner, tmp_path):
    def opened():
        return bb.Bandit(LINE, kind(learner), 1, store=tmp_path / "study.sqlite")

    rng, at = np.random.default_rng(0), np.linspace(0, 1, 21)[[1, 10, 19], None]
    with opened() as bandit:
        for x in rng.random((12, 1)):
            bandit.observe(bandit.choose(x), 1)
        for arm in range(2):
            bandit.update(arm, middle(x := rng.random((200, 1)))[:, arm], x)
        while kind is EpochGreedy and not bandit._agent.policy._left:
            bandit.choose([0.5])
        chances = [bandit.probabilities(x).values for x in at]
    assert np.argmax(chances, axis=1).tolist() == [1, 0, 1]
    with opened() as bandit:
        np.testing.assert_array_equal([bandit.probabilities(x).values for x in at], chances)


def test_a_missing_scikit_learn_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ValueError, match='needs scikit-learn, the extra "learners"'):
        bb.Bandit(LINE, OracleBased())


@pytest.mark.validation
def test_scikit_learn_is_imported_only_when_used():
    code = "import sys, bayesbandit as bb; bb.policies.EpochGreedy(); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("policy", EVERY, ids=lambda policy: policy.name)
def test_the_second_best_arm_is_found_once_the_best_is_dropped(policy):
    bandit, rng = bb.Bandit(dict.fromkeys(range(3), bb.arms.bounded(1)), policy, 1), np.random.default_rng(0)
    for step, x in enumerate(rng.random((2500, 1))):
        if step == 2000:
            bandit.drop_arm(2)
        decision = bandit.choose(x)
        bandit.observe(decision, decision.arm / 2)
    assert (bandit.history().arm[-200:] == 1).mean() > 0.8


@pytest.mark.parametrize("learner", ["tree", KNeighborsRegressor(3)], ids=str)
def test_each_replicate_is_scored_by_its_own_rules(learner):
    rng = Random(0)
    own = [
        [best_rule(learner, rng.random((50, 2)), rng.random((50, 3)), rng) for _ in range(n)]
        for n in (2, 0, 3)
    ]
    x, wanted = rng.random((3, 2)), np.zeros((3, 3, 3))
    for row, rules in enumerate(own):
        for place, rule in enumerate(rules):
            wanted[place, row] = rule.scores(x)[row]
    np.testing.assert_allclose(Rules(own).scores(x, 3), wanted)


def test_a_forest_does_not_settle_on_a_far_worse_arm():
    """With one context, every tree has one leaf and the same rewards, so no vote can mend a hasty one."""
    environment = bb.environments.FromFunction(lambda x: x * 0 + [0.25, 0.75], contexts=np.zeros((1, 2)))
    regret = bb.simulate(SQUARE, BanditForest(), environment, 300, 200, 1, workers=1)["runs"]["regret"]
    assert (regret > 100).mean() < 0.02
