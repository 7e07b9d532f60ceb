"""Models as PyMC's users write them, against PyMC's own evaluation."""

import numpy as np
import pytensor
import pytest

import bayesbandit as bb
from bayesbandit.arms.model import read_model
from bayesbandit.arms.recognition import structure_of
from bayesbandit.arms.space import space_of
from bayesbandit.kernels.random import Random
from tests.arms.styles import STYLES, cases

pytestmark = pytest.mark.filterwarnings("ignore:.*missing values")


def densities(model, points, style):
    space, context = space_of(model), None if style.context is None else np.reshape(style.context, (1, -1))
    likelihood = sum(
        model.log_likelihood(space.values(points), np.array([style.reward]), context, output)
        for output in range(model.outputs)
    )
    return sum(space.log_prior(points)[:2]) + likelihood


@pytest.mark.parametrize(
    "name", cases("branch_on_a_parameter", "median_of_parameters", "sparse_data", "sparse_algebra", "flags")
)
@pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")
def test_densities_equal_pymcs(name):
    style = STYLES[name]
    source = style.model()
    model = read_model(source)
    space, reward = space_of(model), source[model.roles.reward.name]
    if style.context is not None:
        context = source[model.roles.context.name]
        context.set_value(np.array(style.context, context.dtype))
    free = [rv for rv in source.free_RVs if rv is not reward]
    theirs = source.compile_fn(
        source.logp([*free, *source.observed_RVs]) + source.logp([reward], jacobian=False),
        inputs=source.value_vars,
    )
    given = np.full((model.outputs,) * reward.ndim, style.reward, reward.dtype)
    if (transform := source.rvs_to_transforms[reward]) is not None:
        given = transform.forward(given, *reward.owner.inputs).eval()
    points = space.forward_draws(Random(0), 6)
    for point, ours in zip(points, densities(model, points, style), strict=True):
        pieces = {
            source.rvs_to_values[rv].name: x if "float" in rv.dtype else np.rint(x).astype(rv.dtype)
            for rv, x in zip(free, space.split(point), strict=True)
        }
        assert ours == pytest.approx(theirs(pieces | {source.rvs_to_values[reward].name: given}), rel=1e-6)


@pytest.mark.parametrize(
    "name",
    cases("binomial_with_a_price", "normal_inverse_gamma", "probit", "truncated_prior", "site_effects"),
)
def test_float32_changes_only_the_rounding_of_constants(name):
    style = STYLES[name]
    double = read_model(style.model())
    points = space_of(double).forward_draws(Random(0), 6)
    with pytensor.config.change_flags(floatX="float32"):
        single = read_model(style.model())
        assert type(structure_of(single)) is type(structure_of(double))
        assert all(p.value.dtype != "float32" for p in single.parameters)
        assert densities(single, points, style) == pytest.approx(densities(double, points, style), rel=1e-4)
        assert pytensor.config.floatX == "float32"


def test_a_stock_prior_with_no_scale_survives_float32():
    with pytensor.config.change_flags(floatX="float32"):
        bandit = bb.Bandit({"a": bb.arms.normal(), "b": bb.arms.gamma_poisson()}, seed=1)
        bandit.update(["a", "a", "b", "b"], [1, 2, 1, 2])
        assert bandit.summary()["mean"].tolist() == pytest.approx([1.5, 1.75])
