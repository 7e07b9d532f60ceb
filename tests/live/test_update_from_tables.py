import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandit as bb

COIN = bb.arms.beta_bernoulli()


def counts(bandit):
    data = bandit._journal.observations()
    return [
        (int(data.rewards[data.arms == arm].sum()), int((data.arms == arm).sum()))
        for arm in range(len(bandit.arms))
    ]


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(
        "\ufeffTrial 12\n\nID;Arm ;Outcome\n01;none;Yes\n1;NA;FALSE\n\n2;None;\n3;NA;1,0\n", "utf-8"
    )
    bandit = bb.Bandit(dict.fromkeys(["None", "NA"], COIN))
    bandit.update(path)
    assert counts(bandit) == [(1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [1, None, 5]}, "row 2: '5' in column 'reward' is impossible.*0 or 1"),
        ({"arm": ["a", "c", "b"]}, "row 1: 'c'"),
        ({"id": ["1", "2", "1"]}, "row 2: '1' in column 'id' is also in row 0"),
        ({"censored": [0, 0, 1]}, "row 2.*cannot be censored"),
    ],
)
def test_one_bad_row_changes_nothing(change, message):
    bandit, twin = (bb.Bandit(dict.fromkeys("ab", COIN), seed=1) for _ in range(2))
    assert bandit.choose_many(5).equals(twin.choose_many(5))
    with pytest.raises(ValueError, match=message):
        bandit.update(pd.DataFrame({"arm": ["a", "b", "b"], "reward": [1, 0, 1]} | change))
    assert bandit.choose_many(50).equals(twin.choose_many(50))


def test_a_row_that_only_particles_refuse_undoes_the_other_arms():
    with pm.Model() as positive:
        pm.Weibull("reward", 2, pm.LogNormal("scale"))
    bandit = bb.Bandit({"a": bb.arms.normal_gamma(), "b": positive}, seed=1)
    before = bandit.prob_best()
    with pytest.raises(ValueError, match="row 2: '-1'"):
        bandit.update(pd.DataFrame({"arm": ["a", "b", "b"], "reward": [9, 1, -1]}))
    assert bandit.prob_best().equals(before)


def test_contexts_come_from_named_columns():
    frame = pd.DataFrame({"rx": list("abab"), "y": [1.0, 2, 3, 4], "Age": [1, 2, 3, 4], "sex": list("ynyn")})
    bandit, twin = (bb.Bandit(dict.fromkeys("ab", bb.arms.linear(2))) for _ in range(2))
    with pytest.raises(ValueError, match="context="):
        bandit.update(frame, columns={"arm": "rx", "reward": "y"})
    bandit.update(frame, context=["age", "sex"], columns={"arm": "rx", "reward": "y"})
    twin.update("a", [1, 3], np.array([[1, 1], [3, 1]]))
    twin.update("b", [2, 4], np.array([[2, 0], [4, 0]]))
    assert bandit.prob_best([1, 1]).values == pytest.approx(twin.prob_best([1, 1]).values)
    assert bandit.prob_best({"sex": 0, "age": 2}).values == pytest.approx(twin.prob_best([2, 0]).values)


def test_published_counts(reference):
    """The counts are those of each trial's own report."""
    stroke = bb.Bandit(dict.fromkeys("YN", COIN))
    stroke.update(reference / "data/ist.csv", columns={"arm": "RXASP", "reward": "ID14"})
    assert counts(stroke) == [(872, 9720), (909, 9715)]
    ercp = bb.Bandit(dict.fromkeys(["1_indomethacin", "0_placebo"], COIN))
    ercp.update(reference / "data/indo_rct.csv", columns={"arm": "rx"}, values={"1_yes": 1, "0_no": 0})
    assert counts(ercp) == [(27, 295), (52, 307)]
    colon, names = (
        bb.Bandit(dict.fromkeys(["Obs", "Lev", "Lev+5FU"], COIN)),
        {"arm": "rx", "reward": "status"},
    )
    with pytest.raises(ValueError, match="row 3: '1' in column 'id' is also in row 2"):
        colon.update(reference / "data/colon.csv", columns=names)
    colon.update(pd.read_csv(reference / "data/colon.csv").query("etype == 2"), columns=names)
    assert counts(colon) == [(168, 315), (161, 310), (123, 304)]


@pytest.mark.parametrize("stored", [False, True])
def test_a_refused_table_does_not_name_the_features(tmp_path, stored):
    bandit = bb.Bandit(dict.fromkeys("ab", bb.arms.logistic(2)), store=tmp_path / "s" if stored else None)
    table = pd.DataFrame({"arm": ["a"], "x": [1.0], "y": [2.0], "reward": [5]})
    with pytest.raises(ValueError, match="row 0"):
        bandit.update(table, context=["y", "x"])
    assert bandit.log().empty
    bandit.update(table.assign(reward=1), context=["x", "y"])
    assert bandit._journal.observations().context.tolist() == [[1, 2]]


def test_a_table_sorted_by_arm_is_refused_by_a_policy_that_forgets():
    arms = dict.fromkeys("ab", bb.arms.beta_bernoulli())
    bandit = bb.Bandit(arms, bb.policies.Forgetful(discount=0.9))
    with pytest.raises(ValueError, match="sorted by arm"):
        bandit.update(pd.DataFrame({"arm": ["a"] * 20 + ["b"] * 20, "reward": 1}))
    bandit.update(pd.DataFrame({"arm": ["a", "b"] * 20, "reward": 1}))
    assert "0 pending" in repr(bandit) and bandit.log()["count"].tolist() == [40]


def test_a_bandits_own_history_is_not_counted_twice():
    first, second = (bb.Bandit(dict.fromkeys("ab", bb.arms.beta_bernoulli()), seed=seed) for seed in (1, 2))
    for step in range(20):
        for bandit in (first, second):
            bandit.observe(bandit.choose().id, step % 2)
    with pytest.raises(ValueError, match="own decisions"):
        first.update(first.history())
    first.update(second.history())
    assert first.summary()["rewards"].sum() == 40
