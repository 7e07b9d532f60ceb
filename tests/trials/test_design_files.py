import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandit as bb
from bayesbandit.trials.reviewing.comparators import with_equal_allocation, with_nulls

THREE = {"arms": ["C", "A", "B"]}
PREDICTS = {
    "model": {"family": "gamma_exponential"},
    "stopping": {"superiority": 0.9, "predictive": {"futility": 0.1}},
}
FAULTS = [
    ({"better": None}, "better is missing"),
    ({"better": "high"}, "better cannot be 'high'. Did you mean 'higher'?"),
    ({"stoping": {}}, "stoping is not a known key. Did you mean 'stopping'?"),
    ({"superiority": 0.9}, "Put it under [stopping]"),
    (
        {"stopping": {"superiorty": 0.9}},
        "stopping.superiorty is not a known key. Did you mean 'superiority'?",
    ),
    (
        {"stopping": {"superiority": 97.5}},
        "stopping.superiority must lie from 0 to 1, not 97.5. For 97.5%, write 0.975",
    ),
    ({"stopping": {"superiority": [0.9] * 3}}, "stopping.superiority has 3 values, but there are 2 looks"),
    ({"stopping": {"superiority": float("nan")}}, "stopping.superiority must be a finite number"),
    ({"stopping": {"superiority": 0.1, "inferiority": 0.9}}, "stopping.inferiority is 0.9 at look 1"),
    ({"stopping": {"futility": 0.9}}, "stopping.futility must be a table"),
    ({"stopping": {"futility": {"margin": 0}}}, "stopping.futility.probability is missing"),
    (
        {"control": None, "stopping": {"futility": {"margin": 0, "probability": 0.9}}},
        "futility needs a control",
    ),
    (THREE | {"control": None, "stopping": {"inferiority": 0.34}}, "at most 1/3"),
    ({"control": "c"}, "control names 'c', which is not an arm. Did you mean 'C'?"),
    ({"arms": ["C", "C"]}, "arms names 'C' twice"),
    ({"arms": ["C"]}, "arms must name from 2"),
    ({"arms": 2}, "arms must be a list"),
    ({"looks": {"outcomes": [100, 100]}}, "looks.outcomes must rise"),
    ({"looks": {"outcomes": [10.5]}}, "looks.outcomes must be a whole number"),
    ({"looks": {"outcomes": [10**12]}}, "above the limit"),
    ({"looks": {"outcomes": {"every": 1, "to": 10**6}}}, "above the limit"),
    ({"looks": {"outcomes": [50, 100], "randomised": [40, 100]}}, "looks.randomised is 40 at look 1"),
    ({"allocation": {"rule": "thomson"}}, "Did you mean 'thompson'?"),
    ({"allocation": {"power": 0.5}}, "allocation.power needs a rule"),
    ({"allocation": {"ratios": [1, 2]}}, 'Set rule = "fixed"'),
    ({"allocation": {"floor": 0.6}}, "allocation.floor is 0.6"),
    ({"allocation": {"cap": 0.4}}, "allocation.cap is 0.4"),
    (THREE | {"allocation": {"control_share": 0.5, "floor": 0.3}}, "Use 0.25 or less"),
    (THREE | {"allocation": {"cap": 0.3333}}, "Use 0.3334 or more"),
    (THREE | {"allocation": {"control_share": 0.6667, "floor": 0.1667}}, "Use 0.1666 or less"),
    ({"allocation": {"rule": "thompson", "power": "0.5"}}, "Write numbers without quotes"),
    ({"allocation": {"block": 5}}, "allocation.block is 5"),
    ({"model": {"family": "beta_bernouli"}}, "Did you mean 'beta_bernoulli'?"),
    ({"model": {"family": "beta_bernoulli", "alfa": 1}}, "model.alfa is not a known key"),
    ({"model": {"family": "beta_bernoulli", "alpha": -1}}, "model.alpha must be above 0"),
    ({"model": {"family": "beta_bernoulli", "alpha": 1e308}}, "model.alpha must"),
    ({"model": {"family": "beta_bernoulli", "alpha": 10**400}}, "model.alpha must"),
    ({"stopping": {"superiority": 10**400}}, "stopping.superiority must"),
    ({"model": {"family": "normal", "noise_sd": [1, 2, 3]}}, "model.noise_sd has 3 values"),
    ({"model": {"family": "linear", "features": 1, "alpha": 2}}, "model.beta is missing"),
    (PREDICTS | {"scenarios": {"s": {"means": [1, 2], "grid": {"follow_up": [1, 2]}}}}, "same follow_up"),
    ({"model": {"famly": "normal"}}, "Did you mean 'family'?"),
    ({"model": {"family": "normal_gamma", "kappa": 1}}, "model.mu is missing"),
    ({"model": {"source": "nowhere.py:model"}}, "does not exist"),
    ({"scenarios": {"s": {"means": [0.3]}}}, "scenarios.s.means has 1 values, but there are 2 arms"),
    ({"scenarios": {"s": {"means": [0.3, 30]}}}, "scenarios.s.means must lie from 0 to 1, not 30"),
    ({"scenarios": {"s": {"means": [0, 1], "sds": 1e-200}}}, "scenarios.s.sds must lie from 1e-30"),
    ({"scenarios": {"s": {"means": [0, 1e20], "sds": 1}}}, "Subtract a baseline"),
    (
        {"model": {"family": "normal", "mu": 1e30}, "scenarios": {"s": {"means": [0, 1], "sds": 1}}},
        "model.mu is",
    ),
    ({"scenarios": {"s": {"mean": [0.3, 0.3]}}}, "scenarios.s.mean is not a known key"),
    ({"scenarios": {"s": {"means": [0.3, 0.9], "drift": 0.2}}}, "means plus drift must lie from 0 to 1"),
    ({"scenarios": {"s": {"means": [0.3, 0.3], "delay": 2}}}, "needs accrual"),
    ({"scenarios": {"s": {"means": [0.3, 0.3], "follow_up": 2}}}, "is for a time to an event"),
    ({"scenarios": {"s": {"parameters": {"q": 0.3}}}}, "scenarios.s.parameters.q is not a parameter"),
    ({"scenarios": {"s": {"parameters": {"p": [0.3] * 3}}}}, "scenarios.s.parameters.p must be one number"),
    ({"scenarios": {"s": {"parameters": {"p": 1.3}}}}, "scenarios.s.parameters"),
]


@pytest.mark.parametrize(("keys", "message"), FAULTS)
def test_a_fault_is_named_with_its_mend(design, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        design(**keys).check()


TEXT = """
arms = ["C", "A"]
better = "higher"
[model]
source = "own/model.py:model"
[looks]
outcomes = [20]
"""


def test_a_source_is_relative_to_the_design_file_and_its_faults_are_named(tmp_path):
    (tmp_path / "own").mkdir()
    model, file = tmp_path / "own" / "model.py", tmp_path / "trial.toml"
    file.write_text(TEXT, encoding="utf-8-sig")
    model.write_text("import bayesbandit as bb\nmodel = bb.arms.beta_bernoulli()\n")
    assert bb.trials.load(file).name == "trial"
    model.write_text("x = 1\nmodel = x / 0\n")
    with pytest.raises(ValueError, match=r"model\.source: model\.py, line 2 failed with ZeroDivisionError"):
        bb.trials.load(file)
    file.write_text("arms = [")
    with pytest.raises(ValueError, match="not valid TOML"):
        bb.trials.load(file)


def test_a_model_built_in_python_gives_the_stock_familys_result(design):
    with pm.Model() as model:
        pm.Bernoulli("reward", pm.Beta("chance", 1, 1))
    keys = {"scenarios": {"s": {"means": [0.3, 0.5]}}, "allocation": {"rule": "thompson"}}
    stock = bb.trials.summary(design(**keys).simulate(50, 1))
    for given in (model, {"A": model, "C": model}, {"source": model}):
        assert bb.trials.summary(design(model=given, **keys).simulate(50, 1)).equals(stock)


@pytest.mark.parametrize("family", ["normal", "normal_gamma"])
def test_default_priors_give_the_same_trial_in_any_units(run, family):
    keys = {
        "model": {"family": family},
        "allocation": {"rule": "thompson"},
        "stopping": {"superiority": 0.98},
    }
    small = run({"means": [0, 0.25], "sds": 1}, 300, **keys)
    large = run({"means": [5000, 5100], "sds": 400}, 300, **keys)
    assert large.value("power") == small.value("power")
    assert large.value("rmse", "A") == pytest.approx(400 * small.value("rmse", "A"), rel=1e-3)


@pytest.mark.parametrize("model", [{"family": "normal"}, {"family": "normal_gamma"}])
@pytest.mark.parametrize(
    ("stated", "truth"),
    [
        ({}, {"means": [0, 0], "sds": [1, 30]}),
        ({}, {"means": [0, 1e4], "sds": [1, 1]}),
        ({"mu": 0}, {"means": [1e6, 1e6], "sds": [1, 1]}),
    ],
)
def test_default_priors_are_weak_for_every_arm(run, model, stated, truth):
    figures = run(truth, 500, model=model | stated, looks={"outcomes": [800]})
    for arm, sd in zip("CA", truth["sds"], strict=True):
        figures.near(("bias", arm), 0)
        assert figures.value("interval_width", arm) == pytest.approx(2 * 1.96 * sd / 20, rel=0.02)


def test_a_file_that_cannot_be_simulated_can_still_be_analysed(tmp_path):
    rng, file, sds = np.random.default_rng(1), tmp_path / "design.toml", np.tile([1e-4, 3e-3], 100)
    data = pd.DataFrame({"arm": ["C", "A"] * 100, "outcome": rng.normal(5, sds)})
    file.write_text(TEXT.replace('source = "own/model.py:model"', 'family = "normal_gamma"'))
    figures = bb.trials.summary(bb.trials.load(file).analyze(data)).set_index(["metric", "arm"])["value"]
    for arm, own in data.groupby("arm")["outcome"]:
        half = figures["mean_reward_upper", arm] - own.mean()
        assert half == pytest.approx(1.984 * own.sem(), rel=0.03)

    model = 'family = "linear"\nfeatures = ["age"]\n[scenarios.s]\nmeans = [0, 1]\nsds = 1'
    file.write_text(TEXT.replace('source = "own/model.py:model"', model))
    loaded = bb.trials.load(file)
    with pytest.raises(ValueError, match=r"scenarios\.s\.covariates lacks 'age'"):
        loaded.simulate(1)


def test_a_grid_becomes_one_scenario_for_each_combination(design):
    grid = {"means": [[0.3, 0.3], [0.3, 0.5]], "dropout": [0, 0.1, 0.2]}
    scenarios = design(scenarios={"g": {"grid": grid, "accrual": 3}}).scenarios
    assert len(scenarios) == 6
    assert scenarios["g (means [0.3, 0.5], dropout 0.1)"].given() == {
        "accrual": 3,
        "means": [0.3, 0.5],
        "dropout": 0.1,
    }


def test_nulls_and_equal_allocation_are_added_beside_a_design(design):
    allocation = {"rule": "thompson", "control_share": 0.6, "floor": 0.1}
    given = design(scenarios={"s": {"means": [0.3, 0.5]}}, allocation=allocation, stopping={"margin": -0.1})
    full = with_nulls(given)
    assert {name: s.means for name, s in full.scenarios.items()} == {
        "no_effect": [0.3, 0.3],
        "on_margin": [0.3, 0.2],
        "s": [0.3, 0.5],
    }
    assert with_nulls(full).scenarios.keys() == full.scenarios.keys()
    assert with_equal_allocation(full)["equal allocation"].allocation.given() == {"rule": "equal"}
    by_parameters = with_nulls(design(scenarios={"s": {"parameters": {"p": [0.3, 0.5]}}}))
    assert np.allclose(by_parameters.simulate(3, 1, scenarios=["no_effect"])["runs"]["truth"], 0.3)


def test_a_design_file_may_state_its_format(design):
    keys = design().given()
    assert bb.trials.Design(format=1, **keys).given() == keys
    with pytest.raises(ValueError, match=r"format is above 1.*Upgrade"):
        bb.trials.Design(format=2, a_later_key=1, **keys)


def test_interim_and_final_stand_for_a_list(design):
    looks, futility = {"outcomes": [10, 20, 30]}, {"margin": 0, "probability": {"interim": 0.9, "final": 1}}
    stopping = {"superiority": {"final": 0.975}, "inferiority": {"final": 0.02}, "futility": futility}
    found = design(looks=looks, stopping=stopping).stopping
    assert (found.superiority, found.inferiority) == ([1, 1, 0.975], [0, 0, 0.02])
    assert found.futility.probability == [0.9, 0.9, 1]
    for wrong in ({"interim": 0.99}, {"final": 0.9, "first": 1}):
        with pytest.raises(ValueError, match=r"stopping\.superiority must be written \{ interim"):
            design(stopping={"superiority": wrong})
    with pytest.raises(ValueError, match=r"stopping\.superiority must lie from 0 to 1, not 97\.5"):
        design(stopping={"superiority": {"final": 97.5}})


def test_the_added_null_lies_on_the_margin_of_a_utility(design):
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Bernoulli("reward", p)
        pm.Deterministic("mean_reward", 10 * p)
    plan = design(model=model, stopping={"margin": 0.5}, scenarios={"works": {"means": [0.3, 0.6]}})
    assert with_nulls(plan).scenarios["on_margin"].means == pytest.approx([0.3, 0.35])
