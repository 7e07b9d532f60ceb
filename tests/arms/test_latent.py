"""Labels and latent coordinates give every prior a density, point masses included."""

import pymc as pm

from bayesbandit.arms.model import read_model
from bayesbandit.arms.space import space_of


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
