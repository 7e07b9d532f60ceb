"""No reader sees the huge numbers that stand in for a flat prior."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb

HUGE = r"\de[+-]\d\d|(,\d\d\d){3}"
MODELS = {
    "normal": bb.arms.normal,
    "known sd": lambda: bb.arms.normal(noise_sd=300),
    "linear": lambda: bb.arms.linear(1),
}


def words(path):
    return re.sub(r"<(style|svg).*?</\1>|<[^>]+>", " ", path.read_text(encoding="utf-8"), flags=re.S)


@pytest.mark.parametrize("name", MODELS)
def test_an_untried_arm_is_unbounded(name, tmp_path):
    rng = np.random.default_rng(1)
    bandit, context = bb.Bandit(dict.fromkeys("ABC", MODELS[name]()), seed=1), [[1]] * (name == "linear")
    bandit.report(path := tmp_path / "report.html")
    assert not re.search(HUGE, words(path))
    for arm in "AB":
        bandit.update(arm, rng.normal(5000, 300, 30), *[rng.normal(size=(30, 1))] * len(context))
    bandit.report(path)
    assert "too little is known of C." in words(path)
    assert not re.search(HUGE, words(path) + bandit._repr_html_())
    assert np.isinf(bandit.summary(*context)["upper"]).tolist() == [False, False, True]
    assert bb.reports.plot_ranking(bandit, *context).axes[0].get_xlim() == pytest.approx(
        (5000, 5000), rel=0.1
    )


def test_an_arm_of_a_trial_with_no_outcome_is_unbounded(tmp_path):
    rng = np.random.default_rng(1)
    keys = {"arms": list("ABC"), "better": "higher", "looks": {"outcomes": [90]}}
    data = pd.DataFrame({"arm": list("AB" * 15), "outcome": rng.normal(140, 10, 30)})
    result = bb.trials.Design(**keys, model={"family": "normal"}).analyze(data)
    bb.reports.write_report(result, path := tmp_path / "report.html")
    assert "Unbounded" in words(path)
    assert not re.search(HUGE, words(path))


@pytest.mark.parametrize(("family", "spread"), [("normal", {"sds": 10}), ("gamma_exponential", {})])
def test_estimates_leave_out_the_trials_that_end_before_an_arm_opens(family, spread):
    design = bb.trials.Design(
        arms=list("ABC"),
        control="A",
        better="higher",
        model={"family": family},
        looks={"outcomes": [60, 300]},
        platform={"opens": {"C": 1}},
        stopping={"superiority": 0.8},
        scenarios={"null": {"means": [100] * 3} | spread},
    )
    result = design.simulate(200, seed=1)
    late = result["runs"].dataset.sel(arm="C").squeeze()
    opened = late.where(late["patients"] > 0, drop=True)
    figures = bb.trials.summary(result).query("arm == 'C'").set_index("metric")["value"]
    assert 0 < opened.sizes["replicate"] < 200
    assert figures["interval_width"] == pytest.approx(float((opened["upper"] - opened["lower"]).mean()))
    assert figures["bias"] == pytest.approx(float(opened["estimate"].mean()) - 100, abs=1e-4)
