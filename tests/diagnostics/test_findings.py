"""Whole diagnoses: right numbers, alarms for wrong models, and none for right ones."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import bayesbandit as bb
from bayesbandit.diagnostics import audit, diagnose, table
from bayesbandit.results import posterior
from benchmarks.false_alarms import MISSPECIFIED, SOUND, failures


def binary(counts, **options):
    bandit = bb.Bandit(dict.fromkeys(counts, bb.arms.beta_bernoulli()), seed=1, **options)
    for arm, (events, count) in counts.items():
        bandit.update(arm, np.arange(count) < events)
    return bandit


def test_the_indomethacin_trial():
    bandit = binary({"placebo": (52, 307), "indomethacin": (27, 295)}, better="lower")
    placebo, drug = stats.beta(53, 256), stats.beta(28, 269)
    findings = bandit.diagnose()
    arms, contrast = table(findings, "arms"), table(findings, "contrasts").iloc[0]
    assert arms["prob_best"][1] == pytest.approx(0.9977, abs=1e-4) == contrast["prob_better"]
    assert arms[["lower", "upper"]].iloc[1].tolist() == pytest.approx(drug.interval(0.95))
    assert (contrast["arm"], contrast["difference"]) == ("indomethacin", pytest.approx(28 / 297 - 53 / 309))
    for arm, (own, other) in zip(arms.itertuples(), [(placebo, drug), (drug, placebo)], strict=True):
        loss = integrate.quad(lambda x, own=own, other=other: own.sf(x) * other.cdf(x), 0, 0.4)[0]
        assert arm.expected_loss == pytest.approx(loss, abs=4 * arm.expected_loss_error)
    assert arms["elpd"][1] == pytest.approx(27 * np.log(27 / 296) + 268 * np.log(268 / 296), abs=0.15)
    assert arms["prior_size"].tolist() == [2, 2]
    assert arms["flat_prior"].all()
    np.testing.assert_allclose(arms["shift_weaker"], 0, atol=1e-8)
    stored = table(diagnose(bandit.posterior(20_000)), "arms")
    assert stored["prob_best"][1] == pytest.approx(0.9977, abs=4 * stored["prob_best_error"][1])


def test_sensitivity_of_a_normal_mean_and_of_prob_best():
    bandit = bb.Bandit(
        {"a": bb.arms.normal(0, 0.5, noise_sd=1), "b": bb.arms.normal(1, 0.001, noise_sd=1)}, seed=1
    )
    bandit.update("a", [2.0] * 4)
    arm = table(diagnose(bandit.posterior(40_000)), "arms").iloc[0]
    assert arm["shift_stronger"] == pytest.approx((8 / 9 - 1) * np.sqrt(8), abs=0.02)
    assert arm["prob_best_stronger"] == pytest.approx(stats.norm.sf(1, 8 / 9, 1 / 3), abs=0.015)


def test_diagnosing_changes_no_decision_and_repeats_itself():
    looked, left = (binary({"a": (3, 9), "b": (4, 9)}) for _ in range(2))
    xr.testing.assert_identical(looked.diagnose(), looked.diagnose())
    assert looked.choose_many(50).equals(left.choose_many(50))


def test_a_dropped_arm_is_left_out():
    bandit = binary({"a": (9, 9), "b": (4, 9), "c": (2, 12)})
    bandit.drop_arm("a")
    findings = bandit.diagnose()
    arms = table(findings, "arms")
    assert (arms["arm"].tolist(), arms["count"].tolist()) == (["b", "c"], [9, 12])
    assert arms["prob_best"].tolist() == pytest.approx(bandit.prob_best().values)
    assert table(findings, "contrasts")["prob_better"][0] == pytest.approx(arms["prob_best"][0], abs=1e-4)


def test_a_subset_keeps_small_arms_whole_and_scales_loo_up(monkeypatch):
    monkeypatch.setattr(posterior, "MOST_POINTWISE_VALUES", 2000 * 500)
    findings = binary({"large": (30_000, 100_000), "small": (5, 20)}).diagnose()
    assert table(findings, "checks")["count"].tolist() == [480, 20]
    large = table(findings, "arms").iloc[0]
    assert large["elpd"] == pytest.approx(-100_000 * stats.entropy([0.3, 0.7]), abs=4 * large["elpd_error"])


@pytest.mark.parametrize("name", MISSPECIFIED)
def test_a_wrong_model_is_flagged_for_the_right_reason(name):
    study, symptom = MISSPECIFIED[name]
    assert symptom in failures(study, seed=0)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_not_flagged(name):
    assert not failures(SOUND[name], seed=0)


@pytest.mark.validation
@pytest.mark.parametrize("arms", [1, 3, 20])
def test_false_alarms_stay_within_one_percent(arms):
    # With six amounts an arm, the prior of their spread does set a log-normal mean, so that doubt is true.
    true = {("hurdle log-normal", 20): {"vague"}}
    alarms = [
        bool(failures(study, seed, arms, 300 // arms) - true.get((name, arms), set()))
        for name, study in SOUND.items()
        for seed in range(20)
    ]
    assert sum(alarms) <= stats.binom.ppf(0.999, len(alarms), 0.01)


@pytest.fixture
def whole_number_bandit():
    with pm.Model() as model:
        pm.Poisson("reward", 0.1 * pm.DiscreteUniform("tenths", 1, 100))
    bandit = bb.Bandit({"seen": model, "unseen": model}, seed=1)
    bandit.update("seen", [3, 5, 4, 2, 6])
    return bandit


def test_whole_number_parameters_are_audited_by_tempered_chains(whole_number_bandit):
    rows = table(whole_number_bandit.diagnose(), "audit")
    assert rows[["arm", "against", "outcome"]].values.tolist() == [["seen", "tempered chains", "agrees"]]
    assert "r_hat" not in rows


def test_the_audit_catches_a_posterior_that_has_gone_wrong(whole_number_bandit, tmp_path):
    whole_number_bandit._agent.belief.refined().fits[0].points += 5
    findings = whole_number_bandit.report(tmp_path / "report.html")
    assert table(findings, "audit")["outcome"].tolist() == ["differs"]
    assert findings.attrs["verdict"].startswith("The posterior may be inaccurate")


def test_a_long_audit_runs_only_when_asked_for(whole_number_bandit, monkeypatch):
    monkeypatch.setattr(audit, "MOST_DENSITIES", 3)
    assert table(whole_number_bandit.diagnose(), "audit")["outcome"].tolist() == ["too large"]
    assert table(whole_number_bandit.diagnose(audit=True), "audit")["outcome"].tolist() == ["agrees"]
    assert table(whole_number_bandit.diagnose(audit=False), "audit").empty


def test_a_joint_glm_is_audited_by_nuts():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        shared = pm.Normal("slope", 0, 1) * pm.Data("context", np.zeros(1))[0]
        pm.Bernoulli("reward", logit_p=pm.Normal("own", 0, 1, dims="arm") + shared, dims="arm")
    bandit, rng = bb.Bandit(model, seed=1), np.random.default_rng(0)
    for arm, rate in zip("abc", (0.5, 0.2, 0.7), strict=True):
        bandit.update(arm, rng.random(60) < rate, rng.normal(size=(60, 1)))
    bandit.drop_arm("a")
    findings = bandit.diagnose()
    rows = table(findings, "audit")
    assert rows[["arm", "against", "outcome"]].values.tolist() == [
        ["c", "NUTS", "agrees"],
        ["b", "NUTS", "agrees"],
    ]
    assert set(table(findings, "checks")["arm"]) == {"a", "b", "c", ""}
