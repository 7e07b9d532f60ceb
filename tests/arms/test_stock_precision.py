"""Stock priors hold numbers that float32 cannot."""

import pytensor
import pytest

import bayesbandit as bb
from bayesbandit.arms.model import read_model


@pytest.mark.parametrize("family", [bb.arms.normal, bb.arms.gamma_poisson, lambda: bb.arms.logistic(2)])
def test_a_stock_model_is_the_same_under_any_floatx(family):
    with pytensor.config.change_flags(floatX="float32"):
        single = read_model(family())
    assert single is read_model(family())
