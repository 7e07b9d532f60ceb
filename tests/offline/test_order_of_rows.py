import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbandit as bb
from bayesbandit.tables.order import repeats_too_often, runs_one_way

pytestmark = pytest.mark.filterwarnings("ignore:Policy ")


def estimates(*arguments, **options):
    return bb.offline.summary(bb.offline.evaluate(*arguments, **options)).set_index("estimator")


def trial(rng, rows=600, by_site=False):
    site = rng.integers(2, size=rows)
    chance = 0.3 + 0.4 * site if by_site else np.full(rows, 0.5)
    arm = (rng.random(rows) < chance).astype(int)
    reward = rng.random(rows) < 0.17 - 0.08 * arm
    return pd.DataFrame(
        {"arm": arm, "site": site, "reward": reward, "probability": np.where(arm, chance, 1 - chance)}
    )


def learning_log(rng, rows=400):
    """An urn that favours the arm with more successes."""
    balls, log = np.ones(2), []
    for _ in range(rows):
        chances = balls / balls.sum()
        arm = int(rng.random() < chances[1])
        log.append((arm, reward := int(rng.random() < 0.3 + 0.3 * arm), chances[arm]))
        balls[arm if reward else 1 - arm] += 1
    return pd.DataFrame(log, columns=["arm", "reward", "probability"])


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["arm", "reward", "site"]), st.booleans())
def test_a_fixed_policys_log_reads_alike_in_any_order(seed, key, by_site):
    log, context = trial(np.random.default_rng(seed), 200, by_site), "site" if by_site else None
    ours, theirs = (estimates(x, {0: 0.2, 1: 0.8}, context=context) for x in (log, log.sort_values(key)))
    pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("logs", [60, pytest.param(1000, marks=pytest.mark.validation)])
def test_coverage_of_logs_sorted_by_arm(logs):
    runs = pd.concat(
        estimates(trial(np.random.default_rng([2, seed])).sort_values(["arm", "reward"]), 1, seed=seed)
        for seed in range(logs)
    )
    covers = ((runs.lower < 0.09) & (runs.upper > 0.09)).groupby("estimator").mean()
    values = runs.value.groupby("estimator")
    print(covers, values.mean(), values.sem(), sep="\n")
    assert (covers > 0.95 - 3 * np.sqrt(0.95 * 0.05 / logs)).all()
    assert ((values.mean() - 0.09).abs() < 4 * values.sem()).all()


def test_the_indomethacin_trial_sorted_by_arm(reference):
    """Elmunzer et al. (2012) saw 27/295 and 52/307."""
    log = pd.read_csv(reference / "data/indo_rct.csv").sort_values("rx")
    reading = {"columns": {"arm": "rx", "probability": 0.5}, "values": {"1_yes": 1, "0_no": 0}}
    for arm, rate in (("1_indomethacin", 27 / 295), ("0_placebo", 52 / 307)):
        assert estimates(log, arm, **reading).value["doubly_robust"] == pytest.approx(rate, abs=0.004)
    with pytest.raises(ValueError, match="sorted by arm"):
        estimates(log, bb.policies.Thompson(), **reading)


@pytest.mark.parametrize("key", ["arm", "reward", "probability"])
def test_a_learning_policys_log_needs_its_order(key):
    log = learning_log(np.random.default_rng(1))
    expected, when = estimates(log, 0), pd.date_range("2024-01-01", periods=len(log), freq="h")
    with pytest.raises(ValueError, match=r"seems sorted.*its probabilities change"):
        estimates(log.sort_values(key, kind="stable"), 0)
    for ordered, columns in (
        (log.assign(id=range(len(log))), {}),
        (log.assign(timestamp=when), {}),
        (log.assign(step=when), {"order": "step"}),
    ):
        pd.testing.assert_frame_equal(estimates(ordered.sort_values(key), 0, columns=columns), expected)


def test_a_policy_given_by_row_follows_its_rows():
    log = learning_log(np.random.default_rng(1)).reset_index(names="id").assign(wanted=lambda x: x.id % 2)
    moved = log.sample(frac=1, random_state=1)
    for policy in (moved.wanted.to_numpy(), bb.offline.ArmsIn("wanted")):
        pd.testing.assert_frame_equal(estimates(moved, policy), estimates(log, log.wanted.to_numpy()))


@given(st.integers(0, 10**6), st.integers(2, 500))
def test_rows_in_order_of_time_are_not_taken_for_sorted(seed, rows):
    log = learning_log(np.random.default_rng(seed), rows)
    assert not repeats_too_often(log.arm.to_numpy(), log.probability.to_numpy())
    assert not runs_one_way(log.reward.to_numpy(), log.arm.to_numpy())


def test_a_real_log_that_repeats_a_little_is_read(reference):
    """7% of these rows repeat the item before them, where independent choices would give 3%."""
    log = pd.read_csv(reference / "data/obd_men_random.csv")
    assert not repeats_too_often(log.item_id.to_numpy(), log.propensity_score.to_numpy())
    assert repeats_too_often(np.sort(log.item_id), log.propensity_score.to_numpy())
