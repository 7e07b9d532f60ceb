"""The exact answers of the hard models, against closed forms and values worked out separately."""

import numpy as np
import pytest
from scipy import special

from tests.beliefs import hard_models, quadrature
from tests.beliefs.hard_models import CASES


def mean(arm):
    return special.softmax(arm.log_weights) @ arm.means


def answers(case):
    return np.r_[case.prob_best, [probability for _, _, probability in case.tails]]


def test_robust_beta_mixture():
    assert mean(hard_models.robust_beta_arm()) == pytest.approx(0.681, abs=5e-4)
    assert CASES["robust_beta_mixture"]().prob_best[0] == pytest.approx(0.747, abs=5e-4)


def test_point_null():
    arm = hard_models.point_null_arm()
    assert arm.above(-1e-9) - arm.above(1e-9) == pytest.approx(0.581, abs=5e-4)
    assert mean(arm) == pytest.approx(0.083, abs=5e-4)


@pytest.mark.parametrize("unit", [1e-4, 100])
def test_the_chance_of_spending_has_no_unit(unit):
    assert mean(hard_models.spending_arm(unit)) / (50 * unit) == pytest.approx(21 / 102)


def test_berry_basket():
    tails = [probability for _, _, probability in CASES["berry_basket"]().tails]
    assert tails == pytest.approx([0.6345, 0.6345, 0.9945, 0.9974], abs=5e-4)


@pytest.mark.validation
@pytest.mark.parametrize("name", CASES)
def test_halving_the_step_changes_no_answer(name, monkeypatch):
    case = CASES[name]()
    assert case.prob_best.sum() == pytest.approx(1, abs=1e-4)
    monkeypatch.setattr(quadrature, "FINENESS", 2)
    assert answers(CASES[name]()) == pytest.approx(answers(case), abs=1e-3)
