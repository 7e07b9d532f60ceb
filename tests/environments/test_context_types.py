"""An environment hands no model a context that it would cast or index out of range by."""

import pytest

import bayesbandit as bb
from tests.arms.test_in_trials import by_site


@pytest.mark.parametrize(
    ("believed", "environment", "fault"),
    [
        (by_site(float), bb.environments.Prior(), "out of range"),
        (bb.arms.linear(1, 1, 1), bb.environments.FromModel(by_site(int), [0.5]), "whole numbers"),
    ],
)
def test_contexts_are_held_to_every_model(believed, environment, fault):
    with pytest.raises(ValueError, match=fault):
        bb.simulate(
            {"a": believed}, {"u": bb.policies.Uniform()}, environment, horizon=50, replicates=2, seed=1
        )
