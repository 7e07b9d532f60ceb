import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytensor.compile.maker import FunctionMaker
from scipy import integrate, stats

import bayesbandit as bb

GALLERY = sorted((Path(__file__).parents[2] / "models").glob("*.py"))
GALLERY = [path for path in GALLERY if "[endpoints" not in path.with_suffix(".toml").read_text()]
CLAIMING = [path for path in GALLERY if path.stem != "overdose_control"]  # An escalation only selects a dose.
REASONS = [
    "stopped_superiority",
    "stopped_inferiority",
    "stopped_equivalence",
    "stopped_futility",
    "reached_max",
]


@pytest.mark.parametrize("name", ["four_arms", "matched_control"])
def test_the_examples_agree_with_adaptr(reference, name):
    theirs = pd.read_csv(reference / "reference" / "adaptr.csv").fillna({"arm": ""}).query("design == @name")
    ours = bb.trials.summary(bb.trials.load(reference / "examples" / f"{name}.toml").simulate(5000, seed=1))
    both = theirs.merge(ours, on=["scenario", "metric", "arm"])
    assert len(both) == len(theirs)
    assert ((both.value_x - both.value_y).abs() <= 4 * np.hypot(both.mcse_x, both.mcse_y)).all()


def enumerated(rates, share_of, seen, enrolled, threshold):
    """Power, size, patients on A and A's bias of a two-look trial, over every possible course."""
    cache = {}

    def better(arms, outcomes):
        key = tuple((1 + outcomes[arms == k].sum(), 1 + (1 - outcomes[arms == k]).sum()) for k in (0, 1))
        if key not in cache:
            cache[key] = integrate.fixed_quad(
                lambda x: stats.beta.cdf(x, *key[0]) * stats.beta.pdf(x, *key[1]), 0, 1, n=12
            )[0]
        return cache[key]

    totals = np.zeros(4)
    for path in itertools.product(range(4), repeat=seen[1]):
        arms, outcomes = np.divmod(path, 2)
        first = better(arms[: seen[0]], outcomes[: seen[0]])
        on_a = np.where(np.arange(seen[1]) < enrolled, 0.5, share_of(first))
        chance = np.prod(np.where(arms, on_a, 1 - on_a) * np.where(outcomes, rates[arms], 1 - rates[arms]))
        size = enrolled if first > threshold else seen[1]
        own = outcomes[:size][arms[:size] == 1]
        won = first > threshold or better(arms, outcomes) > threshold
        totals += chance * np.array([won, size, len(own), (1 + own.sum()) / (2 + len(own)) - rates[1]])
    return totals


@pytest.mark.parametrize("singly", [False, True])
def test_a_small_trial_with_a_lag_matches_enumeration(run, singly):
    rates = np.array([0.3, 0.7])
    power, size, patients, bias = enumerated(rates, lambda p: p**2 / (p**2 + (1 - p) ** 2), [3, 6], 4, 0.78)
    figures = run(
        {"means": rates} | ({"accrual": 1} if singly else {}),
        40_000,
        looks={"outcomes": [3, 6], "randomised": [4, 6]},
        allocation={"rule": "thompson", "power": 2},
        stopping={"superiority": 0.78},
    )
    for key, value in (
        ("power", power),
        ("size", size),
        (("patients", "A"), patients),
        (("bias", "A"), bias),
    ):
        figures.near(key, value)


@pytest.mark.parametrize("singly", [False, True])
def test_normal_outcomes_have_the_z_tests_power_and_the_t_intervals_width(run, singly):
    scenario = {"means": [10, 10.5], "sds": 2} | ({"accrual": 1} if singly else {})
    keys = {"looks": {"outcomes": [100, 200]}, "stopping": {"superiority": [1, 0.975]}}
    n = np.arange(50, 151)
    weights = stats.binom.pmf(n, 200, 0.5)
    known = run(scenario, 10_000, model={"family": "normal", "noise_sd": 2}, **keys)
    known.near("power", weights @ stats.norm.cdf(0.25 / np.sqrt(1 / n + 1 / (200 - n)) - 1.959964))
    unknown = run(scenario, 10_000, model={"family": "normal"}, **keys)
    width = 2 * stats.t.ppf(0.975, n - 1) * 2 * stats.chi.mean(n - 1) / np.sqrt(n * (n - 1))
    unknown.near(("interval_width", "A"), weights @ width, error=1e-4)
    unknown.near(("rmse", "A"), 2 * np.sqrt(weights @ (1 / n)))


@pytest.mark.parametrize(
    ("model", "scenario"),
    [
        ({"family": "beta_binomial", "n": 5}, {"means": [1.5, 1.8]}),
        ({"family": "gamma_poisson"}, {"means": [3, 3.4]}),
        ({"family": "gamma_poisson"}, {"means": [3, 3.4], "sds": 3}),
        ({"family": "gamma_exponential"}, {"means": [10, 13]}),
        ({"family": "normal_gamma"}, {"means": [0, 0.4], "sds": [1, 2], "dropout": 0.2}),
    ],
)
def test_summaries_and_single_patients_give_the_same_trials(run, model, scenario):
    keys = {
        "model": model,
        "looks": {"outcomes": [40, 80, 120], "randomised": [90, 100, 130]},
        "allocation": {"rule": "thompson", "floor": 0.1},
        "stopping": {"superiority": 0.97, "futility": {"margin": 0, "probability": 0.8}},
    }
    fast, slow = run(scenario, 3000, **keys), run(scenario, 3000, 2, inference={"weighted": True}, **keys)
    for key, (value, mcse) in fast.items():
        slow.near(key, value, mcse)
    fast.near(("patients", "C"), fast.value("size") - fast.value("patients", "A"))


@pytest.mark.parametrize("on_superiority", ["stop", "continue", "promote"])
def test_every_trial_has_one_reason_and_no_rule_means_no_stop(run, on_superiority):
    stopping = {"superiority": 0.9, "inferiority": 0.1, "on_superiority": on_superiority}
    figures = run({"means": [0.3, 0.3, 0.35]}, 1000, arms=["C", "A", "B"], stopping=stopping)
    assert sum(map(figures.value, REASONS)) == pytest.approx(1)
    assert figures.value("stopped_futility") == figures.value("stopped_equivalence") == 0
    assert (figures.runs["patients"].sum("arm") == figures.runs["size"]).all()
    assert ((figures.runs["size"] < 200) <= (figures.runs["reason"] > 0)).all()
    if on_superiority != "promote":
        assert figures.value("familywise_error") == figures.value("declared_superior", "A")
        assert figures.value("power") == figures.value("declared_superior", "B")


def test_a_claim_on_the_margin_is_false(run):
    stopping = {"superiority": 0.9, "margin": -0.1}
    on, inside = (
        run({"means": [0.3, 0.2]}, 500, stopping=stopping),
        run({"means": [0.3, 0.3]}, 500, stopping=stopping),
    )
    assert on.value("power") == 0 < on.value("familywise_error")
    assert inside.value("familywise_error") == 0 < inside.value("power")


def test_lower_is_the_mirror_image_of_higher(run):
    keys = {
        "allocation": {"rule": "thompson"},
        "stopping": {"superiority": 0.95, "futility": {"margin": 0.05, "probability": 0.7}},
    }
    high, low = run({"means": [0.3, 0.4]}, **keys), run({"means": [0.7, 0.6]}, better="lower", **keys)
    for key in (("power", ""), ("stopped_futility", ""), ("patients", "A")):
        low.near(key, *high[key])


def test_a_result_depends_only_on_its_seed(design, tmp_path):
    trial = design(
        scenarios={"a": {"means": [0.3, 0.3]}, "b": {"means": [0.3, 0.5]}}, stopping={"superiority": 0.9}
    )
    alone = trial.simulate(2600, 5, workers=1)
    with ThreadPoolExecutor(2) as pool:
        assert trial.simulate(2600, 5, executor=pool).equals(alone)
    assert trial.simulate(2600, 5, workers=2).equals(alone) and not trial.simulate(2600, 6).equals(alone)
    one = trial.simulate(2600, 5, scenarios=["b"])
    assert one["runs"]["size"].equals(alone["runs"]["size"].sel(scenario=["b"]))
    bb.save(alone, tmp_path / "r.nc")
    pd.testing.assert_frame_equal(bb.trials.summary(bb.load(tmp_path / "r.nc")), bb.trials.summary(alone))
    with pytest.raises(ValueError, match="no scenario 'c'"):
        trial.simulate(10, scenarios=["c"])


@pytest.mark.parametrize("model", GALLERY, ids=lambda path: path.stem)
def test_every_design_of_the_gallery_runs(model):
    runs = bb.trials.load(model.with_suffix(".toml")).simulate(4, seed=1, workers=1)["runs"]
    if model not in CLAIMING:
        assert "true_claim" not in runs
    else:
        assert not runs["true_claim"].sel(scenario="no_effect").any() and runs["true_claim"].any()
    assert (abs(runs["estimate"] - runs["truth"]) < 1.5 * (runs["upper"] - runs["lower"])).all()


@pytest.mark.validation
@pytest.mark.parametrize("model", CLAIMING, ids=lambda path: path.stem)
def test_the_gallerys_intervals_cover_and_its_errors_are_small(model):
    figures = bb.trials.summary(
        bb.trials.load(model.with_suffix(".toml")).simulate(1000, seed=2, scenarios=["no_effect"])
    )
    slack = 4 * np.sqrt(0.95 * 0.05 / 1000)
    assert figures.query("metric == 'coverage'").value.min() > 0.95 - slack
    assert figures.query("metric == 'familywise_error'").value.item() < 0.05 + slack


@pytest.mark.parametrize("family", ["beta_bernoulli", "normal", "normal_gamma", "gamma_poisson"])
def test_a_conjugate_design_compiles_nothing(run, monkeypatch, family):
    def refuse(*arguments, **options):
        raise AssertionError("PyTensor compiled a function")

    monkeypatch.setattr(FunctionMaker, "__init__", refuse)
    prior = {"mu": 0.123} if "normal" in family else {"alpha": 1.23}  # A model that no other test has read.
    scenario = {"means": [0.3, 0.5]} | ({"sds": 1} if "normal" in family else {})
    assert run(scenario, 5, model={"family": family} | prior).value("size") == 200
