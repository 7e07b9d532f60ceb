"""A study's settings and its secret belong to its store."""

import dataclasses
import os
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.kernels.random import Random
from bayesbandit.policies import POLICIES, build_policy
from bayesbandit.store import StoreError
from bayesbandit.store.descriptions import described, mismatch, rebuilt
from tests.policies.cases import gathered

COINS = dict.fromkeys("ab", bb.arms.beta_bernoulli(1, 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.sqlite"


def test_every_setting_left_out_is_the_stores(path):
    first = bb.Bandit(COINS, bb.policies.EpsilonFirst(0.001), better="lower", horizon=900, store=path)
    first.update(["a", "b"] * 50, [0, 1] * 50)
    new = path.with_suffix(".new")
    for origin in ({"replay": path}, {"replay": path, "store": new}, {"store": new}, {"store": path}):
        bandit = bb.Bandit(COINS, **origin)
        assert (bandit.better, bandit.policy, bandit._agent.horizon) == ("lower", first.policy, 900)
        assert (bandit.choose_many(100).arm == "a").sum() >= 98
    assert bb.Bandit(COINS, replay=path, better="higher").recommend() == "b"


@pytest.mark.parametrize(
    "terms", [{"costs": [1, 2], "budget": 9}, {"costs": {"x": [1, 2], "y": 1}, "budget": {"x": 9, "y": 7}}]
)
def test_a_budget_left_out_is_the_stores(path, terms):
    first = bb.Bandit(COINS, store=path, horizon=20, **terms)
    first.choose()
    for given in ({}, {"budget": terms["budget"]}, {"costs": terms["costs"]}):
        for origin in ("store", "replay"):
            assert bb.Bandit(COINS, **{origin: path}, **given).remaining().equals(first.remaining())


@pytest.mark.parametrize("name", POLICIES)
def test_every_stock_policy_can_be_made_from_its_description(name):
    case = gathered("CASES").get(name)
    policy = build_policy(name, case.arguments if case else gathered("FOR_COINS").get(name))
    assert mismatch(rebuilt(described(policy), POLICIES), described(policy)) is None


def test_a_default_that_changes_stays_as_the_store_began(path, monkeypatch):
    bb.Bandit(COINS, bb.policies.Forgetful(bb.policies.EpsilonGreedy(), window=9), store=path)
    (field,) = dataclasses.fields(bb.policies.EpsilonGreedy)
    monkeypatch.setattr(field, "default", 0.05)
    for policy in (None, bb.policies.Forgetful(bb.policies.EpsilonGreedy(0.05), window=9)):
        assert bb.Bandit(COINS, policy, store=path).policy.policy.epsilon == 0.1
    with pytest.raises(StoreError, match=r"epsilon=0\.1"):
        bb.Bandit(COINS, bb.policies.Forgetful(bb.policies.EpsilonGreedy(0.2), window=9), store=path)


def test_a_policy_of_ones_own_is_never_replaced_by_the_default(path):
    class Own(bb.policies.Thompson):
        pass

    bb.Bandit(COINS, Own(), store=path)
    for origin in ("store", "replay"):
        with pytest.raises(StoreError, match=r"policy Own.*Pass it again"):
            bb.Bandit(COINS, **{origin: path})


@pytest.mark.parametrize("seed", [None, 918273645])
def test_no_output_holds_the_seed(path, tmp_path, seed):
    bandit = bb.Bandit(COINS, seed=seed, store=path)
    for step in range(6):
        bandit.observe(bandit.choose(), step % 2)
    findings = bandit.report(tmp_path / "report.html")
    bb.save(findings, tmp_path / "results.nc")
    texts = [(tmp_path / name).read_bytes().decode("latin-1") for name in ("report.html", "results.nc")]
    for each in (bandit, bb.Bandit(COINS, replay=path)):
        texts += [str(each.posterior(10).attrs), repr(each), each._repr_html_()]
        texts += [table.to_csv() for table in (each.log(), each.history(), each.summary())]
    assert not any(str(bandit.seed) in text for text in texts)
    assert bb.Bandit(COINS).posterior(10).attrs["seed"] == ""


def test_one_stream_tells_nothing_of_the_next(path):
    """Draws can give a generator away. Even its whole state must then foresee nothing."""
    bandit, foreseen = bb.Bandit(COINS, bb.policies.Uniform(), seed=2**127 + 5, store=path), 0
    twin = bb.Bandit(COINS, bb.policies.Uniform(), seed=bandit.seed)
    for _ in range(100):
        agent, known = bandit._agent, Random(0)
        known.__setstate__(agent.rng.__reduce__()[2])
        guess, arm = agent.propose().draw(known, agent.available).item(), bandit.choose().arm
        foreseen += arm == "ab"[guess]
        assert twin.choose().arm == arm
    assert foreseen < 50 + 4 * 5
    for rng in (bandit._reading_rng(), agent.rng, agent.belief_rng):
        assert rng.bit_generator.seed_seq.entropy != bandit.seed


@pytest.mark.skipif(os.name != "posix", reason="reads file modes")
def test_a_store_and_its_journal_are_the_owners_alone(path):
    mask = os.umask(0)
    try:
        bb.Bandit(COINS, store=path).close()
        with closing(sqlite3.connect(path)) as writer:
            writer.execute("INSERT INTO checkpoint VALUES (0, '', '', 0)")
            assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 2
    finally:
        os.umask(mask)


@pytest.mark.parametrize("stored", [False, True])
def test_an_id_counts_once_until_it_is_retracted(path, stored):
    table = pd.DataFrame({"id": ["p1", "p2", "p3"], "arm": list("aba"), "reward": [1, 0, np.nan]})
    bandit = bb.Bandit(COINS, store=path if stored else None)
    bandit.update(table)
    bandit = bb.Bandit(COINS, store=path) if stored else bandit
    for again in (table, table.assign(id=["P1", "p8", "p9"])):
        with pytest.raises(ValueError, match=r"(?i)'p1' is already in record 1"):
            bandit.update(again)
    bandit.update(table[2:].assign(reward=1))
    with pytest.raises(ValueError, match="'p3' is already in record 2"):
        bandit.update(table[2:].assign(reward=1))
    bandit.retract(1)
    bandit.update(table)
    bandit.update(table, columns={"id": None})
    assert bandit.summary().rewards.tolist() == [3, 2]


def test_an_id_of_a_structured_action_counts_once():
    bandit = bb.Bandit(bb.actions.Duels(["a", "b"]))
    table = pd.DataFrame({"id": [1, 2], "arm": [("a", "b")] * 2, "reward": ["a", None]})
    bandit.update(table)
    bandit.update(table[1:].assign(reward="b"))
    with pytest.raises(ValueError, match="'1' is already"):
        bandit.update(table)
