"""What the store's file survives, and what it refuses."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.store import Store, StoreError

COINS = dict.fromkeys("abc", bb.arms.beta_bernoulli())
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX limits")

# Writers are forked from one warm interpreter, since starting each would cost seconds.
WRITERS = """
import json, os, random, signal, sys, time
import bayesbandit as bb
from bayesbandit.live import stored

path, mode, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
arms = dict.fromkeys("abc", bb.arms.beta_bernoulli())
stored.CHECKPOINT_SECONDS = 0.005
warm = bb.Bandit(arms, store=path + ".warm")
warm.observe(warm.choose(), 1)

def writer(steps, started=None):
    if child := os.fork():
        return child
    bandit = bb.Bandit(arms, seed=1, store=path)
    for step in range(steps):
        decision = bandit.choose()
        os.write(1, f"{json.dumps([decision.id, decision.arm, None])}\\n".encode())
        if started and not step:
            os.write(started, b".")
        bandit.observe(decision.id, decision.id % 2)
        os.write(1, f"{json.dumps([decision.id, decision.arm, decision.id % 2])}\\n".encode())
    os._exit(0)

if mode == "together":
    sys.exit(any([os.waitpid(child, 0)[1] for child in [writer(count) for _ in range(4)]]))
random.seed(1)
for kill in range(count):
    ready, started = os.pipe()
    child = writer(10**9, started)
    os.close(started)
    if kill % 5:  # The others die while they create or open the store.
        os.read(ready, 1)
    time.sleep(random.uniform(0, 0.03))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    os.close(ready)
"""


def run_writers(path, mode, count):
    """What was acknowledged, and the history, which must be that of one unbroken bandit."""
    run = subprocess.run(
        [sys.executable, "-c", WRITERS, path, mode, str(count)], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    bandit, straight = bb.Bandit(COINS, store=path), bb.Bandit(COINS, seed=1)
    for record in bandit.log().itertuples():
        straight.choose() if record.kind == "decision" else straight.observe(record.id, record.reward)
    history, acknowledged = bandit.history(), list(map(json.loads, run.stdout.splitlines()))
    pd.testing.assert_frame_equal(history, straight.history())
    assert bandit.choose_many(20).equals(straight.choose_many(20))
    for decision, arm, reward in acknowledged:
        assert history.arm[decision] == arm
        assert reward is None or history.reward[decision] == reward
    ids = [decision for decision, _, reward in acknowledged if reward is None]
    assert len(set(ids)) == len(ids)
    return ids, history


@posix
@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.validation)])
def test_a_killed_writer_loses_no_acknowledged_record(tmp_path, kills):
    ids, history = run_writers(tmp_path / "study.sqlite", "kill", kills)
    assert 0.8 * kills <= len(ids) <= len(history) <= len(ids) + kills


@posix
def test_four_writers_at_once(tmp_path):
    ids, history = run_writers(tmp_path / "study.sqlite", "together", 50)
    assert sorted(ids) == history.id.tolist() == list(range(200))
    assert history.reward.sum() == 100


def test_threads_with_one_bandit_or_their_own(tmp_path):
    shared = bb.Bandit(COINS, store=tmp_path / "study.sqlite")

    def play(own):
        bandit = bb.Bandit(COINS, store=tmp_path / "study.sqlite") if own else shared
        for _ in range(25):
            bandit.observe(bandit.choose(), 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, [True, True, False, False]))
    assert shared.history().reward.tolist() == [1] * 100


@pytest.fixture
def study(tmp_path):
    with bb.Bandit(COINS, seed=1, store=tmp_path / "study.sqlite") as bandit:
        for _ in range(20):
            bandit.observe(bandit.choose(), 1)
    return tmp_path / "study.sqlite"


@posix
@pytest.mark.parametrize("limit", ["pages", "bytes"])
def test_a_full_disk_is_a_clear_error_and_changes_nothing(study, limit):
    import resource

    bandit, twin = bb.Bandit(COINS, store=study), bb.Bandit(COINS, replay=study)
    sizes, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        if limit == "pages":
            bandit._journal.store._run("PRAGMA max_page_count = 1")
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (study.stat().st_size, sizes[1]))
        for call in (lambda: bandit.choose_many(5000), lambda: bandit.update("a", [0] * 5000)):
            with pytest.raises(StoreError, match=r"is full.*Nothing was recorded"):
                call()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, sizes)
        signal.signal(signal.SIGXFSZ, handler)
    bandit._journal.store._run("PRAGMA max_page_count = 1000000")
    assert bandit.choose_many(100).equals(twin.choose_many(100))
    assert len(bb.Bandit(COINS, store=study).history()) == 120


@posix
def test_a_read_only_folder_can_be_read_but_not_written(study):
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "copy.sqlite")).write_bytes(study.read_bytes())
        bandit, user = bb.Bandit(COINS, store=copy), os.geteuid()
        copy.chmod(0o666)
        copy.parent.chmod(0o555)
        os.seteuid(user or 65534)  # No folder is read-only to root.
        try:
            with pytest.raises(StoreError, match="read-only"):
                bandit.choose()
            with pytest.raises(StoreError, match="read-only"):
                Store(Path(folder, "new.sqlite"))
            assert Store(copy).count == 41
        finally:
            os.seteuid(user)
            copy.parent.chmod(0o700)
        assert bandit.choose().id == 20


def foreign_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE records (x)")


def newer(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_text("arm,reward\n" * 100), "not a bayesbandit store"),
        (lambda path: path.write_text("\n"), "not a bayesbandit store"),
        (foreign_database, "not a bayesbandit store"),
        (newer, "newer release"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b'"reward":1', b'"reward":0', 1)),
            "checksum",
        ),
    ],
)
def test_a_foreign_damaged_or_newer_file_is_refused_and_untouched(study, harm, message):
    harm(study)
    before = study.read_bytes()
    with pytest.raises(StoreError, match=message):
        bb.Bandit(COINS, store=study)
    assert study.read_bytes() == before
    assert list(study.parent.iterdir()) == [study]


def test_a_changed_byte_is_refused_or_harmless(study):
    whole, history, refused = study.read_bytes(), bb.Bandit(COINS, store=study).history(), 0
    for place in np.random.default_rng(1).integers(len(whole), size=60).tolist():
        study.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            with bb.Bandit(COINS, store=study) as bandit:
                pd.testing.assert_frame_equal(bandit.history(), history)
        except StoreError:
            refused += 1
    assert refused > 10


def test_a_file_that_is_copied_overwritten_or_deleted_while_open(study):
    bandit, older = bb.Bandit(COINS, store=study), study.read_bytes()
    bandit.choose()
    (copy := study.with_suffix(".copy")).write_bytes(study.read_bytes())
    other = bb.Bandit(COINS, store=copy)
    assert len(other.history()) == 21
    study.write_bytes(older)
    with pytest.raises(StoreError, match="overwritten"):
        bandit.choose()
    copy.unlink()
    with pytest.raises(StoreError, match="deleted"):
        other.choose()


def test_format_1_opens(tmp_path):
    """Never make this file again: every later release must read it as it is."""
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text())
    bandit = bb.Bandit(
        dict.fromkeys("ab", bb.arms.linear(1, prior_sd=1, noise_sd=1)), store=tmp_path / "old.sqlite"
    )
    history = bandit.history()
    np.testing.assert_array_equal(history.reward, [0.5, np.nan, np.nan])
    assert history.lost.tolist() == [False, True, False]
    assert history.time[0] == pd.Timestamp("2026-01-31 09:30")
    assert bandit.arms == ["a", "c"]
    assert "301 rewards, 1 pending" in repr(bandit)
    bandit.observe(2, 1.0)
    assert bandit.choose({"dose": 1.0}).id == 3
