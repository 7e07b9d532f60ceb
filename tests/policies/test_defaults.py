"""Defaults that must suit the problem's level, unit, size and horizon."""

import numpy as np
import pytest

import bayesbandit as bb
from bayesbandit import environments as env
from bayesbandit import planning, policies
from bayesbandit.policies import GLMUCB, Gittins, Greedy, LinRel, LinUCB, OracleBased, Softmax, Thompson
from tests.policies.ordinary import PROBLEMS, regret_shares

COIN = bb.arms.beta_bernoulli(1, 1)


def regret(arms, policy, truth, horizon, replicates):
    return bb.simulate(arms, policy, truth, horizon, replicates, 1, workers=1)["runs"]["regret"].values[0]


def test_optimism_under_a_log_link_does_as_well_as_thompson_at_means_near_100():
    arms = dict.fromkeys("abc", bb.arms.poisson_regression(3, 3, intercept=True))
    truth = env.GLM(0.1 * np.eye(3), "log", intercepts=np.log([95, 100, 105]))
    ours, thompson, uniform = (
        regret(arms, policy, truth, 400, 4) for policy in (GLMUCB(), Thompson(), policies.Uniform())
    )
    assert ours.mean() < 1.5 * thompson.mean()
    assert ours.max() < 0.2 * uniform.mean()


@pytest.mark.parametrize("kind", [LinUCB, LinRel])
def test_least_squares_refuses_rewards_of_unknown_size_unless_told_their_noise(kind):
    for model, mend in (
        (bb.arms.poisson_regression(3, 3), "GLMUCB"),
        (bb.arms.gamma_poisson(1, 1), "BayesUCB"),
    ):
        with pytest.raises(ValueError, match=f"{kind.__name__} needs a linear model or bounded.*Use {mend}"):
            bb.Bandit(dict.fromkeys("ab", model), kind())
        assert bb.Bandit(dict.fromkeys("ab", model), kind(noise_sd=10)).policy.noise_sd == 10


def test_least_squares_rescales_bounded_rewards(index_after):
    """Three rewards that sum to 0.6 of the range: 0.6 / (1 + 3) + 1 / sqrt(1 + 3) of it."""
    model = bb.arms.beta_binomial(1000, 1, 1)
    assert index_after(LinUCB(), [[100, 200, 300]], model) == pytest.approx([650])
    assert index_after(LinUCB(noise_sd=10), [[100, 200, 300]], model) == pytest.approx([155])


@pytest.mark.parametrize("kind", [LinUCB, LinRel, GLMUCB])
def test_the_unit_of_a_covariate_changes_no_choice_under_a_link(kind):
    def run(unit):
        truth = env.GLM(np.eye(2) / unit, contexts=lambda rng, count: unit * rng.standard_normal((count, 2)))
        return regret(
            dict.fromkeys("ab", bb.arms.logistic(2, 1 / unit, intercept=False)), kind(), truth, 60, 2
        )

    np.testing.assert_allclose([run(2.0**-10), run(2.0**14)], [run(1)] * 2)


@pytest.mark.parametrize("kind", [policies.UserLinUCB, policies.GOBLin, policies.CLUB, policies.COFIBA])
@pytest.mark.parametrize("changing", [False, True])
def test_the_units_of_items_features_change_no_choice(kind, changing):
    changing = changing and kind is not policies.COFIBA

    def run(units):
        rng = np.random.default_rng(0)
        items = rng.normal(size=(4, 2))
        space = bb.actions.Users(
            2, 4, None if changing else units * items, features=2 if changing else None, graph=[(0, 1)]
        )
        bandit = bb.Bandit(space, kind(), 1)
        for user in [0, 1] * 20:
            items = rng.normal(size=(4, 2)) if changing else items
            decision = bandit.choose((user, units * items) if changing else user)
            bandit.observe(decision, items[decision.arm, user] + rng.normal())
        return bandit.history().arm.tolist(), bandit.state()["weights"] * units

    (plain, weights), (scaled, same) = run(np.ones(2)), run(np.array([1e-3, 2e4]))
    assert plain == scaled
    np.testing.assert_allclose(weights, same)


@pytest.mark.parametrize("kind", [Greedy, Softmax])
def test_an_arm_is_not_judged_by_the_mean_of_a_flat_prior(kind, chances_after):
    flat, firm = bb.arms.normal(0, 1e6, 10), bb.arms.normal(0, 1, 10)
    assert chances_after(kind(), [[140, 150], []], flat).tolist() == [0, 1]
    assert chances_after(kind(flat_first=False), [[140, 150], []], flat)[0] > 0.99
    assert chances_after(kind(), [[140, 150], []], [flat, firm])[0] > 0.99
    bandit = bb.Bandit(dict.fromkeys("abc", bb.arms.linear(1, 1e6, 10, intercept=True)), kind(), 1)
    assert sorted(bandit.choose_many(6, context=np.arange(6.0)[:, None]).arm) == list("aabbcc")


@pytest.mark.parametrize("policy", [policies.KernelUCB(), Greedy(), LinUCB()], ids=lambda policy: policy.name)
def test_a_learned_noise_serves_small_rewards_as_it_does_large_ones(policy):
    shares = [
        regret_shares(policy, PROBLEMS[f"stock linear-{scale}"], 300).mean() for scale in ("small", "large")
    ]
    assert max(shares) < 0.5


@pytest.mark.parametrize("noise_stated", [False, True])
def test_a_process_with_no_stated_prior_is_alike_at_any_level_and_unit(noise_stated):
    def posterior(level, unit):
        space = bb.actions.Box((0, 1)).with_gp(noise_sd=0.1 * unit if noise_stated else None)
        bandit = bb.Bandit(space, seed=1)
        for x in np.linspace(0, 1, 12):
            bandit.update(x, level + unit * (np.cos(37 * x) / 10 - (x - 0.7) ** 2))
        marginals = bandit._agent.belief.marginals(np.array([[0.33]]))
        return (marginals.mean().item() - level) / unit, marginals.variance().item() / unit**2

    np.testing.assert_allclose(
        [posterior(5000, 300), posterior(0.001, 0.0005)], [posterior(0, 1)] * 2, rtol=1e-5
    )


def test_gittins_looks_as_far_ahead_as_the_run(index_after):
    def index(policy, **options):
        return index_after(policy, [[1, 0, 0]], COIN, **options)[0]

    assert index(Gittins()) == pytest.approx(planning.gittins_bernoulli(2, 3, 0.99))
    assert index(Gittins(), horizon=30) == pytest.approx(planning.gittins_bernoulli(2, 3, 1, 30))
    assert index(Gittins(), horizon=20_000) == pytest.approx(
        planning.chick_gans(0.4, 0.04, 0.2, 1 - 1 / 20_000)
    )
    assert index(Gittins(adaptive=False), horizon=20_000) == index(Gittins())


def test_bins_refuse_more_features_than_the_horizon_can_fill():
    arms = dict.fromkeys("ab", bb.arms.bounded(8))
    with pytest.raises(ValueError, match="UCBogram learns each bin apart, and 2,000 decisions are too few"):
        bb.Bandit(arms, policies.UCBogram(), horizon=2000)
    assert bb.Bandit(arms, policies.UCBogram(), horizon=20_000).choose(np.zeros(8)).arm in arms


@pytest.mark.validation
@pytest.mark.parametrize("kind", [Gittins, policies.PARDI])
def test_indices_do_no_worse_than_thompson_over_a_long_horizon(kind):
    arms, truth = dict.fromkeys("abc", COIN), env.Bernoulli([0.45, 0.5, 0.55])
    ours, thompson = (regret(arms, policy, truth, 20_000, 100) for policy in (kind(), Thompson()))
    assert ours.mean() < thompson.mean() + 3 * np.std(ours - thompson) / 10


@pytest.mark.validation
@pytest.mark.parametrize("kind", [OracleBased, policies.EpochGreedy, policies.BanditForest])
def test_trees_learn_where_two_arms_swap(kind):
    truth = env.FromFunction(
        lambda x: np.where(x > 0.5, [0.4, 0.6], [0.6, 0.4]),
        contexts=lambda rng, count: rng.random((count, 1)),
    )
    shares = regret(dict.fromkeys("ab", bb.arms.bounded(1)), kind(), truth, 40_000, 8) / 4000
    assert shares.mean() < 0.2  # A tree that is told to have 8 leaves reaches 0.17.


@pytest.mark.validation
def test_a_narrow_peak_beside_a_broad_one_is_found_in_every_run():
    """Staying on the broad peak has a share of 0.49."""
    assert regret_shares(policies.HOO(), PROBLEMS["two peaks-unit"], 3000, 20).max() < 0.2


@pytest.mark.parametrize("kind", [LinUCB, LinRel])
def test_least_squares_on_a_stock_glm_ignores_the_level_and_unit_of_a_covariate(kind, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 2)), rng.integers(2, size=60)

    def choices(level, unit, batch):
        arms, store = dict.fromkeys("ab", bb.arms.logistic(2)), tmp_path / f"{level}-{batch}.sqlite"
        with bb.Bandit(arms, kind(), 1, store=store) as bandit:
            for arm, part in zip("ab", (slice(0, 30), slice(30, 60)), strict=True):
                bandit.update(arm, y[part], level + unit * x[part])
        with bb.Bandit(arms, store=store) as bandit:
            rows = level + unit * x[60:]
            return (
                list(bandit.choose_many(30, context=rows).arm)
                if batch
                else [bandit.choose(row).arm for row in rows]
            )

    assert (
        choices(0, 1, False)
        == choices(0, 1, True)
        == choices(20_000, 4000, True)
        == choices(0.002, 0.001, False)
    )


@pytest.mark.parametrize("kind", [policies.InformationDirected, Gittins, policies.BayesUCB, Softmax])
def test_a_posterior_too_wide_for_floating_point_is_tried(kind):
    arms = dict.fromkeys("abc", bb.arms.normal_gamma(0, 1e-6, 0.001, 0.001))
    bandit, rng = bb.Bandit(arms, kind(), 1, horizon=10_000), np.random.default_rng(0)
    for _ in range(12):
        decision = bandit.choose()
        bandit.observe(decision, rng.normal(145, 10))
    assert set(bandit.history().arm) == set(arms)
