import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from scipy import stats

import bayesbandit as bb
from bayesbandit.reports.posterior.charts import _density
from bayesbandit.reports.toolkit import figures

COIN = bb.arms.beta_bernoulli()


def coins(policy=None, **options):
    bandit = bb.Bandit(dict.fromkeys(["a", "b", "c"], COIN), policy, seed=1, **options)
    bandit.update("b", [0])
    bandit.update("c", [1] * 11)
    return bandit


def lines():
    bandit = bb.Bandit(dict.fromkeys("ab", bb.arms.linear(["x", "z"], prior_sd=1, noise_sd=1)), seed=1)
    bandit.update("a", [1.0, 3.0], context=[[1, 0], [2, 0]])
    return bandit


def design(**keys):
    usual = {
        "arms": ["control", "drug"],
        "control": "control",
        "better": "higher",
        "model": {"family": "beta_bernoulli"},
        "looks": {"outcomes": [10, 20]},
        "stopping": {"superiority": 0.95},
        "scenarios": {"null": {"means": [0.3, 0.3]}, "works": {"means": [0.2, 0.8]}},
    }
    return bb.trials.Design(**usual | keys)


@pytest.fixture(scope="module")
def trials():
    designs = {"equal": design(), "adaptive": design(allocation={"rule": "thompson"})}
    return bb.trials.simulate(designs, replicates=200, seed=1)


def test_the_summary_is_the_beta_posterior():
    bandit = coins()
    bandit.drop_arm("a")
    chosen = bandit.choose().arm
    summary, posterior = bandit.summary(), stats.beta([1, 12], [2, 1])
    assert summary["rewards"].to_dict() == {"b": 1, "c": 11}
    assert summary["pending"][chosen] == summary["pending"].sum() == 1
    expected = [posterior.mean(), *posterior.interval(0.95), [1 / 91, 90 / 91]]
    np.testing.assert_allclose(summary[["mean", "lower", "upper", "prob_best"]].T, expected, atol=3e-5)


def test_a_summary_without_a_context_holds_only_counts():
    assert list(lines().summary()) == ["rewards", "pending", "inference"]


def test_densities_follow_the_posterior_up_to_its_bounds():
    figure = bb.reports.plot_posterior(coins())
    for axes, exact in zip(figure.axes, [stats.beta(1, 1), stats.beta(1, 2), stats.beta(12, 1)], strict=True):
        x, density = axes.lines[1].get_data()
        np.testing.assert_allclose(density, exact.pdf(x), atol=0.08 * density.max())


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0.7, 50), st.floats(0.7, 50), st.floats(1e-6, 1e6))
def test_a_density_integrates_to_one(alpha, beta, scale):
    x, density = _density(scale * np.random.default_rng(0).beta(alpha, beta, 2000), 0, scale)
    assert density.min() >= 0
    assert np.trapezoid(density, x) == pytest.approx(1)


@pytest.mark.parametrize(("better", "order"), [("higher", "cab"), ("lower", "bac")])
def test_the_ranking_shows_the_bandits_own_probabilities(better, order):
    bandit = coins(better=better)
    means, chances = bb.reports.plot_ranking(bandit).axes
    assert [label.get_text() for label in means.get_yticklabels()] == list(order)
    widths = [bar.get_width() for bar in chances.patches]
    np.testing.assert_allclose(widths, bandit.prob_best().sel(arm=list(order)), atol=1e-9)


def test_an_arm_keeps_its_colour_after_another_is_dropped():
    bandit = coins()
    bandit.choose_many(30)
    bandit.drop_arm("a")
    for source in (bandit, bandit.posterior(400), bandit.diagnose()):
        assert bb.reports.plot_posterior(source).axes[1].lines[1].get_color() == figures.colour(2)
        assert to_hex(bb.reports.plot_ranking(source).axes[1].patches[0].get_facecolor()) == figures.colour(2)
        assert to_hex(
            bb.reports.plot_predictive(source).axes[1].patches[0].get_facecolor()
        ) == figures.colour(2)
    line = bb.reports.plot_allocation(bandit).axes[0].lines[2]
    assert line.get_color() == figures.colour(2)
    np.testing.assert_array_equal(line.get_ydata()[1:], (bandit.history()["arm"] == "c").cumsum())


def test_a_forgetful_bandit_is_drawn_as_it_now_believes():
    bandit = bb.Bandit({"a": COIN}, bb.policies.Forgetful(bb.policies.Thompson(), discount=0.5), seed=1)
    for reward in [1] * 30 + [0] * 10:
        bandit.observe(bandit.choose(), reward)
    assert bb.reports.plot_ranking(bandit).axes[0].lines[0].get_xdata()[0] < 0.4


def test_the_response_is_the_ridge_fit():
    x = np.array([-1.0, 0.5, 2.0])
    means, chances = bb.reports.plot_response(lines(), {"z": 0, "x": x[::-1]}).axes
    slope, variance = 7 / 6, 1 / 6
    np.testing.assert_allclose(means.lines[0].get_xydata(), np.c_[x, slope * x])
    top = means.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(2 * stats.norm(slope, variance**0.5).ppf(0.975))
    best = stats.norm.cdf(np.sign(x) * slope / (variance + 1) ** 0.5)
    np.testing.assert_allclose(chances.lines[0].get_ydata(), best, atol=1e-4)
    assert means.get_xlabel() == "x"


def test_without_a_context_means_are_averaged_over_those_seen():
    draws = lines().mean_rewards()["posterior"].sel(arm="a")
    assert float(draws.mean()) == pytest.approx(1.5 * 7 / 6, abs=4 * stats.sem(draws))
    chance = bb.reports.plot_ranking(lines()).axes[1].patches[0].get_width()
    assert chance == pytest.approx(stats.norm.cdf((7 / 6) ** 0.5), abs=4 * 0.5 / len(draws) ** 0.5)


def test_the_allocation_of_sets_counts_each_arm_and_no_pass():
    arms = dict.fromkeys("abc", COIN)
    sets = bb.Bandit(bb.actions.TopK(arms, 2), bb.policies.CUCB(), seed=1)
    thrifty = bb.Bandit(bb.actions.Budget(arms, costs=1, budget=4), bb.policies.WithinBudget(), seed=1)
    for bandit, pulls in ((sets, 20), (thrifty, 4)):
        bandit.choose_many(10)
        assert sum(line.get_ydata()[-1] for line in bb.reports.plot_allocation(bandit).axes[0].lines) == pulls


def test_the_pairs_of_a_duel_are_not_ranked_as_arms():
    bandit = bb.Bandit(bb.actions.Duels(["a", "b", "c"]), bb.policies.RUCB(), seed=1)
    assert "P(best)" not in bandit._repr_html_()
    assert len(bb.reports.plot_posterior(bandit).axes) == 3
    with pytest.raises(ValueError, match="parts of an action"):
        bb.reports.plot_ranking(bandit)


def test_operating_characteristics_are_those_of_the_summary(trials):
    for result in (trials, design().exact()):
        summary = bb.trials.summary(result)
        panels = bb.reports.plot_operating_characteristics(result).axes
        for axes, metric in zip(panels, ["familywise_error", "power", "size", "mean_outcome"], strict=True):
            drawn = np.concatenate([line.get_xdata() for line in axes.lines])
            np.testing.assert_allclose(drawn, summary["value"][summary["metric"] == metric])


def test_a_trials_allocation_shows_each_arms_median(trials):
    axes = bb.reports.plot_allocation(trials, "adaptive").axes[1]
    patients = trials["runs"]["patients"].sel(design="adaptive", scenario="works")
    medians = np.quantile(patients, 0.5, axis=0, method="nearest")
    assert [line.get_xdata()[0] for line in axes.lines] == medians.tolist()
    assert [line.get_color() for line in axes.lines] == [figures.colour(0), figures.colour(1)]


def test_example_trials_and_sizes_are_drawn_from_the_runs(trials):
    lower = bb.reports.plot_trials(trials, "null", "adaptive", trials=1).axes[1]
    size = trials["runs"]["size"].sel(design="adaptive", scenario="null")
    assert sum(np.nanmax(line.get_ydata()) for line in lower.lines) == size[0]
    curve = bb.reports.plot_sample_size(trials).axes[0].lines[1]
    assert curve.get_ydata()[1] == pytest.approx(float((size == 10).mean()))


def test_false_claims_are_drawn_by_rate_and_by_null():
    exact = design().exact()
    curve, target = bb.reports.plot_false_claims(exact, 0.05).axes[0].lines
    np.testing.assert_allclose(curve.get_ydata(), exact["curve"]["familywise_error"])
    assert target.get_ydata()[0] == 0.05
    found = bb.trials.calibrate(design(), 0.04, levels=[0.2, 0.5])
    points, target = bb.reports.plot_false_claims(found).axes[0].lines
    assert points.get_xdata()[0] == found.worst["familywise_error"]
    assert target.get_xdata()[0] == 0.04


def test_the_first_policies_share_no_colour_with_the_first_arms():
    assert not {figures.colour(figures.rival(i)) for i in range(5)} & {figures.colour(i) for i in range(5)}
    assert sorted(map(figures.rival, range(20))) == list(range(20))


def test_bad_input_is_named(trials):
    plots = bb.reports
    for call, message in [
        (lambda: plots.plot_posterior([0.3]), "needs a bandit"),
        (lambda: plots.plot_posterior(coins().diagnose(), context=[1]), "pass the bandit itself"),
        (lambda: plots.plot_ranking(lines(), [[1, 2], [3, 4]]), "one is needed"),
        (lambda: plots.plot_predictive(coins(), "survival"), "no check of the kind 'survival'"),
        (lambda: plots.plot_predictive(bb.Bandit({"a": COIN})), "needs rewards"),
        (lambda: plots.plot_response(lines(), {"x": [1, 2], "z": [1, 2]}), "one feature"),
        (lambda: plots.plot_response(lines(), {"x": [1, 2]}), "lacks"),
        (lambda: plots.plot_response(coins(), {"x": [1, 2]}), "no model reads one"),
        (lambda: plots.plot_allocation(coins()), "no decisions"),
        (lambda: plots.plot_allocation(trials, "adaptiv"), "Did you mean 'adaptive'"),
        (lambda: plots.plot_operating_characteristics(trials, "work"), "Did you mean 'works'"),
        (lambda: plots.plot_sample_size(design().exact()), r"design\.simulate"),
        (lambda: plots.plot_false_claims(trials), r"design\.exact"),
        (lambda: plots.plot_trials(trials, trials=9), "trials"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
