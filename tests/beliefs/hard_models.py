"""One-pull models whose posteriors have modes, atoms, funnels, ridges or edges, with exact answers."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats
from scipy.special import expit, logit, ndtr
from scipy.stats import norm

from tests.beliefs.quadrature import (
    Arm,
    Case,
    curves,
    duel,
    joint,
    line,
    normal_update,
    plane,
    pooled,
    regression,
)

CASES: dict[str, Callable[[], Case]] = {}


def case(build):
    CASES[build.__name__] = build
    return build


def cases(**variants):
    """Register a function once for each named tuple of arguments."""

    def register(build):
        CASES.update({f"{build.__name__}_{name}": partial(build, *args) for name, args in variants.items()})
        return build

    return register


def sample(size, mean, sd=1.0):
    """Normal scores with exactly this average, greatest first."""
    return mean + sd * norm.isf((np.arange(size) + 0.5) / size)


def binary(successes, size):
    return (np.arange(size) < successes).astype(float)


def featured(*names):
    return pm.Model(coords={"feature": names})


def context_row(size=1):
    return pm.Data("context", np.zeros(size), dims="feature")


def normal_rival(mean, sd):
    """A conjugate arm whose posterior is Normal(mean, sd)."""
    with pm.Model() as model:
        pm.Normal("reward", pm.Normal("mu", mean, 2 * sd), 2 * sd)
    return Arm(model, {"reward": sample(3, mean, sd)}, np.array([mean]), np.zeros(1), sd)


def beta_rival(successes, size):
    with pm.Model() as model:
        pm.Bernoulli("reward", pm.Beta("p", 1, 1))
    p = line(0, 1)
    return Arm(model, {"reward": binary(successes, size)}, p, stats.binom.logpmf(successes, size, p))


# Priors at odds with the data


def robust_beta_arm():
    with pm.Model() as model:
        p = pm.Mixture("p", [0.1, 0.9], [pm.Beta.dist(1.05, 1.95), pm.Beta.dist(44, 7.7647)])
        pm.Bernoulli("reward", p)
    p = line(0, 1)
    prior = 0.1 * stats.beta.pdf(p, 1.05, 1.95) + 0.9 * stats.beta.pdf(p, 44, 7.7647)
    return Arm(model, {"reward": binary(18, 30)}, p, np.log(prior) + stats.binom.logpmf(18, 30, p))


@case
def robust_beta_mixture():
    return duel(robust_beta_arm(), beta_rival(60, 100), 0.55, 0.7)


@case
def robust_logit_normal():
    with pm.Model() as model:
        pm.Bernoulli("reward", logit_p=pm.NormalMixture("level", [0.9, 0.1], [-1.4, 0], sigma=[0.1, 2]))
    x = line(-6, 4)
    log_weights = np.log(0.9 * norm.pdf(x, -1.4, 0.1) + 0.1 * norm.pdf(x, 0, 2))
    hard = Arm(
        model, {"reward": binary(24, 60)[::-1]}, expit(x), log_weights + 24 * x - 60 * np.logaddexp(0, x)
    )
    return duel(hard, beta_rival(30, 100), 0.27, 0.42)


@case
def robust_normal_mixture():
    with pm.Model() as model:
        pm.Normal("reward", pm.NormalMixture("mu", [0.8, 0.2], [0, 0], sigma=[0.05, 10]), 1)
    evidence, means, sds = normal_update(0, np.array([0.05, 10]), 0.55, 40**-0.5)
    hard = Arm(model, {"reward": sample(40, 0.55)}, means, np.log([0.8, 0.2]) + evidence, sds)
    return duel(hard, normal_rival(0.25, 0.1), 0.2, 0.6)


@case
def commensurate():
    with pm.Model() as model:
        earlier = pm.Normal("earlier", 0, 10)
        pm.Normal("earlier_average", earlier, 0.05, observed=0.0)
        pm.Normal("reward", pm.Normal("mu", earlier, tau=pm.Gamma("precision", 0.1, 0.0001)), 1)
    log_precision, earlier_sd = line(-25, 14, 2000), normal_update(0, 10, 0, 0.05)[2]
    evidence, means, sds = normal_update(0, np.hypot(earlier_sd, np.exp(-log_precision / 2)), 0.4, 50**-0.5)
    log_prior = 0.1 * log_precision - 0.0001 * np.exp(log_precision)
    hard = Arm(model, {"reward": sample(50, 0.4)}, means, log_prior + evidence, sds)
    return duel(hard, normal_rival(0.2, 0.05), 0.1, 0.4)


@case
def beyond_truncation():
    with pm.Model() as model:
        pm.Normal("reward", pm.TruncatedNormal("mu", 0, 1, lower=-1, upper=1), 1)
    mu = line(0.5, 1)
    hard = Arm(model, {"reward": sample(60, 2.5)[::-1]}, mu, norm.logpdf(mu) - 30 * (mu - 2.5) ** 2)
    return duel(hard, normal_rival(0.99, 0.005), 0.975, 0.995)


@case
def thirty_prior_sds_away():
    with pm.Model() as model:
        pm.Logistic("reward", pm.Normal("mu", 0, 1), 0.5)
    mu, y = line(28, 32), sample(60, 30, 0.9)
    hard = Arm(model, {"reward": y}, mu, norm.logpdf(mu) + stats.logistic.logpdf(y[:, None], mu, 0.5).sum(0))
    return duel(hard, normal_rival(29.55, 0.1), 29.5, 29.75)


@case
def vague_normal():
    with pm.Model() as model:
        pm.Normal("reward", pm.Normal("mu", 0, 1e4), tau=pm.Gamma("precision", 0.001, 0.001))
    y, log_precision = np.array([141.0, 141.1, 152, 128, 160]), line(-25, 3, 2000)
    precision = np.exp(log_precision)
    evidence, means, sds = normal_update(0, 1e4, y.mean(), (5 * precision) ** -0.5)
    evidence += (0.001 + 2) * log_precision - (0.001 + 2.5 * y.var()) * precision
    return duel(Arm(model, {"reward": y}, means, evidence, sds), normal_rival(140, 2), 135, 150)


@case
def vague_logit():
    with pm.Model() as model:
        pm.Bernoulli("reward", logit_p=pm.Normal("level", 0, 1e4))
    x = line(-20, 3)
    log_weights = norm.logpdf(x, 0, 1e4) + 2 * x - 40 * np.logaddexp(0, x)
    return duel(
        Arm(model, {"reward": binary(2, 40)[::-1]}, expit(x), log_weights), beta_rival(2, 60), 0.02, 0.08
    )


# Atoms and discrete choices


@cases(
    four_wide=([1, 0.15, 0, 0.2], 100, 0),
    four=([1, 0.15, 0, 0.2], 10, 0),
    eight_wide=([1, 0.15, 0, 0.2, 0, -0.16, 0, 0.17], 100, 0),
    eight=([1, 0.15, 0, 0.2, 0, -0.14, 0, 0.13], 10, 0),
    correlated=([1, 0.2, 0.2, 0], 10, 0.97),
)
def spike_and_slab(slopes, slab_sd, correlation):
    size, rng = len(slopes), np.random.default_rng(1)
    names = [f"x{i}" for i in range(size)]
    with featured(*names) as model:
        included = pm.Bernoulli("included", 0.5, dims="feature")
        pm.Normal("reward", context_row(size) @ (included * pm.Normal("slab", 0, slab_sd, dims="feature")), 1)
    x, noise = rng.normal(size=(600, size)), rng.normal(size=600)
    x[:, 2] = correlation * x[:, 1] + np.sqrt(1 - correlation**2) * x[:, 2]
    y = x @ slopes + noise - x @ np.linalg.lstsq(x, noise)[0]  # Least squares gives exactly `slopes`.
    subsets, at = np.array(list(itertools.product([0, 1], repeat=size))), np.arange(size) % 2.0
    evidence, mean, covariance = regression(x, y, slab_sd * subsets, 1)
    order = np.argsort(y * x[:, 1])  # At first the second slope looks negative.
    data = {"reward": y[order]} | dict(zip(names, x[order].T, strict=True))
    hard = Arm(model, data, mean @ at, evidence, np.sqrt(covariance @ at @ at))
    context = dict(zip(names, at.tolist(), strict=True))
    return duel(hard, normal_rival(0.25, 0.05), 0.1, 0.3, context=context)


def atom_at_zero(model, mass, density, average):
    """100 rewards with unit noise, whose mean has a prior `mass` at 0 and otherwise this `density`."""
    mu = line(-1, 1)
    mu, prior = np.r_[0, mu], np.r_[mass, density(mu) * (mu[1] - mu[0])]
    return Arm(model, {"reward": sample(100, average)}, mu, np.log(prior + 1e-300) - 50 * (mu - average) ** 2)


def point_null_arm():
    with pm.Model() as model:
        parts = [pm.DiracDelta.dist(0.0), pm.Normal.dist(0, 1)]
        pm.Normal("reward", pm.Mixture("mu", [0.5, 0.5], parts, default_transform=None), 1)
    return atom_at_zero(model, 0.5, lambda mu: 0.5 * norm.pdf(mu), 0.2)


@case
def point_null():
    return duel(point_null_arm(), normal_rival(0.05, 0.03), 0.001, 0.2)


@case
def censored_prior():
    with pm.Model() as model:
        pm.Normal("reward", pm.Censored("mu", pm.Normal.dist(0, 1), lower=0, upper=None), 1)
    hard = atom_at_zero(model, 0.5, lambda mu: norm.pdf(mu) * (mu > 0), 0.2)
    return duel(hard, normal_rival(0.05, 0.03), 0.001, 0.2)


@case
def hurdle_prior():
    with pm.Model() as model:
        pm.Normal("reward", pm.HurdleGamma("mu", psi=0.3, alpha=2, beta=3, default_transform=None), 1)
    hard = atom_at_zero(model, 0.7, lambda mu: 0.3 * stats.gamma.pdf(mu, 2, scale=1 / 3), 0.2)
    return duel(hard, normal_rival(0.05, 0.03), 0.001, 0.2)


def spending_arm(unit):
    """80 zeros and then 20 amounts. The posterior mean of an amount is 50 units."""
    with pm.Model() as model:
        buys, amount = pm.Beta("buys", 1, 1), pm.Normal("amount", 50 * unit, 20 * unit)
        pm.Deterministic("mean_reward", buys * amount)
        parts = [pm.DiracDelta.dist(0.0), pm.Normal.dist(amount, 20 * unit)]
        pm.Mixture("reward", pt.stack([1 - buys, buys]), parts)
    p, y = line(0, 1), unit * np.r_[np.zeros(80), sample(20, 50, 20)]
    return Arm(model, {"reward": y}, 50 * unit * p, stats.binom.logpmf(20, 100, p), 20 * unit * p / 21**0.5)


@cases(small_unit=(1e-4,), large_unit=(100,))
def reward_with_atom(unit):
    return duel(spending_arm(unit), normal_rival(9 * unit, unit), 8 * unit, 12 * unit)


@case
def model_averaging():
    shapes = np.array([[0, 0.1, 0.3, 1], [0, 0.7, 1, 0.8], [0, 1, 0.5, 0.1]])
    means = {"placebo": 0, "low": 0.7, "middle": 0.4, "high": 0.85}
    with pm.Model(coords={"arm": list(means)}) as model:
        shape = pt.as_tensor(shapes)[pm.Categorical("curve", [0.5, 0.1, 0.4])]
        pm.Normal("reward", pm.Normal("placebo", 0, 2) + pm.Normal("effect", 0, 2) * shape, 1, dims="arm")
    rewards = {arm: sample(20, mean) for arm, mean in means.items()}
    return curves(model, rewards, shapes, np.log([0.5, 0.1, 0.4]), [("low", 0.5), ("high", 0.7)])


@case
def change_point():
    with featured("day") as model:
        rates = pm.Gamma("rates", 2, 0.5, shape=2)
        pm.Poisson("reward", pt.switch(context_row()[0] < pm.DiscreteUniform("change", 1, 59), *rates))
    day = np.arange(60)
    y = np.r_[np.tile([1, 3, 2, 2], 4), np.tile([7, 5, 6, 6], 3), np.tile([2, 1, 3, 2, 2], 4), [6, 5, 7] * 4]
    y[28:48] += [1, 0, 0, 1] * 5
    before = day < np.arange(1, 60)[:, None]
    sides = np.array([before, ~before])
    shapes, rates = 2 + sides @ y, 0.5 + sides.sum(-1)
    evidence, side = (special.gammaln(shapes) - shapes * np.log(rates)).sum(0), before[:, 35]
    shape, rate, mean = np.where(side, *shapes)[:, None], np.where(side, *rates)[:, None], line(0, 12, 6000)
    log_weights = special.logsumexp(evidence[:, None] + stats.gamma.logpdf(mean, shape, scale=1 / rate), 0)
    hard = Arm(model, {"reward": y, "day": day}, mean, log_weights)
    return duel(hard, normal_rival(3.7, 0.1), 3.2, 4.2, context={"day": 35.0})


@case
def unknown_binomial_size():
    with pm.Model() as model:
        size = pm.DiscreteUniform("size", 1, 200)
        pm.Deterministic("mean_reward", 1.0 * size)
        pm.Binomial("reward", size, pm.Beta("p", 1, 1))
    y, n = np.array([14, 16, 17, 18, 19, 20, 20, 21, 23, 24, 25, 27]), np.arange(27, 201)
    log_weights = np.log(special.comb(n, y[:, None])).sum(0) + special.betaln(
        1 + y.sum(), 1 + 12 * n - y.sum()
    )
    return duel(Arm(model, {"reward": y}, n, log_weights), normal_rival(60, 5), 40.5, 100.5)


# Hierarchies


def baskets(*counts):
    return {f"a{i}": binary(*own) for i, own in enumerate(counts)}


@case
def berry_basket():
    rewards = baskets((1, 20), (1, 20), (9, 35), (10, 35))
    with pm.Model(coords={"arm": list(rewards)}) as model:
        mu, variance = pm.Normal("mu", -1.34, 10), pm.InverseGamma("variance", 0.0005, 5e-6)
        theta = pm.Normal("theta", mu, pt.sqrt(variance), dims="arm")
        pm.Bernoulli("reward", logit_p=theta + logit(0.3), dims="arm")
    u, log_variance = plane((-5.5, 5.5), (-15, 10), 6000)
    centre, sd = -1.5 + 0.3 * np.sinh(u), np.exp(log_variance / 2)
    log_prior = norm.logpdf(centre - logit(0.3), -1.34, 10) + np.log(np.cosh(u))
    log_prior -= 0.0005 * log_variance + 5e-6 / sd**2
    cdf, tails = partial(norm.cdf, loc=centre, scale=sd), [(arm, 0.1) for arm in rewards]
    return pooled(model, rewards, log_prior, centre, sd, cdf, (-11, 2), tails, binary=True, cells=160)


@case
def exnex():
    rewards = baskets((9, 20), (2, 20), (3, 25), (1, 15), (6, 15))
    with pm.Model(coords={"arm": list(rewards)}) as model:
        shared = pm.Normal("shared", pm.Normal("mu", -1.7, 2.5), pm.HalfNormal("tau", 0.5), dims="arm")
        own, exchangeable = pm.Normal("own", -1.7, 2.8, dims="arm"), pm.Bernoulli("ex", 0.5, dims="arm")
        pm.Bernoulli("reward", logit_p=pt.switch(exchangeable, shared, own), dims="arm")
    mu, tau = plane((-12, 9), (0, 2.5), 15_000)
    log_prior, tails = norm.logpdf(mu, -1.7, 2.5) + norm.logpdf(tau, 0, 0.5), [("a0", 0.35), ("a3", 0.1)]

    def cdf(x):
        return (ndtr((x - mu) / tau) + ndtr((x + 1.7) / 2.8)) / 2

    return pooled(model, rewards, log_prior, mu, tau, cdf, (-11, 3), tails, binary=True, cells=160)


@cases(centred_8=(8, True), noncentred_8=(8, False), centred_30=(30, True), noncentred_30=(30, False))
def funnel(arms, centred):
    averages = sample(arms, 0.3, 0.4) + 0.6 * (np.arange(arms) == 0)
    rewards = {f"a{i}": sample(4 + i % 3, average) for i, average in enumerate(averages)}
    with pm.Model(coords={"arm": list(rewards)}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 1)
        theta = pm.Normal("theta", mu, tau, dims="arm") if centred else mu + tau * pm.Normal("z", dims="arm")
        pm.Normal("reward", theta, 1, dims="arm")
    reach = (8 / arms) ** 0.7
    mu, tau = plane((0.3 - 2 * reach, 0.3 + 2 * reach), (0, 3 * reach), 200_000 // arms)
    log_prior, cdf = norm.logpdf(mu, 0, 5) - np.log1p(tau**2), partial(norm.cdf, loc=mu, scale=tau)
    tails = [("a0", 0.7), (f"a{arms - 1}", 0.2)]
    return pooled(model, rewards, log_prior, mu, tau, cdf, (-2.5, 4), tails, binary=False)


@cases(twenty=(20, 12), fifty=(50, 4))
def beta_hierarchy(arms, pulls):
    sizes = pulls + np.arange(arms) % 4
    successes = np.random.default_rng(2).binomial(sizes, np.linspace(0.6, 0.15, arms))
    rewards = baskets(*zip(successes, sizes, strict=True))
    with pm.Model(coords={"arm": list(rewards)}) as model:
        phi, kappa = pm.Uniform("phi", 0, 1), pt.exp(pm.Exponential("log_kappa", 1.5))
        pm.Bernoulli("reward", pm.Beta("theta", phi * kappa, (1 - phi) * kappa, dims="arm"), dims="arm")
    phi, log_kappa = plane((0.1, 0.7), (0, 10), 1500)
    a, b = np.array([phi, 1 - phi]) * np.exp(log_kappa)
    sd, tails = np.sqrt(1 / a + 1 / b), [("a0", 0.5), (f"a{arms - 1}", 0.25)]

    def cdf(x):  # The end cells hold the tails, which are long on this scale.
        return np.select([x <= -9, x >= 9], [0, 1], special.betainc(a, b, expit(x)))

    return pooled(model, rewards, -1.5 * log_kappa, logit(phi), sd, cdf, (-9, 9), tails, binary=True)


@case
def horseshoe():
    rewards = {f"a{i}": sample(10, mean) for i, mean in enumerate([0.95, 0.75, 0.2, 0.1, 0, -0.1, -0.3, 0])}
    with pm.Model(coords={"arm": list(rewards)}) as model:
        scales = pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("local", 1, dims="arm")
        pm.Normal("reward", scales * pm.Normal("z", dims="arm"), 1, dims="arm")
    tau, local = np.exp(line(-12, 3, 45)), np.exp(line(-12, 16, 70))

    def cdf(x):
        return ndtr((x / tau)[..., None] / local) @ special.softmax(-np.log(local + 1 / local))

    log_prior, tails = -np.log(tau / 0.1 + 0.1 / tau), [("a0", 0.3), ("a1", 0.1)]
    return pooled(model, rewards, log_prior, 0, tau, cdf, (-2.5, 3), tails, binary=False, cells=1000)


# Several modes from the likelihood


@case
def cauchy_clusters():
    with pm.Model() as model:
        pm.Cauchy("reward", pm.Deterministic("mean_reward", pm.Normal("centre", 0, 10)), 0.5)
    mu, y = line(-10, 10), np.r_[sample(10, 4, 0.3), sample(10, -4, 0.25)]
    log_weights = norm.logpdf(mu, 0, 10) - np.log1p(4 * (y[:, None] - mu) ** 2).sum(0)
    return duel(Arm(model, {"reward": y}, mu, log_weights), normal_rival(0, 1), -3.9, 0)


@case
def sign_ambiguity():
    rewards = {"square": sample(60, 4), "line": sample(2, 4, 5)}
    with pm.Model(coords={"arm": list(rewards)}) as model:
        theta = pm.Normal("theta", 0.25, 1)
        pm.Normal("reward", pt.stack([theta**2, 4 + theta]), [1, 5], dims="arm")
    theta = line(-3, 3)
    log_weights = norm.logpdf(theta, 0.25, 1) - 30 * (theta**2 - 4) ** 2 - theta**2 / 25
    return joint(model, rewards, [theta**2, 4 + theta], log_weights, [("square", 4), ("line", 4)])


@case
def aliased_frequency():
    with featured("day") as model:
        pm.Normal("reward", pt.cos(pm.Uniform("frequency", 0, 10) * context_row()[0]), 0.5)
    day, frequency = np.arange(30.0, 0, -1), line(0, 10)
    y = np.cos(1.1 * day) + np.random.default_rng(3).normal(0, 0.5, 30)
    log_weights = -2 * ((y - np.cos(np.outer(frequency, day))) ** 2).sum(1)
    hard = Arm(model, {"reward": y, "day": day}, np.cos(0.3 * frequency), log_weights)
    return duel(hard, normal_rival(0.4, 0.1), -0.3, 0.5, context={"day": 0.3})


@case
def label_switching():
    with pm.Model() as model:
        w, mu = pm.Beta("w", 2, 2), pm.Normal("mu", 0, 5, shape=2)
        pm.NormalMixture("reward", pt.stack([w, 1 - w]), mu, sigma=1)
    y, (a, b) = np.r_[sample(10, 2), sample(16, -2)], plane((-4.5, 0.5), (-0.5, 4.5), 6000)
    w = line(0, 1, 150)[:, None]  # By symmetry, the mode with a < b gives the posterior of the mean.
    log_weights = np.log(w * (1 - w)) - (a**2 + b**2) / 50
    log_weights += sum(np.log(w * norm.pdf(x, a) + (1 - w) * norm.pdf(x, b)) for x in y)
    hard = Arm(model, {"reward": y}, (w * a + (1 - w) * b).ravel(), log_weights.ravel())
    return duel(hard, normal_rival(-0.6, 0.2), -0.8, 0)


@case
def unequal_labels():
    with pm.Model() as model:
        pm.NormalMixture("reward", [0.3, 0.7], pm.Normal("mu", 0, 5, shape=2), sigma=1)
    y, (a, b) = np.r_[sample(15, 3), sample(16, -3)], plane((-5, 5), (-5, 5))
    log_weights = sum(
        np.log(0.3 * np.exp(-((x - a) ** 2) / 2) + 0.7 * np.exp(-((x - b) ** 2) / 2)) for x in y
    )
    hard = Arm(model, {"reward": y}, 0.3 * a + 0.7 * b, log_weights - (a**2 + b**2) / 50)
    return duel(hard, normal_rival(0, 0.3), -1.2, 0)


# Edges, ridges and weak identification


@case
def uniform_rewards():
    with pm.Model() as model:
        pm.Uniform("reward", 0, pm.LogNormal("upper", 0, 1))

    def arm(y):  # Each reward rules out most of the posterior before it.
        upper = line(y.max(), 3 * y.max())
        return Arm(model, {"reward": y}, upper / 2, stats.lognorm.logpdf(upper, 1) - len(y) * np.log(upper))

    return duel(arm(np.geomspace(0.05, 40, 25)), arm(np.linspace(1, 39, 15)), 20.3, 21.5)


@case
def censored_weibull():
    with pm.Model() as model:
        pm.Weibull("reward", pm.LogNormal("shape", 0, 0.5), pm.LogNormal("scale", np.log(12), 1.5))
    log_shape, log_scale = plane((-2.5, 2.5), (0.5, 11))
    shape, log_prior = (
        np.exp(log_shape),
        norm.logpdf(log_shape, 0, 0.5) + norm.logpdf(log_scale, np.log(12), 1.5),
    )

    def arm(survivors, *events):
        log_hazards = shape * (np.log([6, *events])[:, None] - log_scale)  # Cumulative, and 6 censors.
        log_weights = (log_shape + log_hazards[1:] - np.exp(log_hazards[1:])).sum(0)
        log_weights += log_prior - survivors * np.exp(log_hazards[0])
        y = np.r_[np.full(survivors, 6.0), events]
        means = np.exp(log_scale) * special.gamma(1 + 1 / shape)
        return Arm(model, {"reward": y, "censored": y == 6}, means, log_weights)

    return duel(arm(28, 5.1, 0.7), arm(26, 5.5, 4, 2.2, 1.5), 30, 150)


@case
def weak_emax():
    doses, means = np.array([0.0, 10, 30, 100]), {"placebo": 0, "10 mg": 0.3, "30 mg": 0.2, "100 mg": 0.35}
    with pm.Model(coords={"arm": list(means)}) as model:
        shape = doses / (pm.LogNormal("half_dose", np.log(30), 3) + doses)
        pm.Normal("reward", pm.Normal("placebo", 0, 2) + pm.Normal("effect", 0, 2) * shape, 1, dims="arm")
    z, rewards = line(-6, 6, 400), {arm: sample(25, mean) for arm, mean in means.items()}
    shapes = doses / (30 * np.exp(3 * z[:, None]) + doses)
    return curves(model, rewards, shapes, norm.logpdf(z), [("10 mg", 0.25), ("100 mg", 0.4)])


@case
def separable_logistic():
    with featured("x") as model:
        pm.Bernoulli(
            "reward", logit_p=pm.Normal("level", 0, 25) + pm.Normal("slope", 0, 25) * context_row()[0]
        )
    x, (level, slope) = np.r_[-2:-0.3:12j, 0.5:2:12j], plane((-80, 60), (0, 130))
    log_weights = -(level**2 + slope**2) / 1250
    log_weights -= sum(np.logaddexp(0, -np.sign(own) * (level + slope * own)) for own in x)
    hard = Arm(model, {"reward": 1.0 * (x > 0), "x": x}, expit(level + 0.2 * slope), log_weights)
    return duel(hard, beta_rival(12, 20), 0.05, 0.99, context={"x": 0.2})


@case
def product_ridge():
    rewards = {"product": sample(200, 1.5), "factor": sample(2, 1, 5)}
    with pm.Model(coords={"arm": list(rewards)}) as model:
        a, b = pm.Normal("a", 0.5, 2), pm.Normal("b", 0, 2)
        pm.Normal("reward", pt.stack([a * b, a]), [1, 5], dims="arm")
    a, product = plane((-10, 11), (1, 2))
    log_prior = norm.logpdf(a, 0.5, 2) + norm.logpdf(product / a, 0, 2) - np.log(np.abs(a))
    log_weights = log_prior - 100 * (product - 1.5) ** 2 - (a - 1) ** 2 / 25
    return joint(model, rewards, [product, a], log_weights, [("factor", 0), ("factor", 2.5)])
