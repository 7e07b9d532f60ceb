import numpy as np
import pytest

import bayesbandit as bb
from bayesbandit import environments as env
from bayesbandit.policies import Uniform


def curves(truth, **options):
    return bb.simulate(
        dict.fromkeys("abc", bb.arms.normal(mu=0, sigma=1, noise_sd=1)), Uniform(), truth, 5, 2, 1, **options
    )["curves"]


@pytest.mark.parametrize(
    ("truth", "better", "constant"),
    [
        (env.Bernoulli([0.3, 0.5, 0.5]), "higher", 0.2 / (0.3 * np.log(0.6) + 0.7 * np.log(1.4))),
        (env.Bernoulli([0.7, 0.5, 0.5]), "lower", 0.2 / (0.3 * np.log(0.6) + 0.7 * np.log(1.4))),
        (env.Bernoulli([0, 0.5, 1]), "higher", 0),
        (env.Bernoulli([0.3, 0.1 + 0.2, 0.3]), "higher", 0),
        (env.Normal({"c": 1, "b": 0.5, "a": 0}, sd=[1, 2, 9]), "higher", 2 / 1 + 2 * 4 / 0.5),
        (env.Normal(1e9 + np.array([0, 1, 1])), "higher", 2),
        (env.Poisson([1, 2, 0]), "higher", 1 / (1 - np.log(2)) + 1),
    ],
)
def test_the_lai_robbins_bound_by_hand(truth, better, constant):
    assert curves(truth, better=better)["lai_robbins"].values == pytest.approx(constant * np.log(range(1, 6)))


@pytest.mark.parametrize("truth", [env.Prior(), env.Bernoulli(np.full((5, 3), 0.5))])
def test_there_is_no_bound_without_fixed_means(truth):
    assert "lai_robbins" not in curves(truth)
