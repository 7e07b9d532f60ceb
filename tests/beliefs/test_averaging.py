"""Weights on a few contexts, against the plain average over all of them."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from bayesbandit.arms.model import read_model
from bayesbandit.beliefs.averaging import averaged_means


@pytest.mark.parametrize("shape", ["smooth", "step"])
@pytest.mark.parametrize("width", [0.1, 3])
def test_the_average_over_many_contexts_is_the_plain_one_in_any_order(shape, width):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        level, slope = pm.Normal("level", dims="arm"), pm.Normal("slope", shape=3)
        score = pm.Data("context", np.zeros(3)) @ slope
        pm.Bernoulli(
            "reward", logit_p=level + (score if shape == "smooth" else 1.0 * (score > 1)), dims="arm"
        )
    rng, model = np.random.default_rng(0), read_model(model)
    values = {"level": rng.normal(-1, width, (1, 4096, 2)), "slope": rng.normal(0.5, width, (1, 4096, 3))}
    cases, shares = rng.lognormal(size=(1, 500, 3)) - 1, rng.dirichlet(np.ones(500))[None]
    scores = values["slope"][0] @ cases[0].T
    logits = values["level"][0, :, :, None] + (scores if shape == "smooth" else scores > 1)[:, None]
    plain, ours = special.expit(logits) @ shares[0], averaged_means(model, values, 1, cases, shares)[0, 0]
    assert np.sqrt(np.mean((ours - plain) ** 2)) < 0.002 * plain.std()
    backwards = averaged_means(model, values, 1, cases[:, ::-1], shares[:, ::-1])[0, 0]
    np.testing.assert_allclose(backwards, ours, atol=1e-12)
