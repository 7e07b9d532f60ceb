"""Labels and latent coordinates give every prior a density, point masses included."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

from bayesbandit.arms.model import read_model
from bayesbandit.arms.programs import Program
from bayesbandit.arms.space import space_of
from bayesbandit.kernels.random import Random


def test_small_discrete_choices_are_labels():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        parts = [
            pm.Bernoulli("a", p, shape=2),
            pm.Categorical("b", pm.math.stack([p / 2, p / 2, 1 - p])),
            pm.DiscreteUniform("c", [-1, 0], [1, 99]),
            pm.BetaBinomial("d", n=3, alpha=1, beta=p),
            pm.Poisson("e", 3),
            pm.Truncated("f", pm.Poisson.dist(3), upper=2),
            pm.Binomial("g", 2, p),
            pm.HyperGeometric("h", 10, 2, 5),
        ]
        pm.Normal("reward", sum(part.sum() for part in parts), 1)
    labels = {at: values.tolist() for at, values in space_of(read_model(model)).labels.items()}
    three = [0, 1, 2]
    assert labels == {
        1: [0, 1],
        2: [0, 1],
        3: three,
        4: [-1, 0, 1],
        6: [0, 1, 2, 3],
        8: three,
        9: three,
        10: three,
    }


def space_for(prior):
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyMC finds no one transform for some mixtures.
        pm.Normal("reward", prior().sum(), 1)
    return space_of(read_model(model))


def spike(weight, other):
    return pm.Mixture.dist([weight, 1 - weight], [pm.DiracDelta.dist(0.0), other])


normal, gamma = stats.norm.cdf, stats.gamma.cdf
# Each prior, and its distribution function.
PRIORS = {
    "spike and slab": (
        lambda: pm.Mixture("x", [0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.Normal.dist(0, 1)]),
        lambda x: 0.3 * (x >= 0) + 0.7 * normal(x),
    ),
    "batched": (
        lambda: pm.NormalMixture("x", [0.2, 0.8], [-1, 2], [1, 0.5]),
        lambda x: 0.2 * normal(x + 1) + 0.8 * normal(x, 2, 0.5),
    ),
    "supports": (
        lambda: pm.Mixture(
            "x", [0.5, 0.2, 0.3], [pm.Uniform.dist(-2, 1), pm.Gamma.dist(2, 1), pm.Beta.dist(2, 3)]
        ),
        lambda x: 0.5 * stats.uniform.cdf(x, -2, 3) + 0.2 * gamma(x, 2) + 0.3 * stats.beta.cdf(x, 2, 3),
    ),
    "hurdle": (lambda: pm.HurdleGamma("x", 0.6, 2, 1), lambda x: 0.4 * (x >= 0) + 0.6 * gamma(x, 2)),
    "censored": (
        lambda: pm.Censored("x", pm.Normal.dist(0.5, 1), 0, 1),
        lambda x: np.where(x >= 1, 1, (x >= 0) * normal(x, 0.5)),
    ),
    "nested": (
        lambda: pm.Censored(
            "x", pm.Mixture.dist([0.5, 0.5], [spike(0.4, pm.Normal.dist()), pm.Gamma.dist(2, 1)]), None, 1
        ),
        lambda x: np.where(x >= 1, 1, 0.2 * (x >= 0) + 0.3 * normal(x) + 0.5 * gamma(x, 2)),
    ),
    "custom mixture": (
        lambda: pm.CustomDist("x", 0.3, dist=lambda w, size: spike(w, pm.Normal.dist(size=size))),
        lambda x: 0.3 * (x >= 0) + 0.7 * normal(x),
    ),
    "custom clip": (
        lambda: pm.CustomDist(
            "x", 0.5, dist=lambda m, size: pm.math.clip(pm.Normal.dist(m, size=size), 0, 1)
        ),
        lambda x: np.where(x >= 1, 1, (x >= 0) * normal(x, 0.5)),
    ),
    "points only": (
        lambda: pm.Mixture("x", [0.25, 0.75], pm.DiracDelta.dist([0.0, 0.7])),
        lambda x: 0.25 * (x >= 0) + 0.75 * (x >= 0.7),
    ),
}
AT = np.array([-1, -1e-9, 0, 0.6, 1 - 1e-9, 1, 2.5])


@pytest.mark.parametrize("case", PRIORS)
def test_a_latent_density_integrates_to_the_prior_and_draws_follow_it(case):
    prior, cdf = PRIORS[case]
    space = space_for(prior)
    line = np.linspace(-20, 20, 40_001)
    points = np.stack(np.meshgrid(*(space.labels.get(i, line) for i in range(space.size))), axis=-1)
    points = points.reshape(-1, space.size).astype(float)
    mass = np.exp(space.log_prior(points)[0]) * 1e-3 ** (space.size - len(space.labels))
    assert mass @ (space.values(points)["x"][:, None] <= AT) == pytest.approx(cdf(AT), abs=1e-3)
    drawn = space.values(space.forward_draws(Random(0), 40_000))
    assert (drawn["x"][:, None] <= AT).mean(axis=0) == pytest.approx(cdf(AT), abs=4 * 0.5 / 200)
    again = space.points(drawn)
    assert space.values(again)["x"] == pytest.approx(drawn["x"], abs=1e-9)
    assert np.isfinite(space.log_prior(again)[0]).all()


def test_each_element_has_a_label_whose_weights_and_components_may_be_learnt():
    def prior():
        share, sd = pm.Beta("share", 2, 3), pm.HalfNormal("sd")
        parts = [pm.DiracDelta.dist(0.0), pm.Normal.dist([1, 2, 3], sd)]
        return pm.Normal("y", pm.Mixture("x", [1 - share, share], parts, shape=3), 2)

    space = space_for(prior)
    assert sorted(space.labels) == [2, 3, 4]
    points = space.forward_draws(Random(0), 200)
    share, sd, labels = special.expit(points[:, :1]), np.exp(points[:, 1:2]), np.rint(points[:, 2:5])
    x = labels * points[:, 5:8]
    each = stats.bernoulli.logpmf(labels, share) + stats.norm.logpdf(points[:, 5:8], [1, 2, 3], sd)
    shared = stats.beta.logpdf(share, 2, 3) + stats.halfnorm.logpdf(sd) + np.log(share * (1 - share) * sd)
    expected = (each + stats.norm.logpdf(points[:, 8:], x, 2)).sum(axis=1) + shared[:, 0]
    assert space.values(points)["x"] == pytest.approx(x)
    assert space.log_prior(points)[0] == pytest.approx(expected)
    slope = Program(space.pieces, [pytensor.grad(sum(space.prior_graphs()), space.pieces[3])])
    pieces = [np.rint(x) if i in space.discrete else x for i, x in enumerate(space.split(points, (200,)))]
    pull = ([1, 2, 3] - points[:, 5:8]) / sd**2 + labels * (points[:, 8:] - x) / 4
    assert slope(*pieces)[0] == pytest.approx(pull)


def test_a_point_mass_in_a_models_own_data_is_a_mass():
    def prior():
        share = pm.Beta("share", 1, 1)
        parts = [pm.DiracDelta.dist(0.0), pm.Normal.dist(0, 0.01)]
        pm.Mixture("earlier", [1 - share, share], parts, observed=pm.Data("data", [0, 0, 0, 0.01]))
        return share

    share = np.array([0.2, 0.7])
    evidence = space_for(prior).log_prior(special.logit(share)[:, None])[1]
    assert evidence == pytest.approx(np.log((1 - share) ** 3 * share * stats.norm.pdf(0.01, 0, 0.01)))


def test_a_mixture_of_vectors_has_one_label():
    space = space_for(lambda: pm.Mixture("x", [0.3, 0.7], pm.Dirichlet.dist([[1, 2, 3], [8, 1, 1]])))
    assert (list(space.labels), space.size) == ([0], 3)
    mean = space.values(space.forward_draws(Random(0), 10_000))["x"].mean(axis=0)
    assert mean == pytest.approx([0.61, 0.17, 0.22], abs=4 * 0.35 / 100)


def test_a_zero_inflated_count_is_a_label_of_its_own():
    space = space_for(lambda: pm.ZeroInflatedBinomial("x", 0.5, 2, 0.5))
    assert space.labels[0].tolist() == [0, 1, 2]
    assert np.exp(space.log_prior(np.arange(3.0)[:, None])[0]) == pytest.approx([0.625, 0.25, 0.125])


@pytest.mark.parametrize(
    ("prior", "coordinate"),
    [
        (lambda: pm.Gamma("x", 0.001, 0.001), stats.loggamma(0.001, np.log(1000))),
        (lambda: pm.InverseGamma("x", 0.0005, 5e-6), stats.loggamma(0.0005, -np.log(5e-6))),
        (lambda: pm.Beta("x", 1e-4, 1e-4), stats.laplace(0, 1e4)),
        (lambda: pm.LogNormal("x", 0, 1000), stats.norm(0, 1000)),
    ],
)
def test_vague_priors_are_drawn_exactly_beyond_the_range_of_floats(prior, coordinate):
    space = space_for(lambda: pm.Normal("y", 0, prior() ** 0.5))
    points = space.forward_draws(Random(0), 5000)
    sign = -1 if space.model.parameters[0].prior.owner.op.name == "invgamma" else 1
    assert stats.kstest(sign * points[:, 0], coordinate.cdf).pvalue > 1e-4
    child = stats.norm.logpdf(points[:, 1], 0, space.values(points)["x"] ** 0.5)
    far = np.abs(points[:, 0]) > 20
    assert (space.log_prior(points)[0] - child)[far] == pytest.approx(
        coordinate.logpdf(sign * points[far, 0]), abs=1e-6
    )
