"""A study reads its model once, and casts no covariate."""

from contextlib import closing

import pymc as pm
import pytest

import bayesbandit as bb
from tests.arms.test_in_trials import by_site, design_of


@pytest.mark.parametrize(("site", "fault"), [(-1, "out of range"), (0.5, "whole numbers")])
def test_a_covariate_that_would_be_cast_enrols_nobody(site, fault, tmp_path):
    with closing(bb.conduct.Study.start(design_of(by_site(int)), tmp_path / "study.db")) as study:
        with pytest.raises(ValueError, match=fault):
            study.enrol("P1", {"site": site})
        assert study.enrol("P1", {"site": 2}).new


def test_set_data_does_not_reach_an_open_study(tmp_path):
    with pm.Model() as model:
        pm.Normal("reward", pm.Normal("m") + pm.Data("shift", 0.0))
    with closing(bb.conduct.Study.start(design_of(model), tmp_path / "study.db")) as study:
        for number in range(5):
            study.record(study.enrol(number).patient, number / 3)
        before = study.analysis()
        pm.set_data({"shift": 50.0}, model=model)
        assert study.analysis()["summary"].equals(before["summary"])


def test_a_trial_does_not_start_under_a_policy_that_refuses_its_model(tmp_path):
    keys = {"arms": ["a", "b"], "better": "higher", "model": {"family": "normal"}, "looks": {"outcomes": [9]}}
    design = bb.trials.Design(**keys, allocation={"rule": "policy", "policy": "UCB1"})
    with pytest.raises(ValueError, match="UCB1 needs bounded rewards"):
        bb.conduct.Study.start(design, tmp_path / "trial.sqlite")
    assert not list(tmp_path.iterdir())
