"""A run resumes with the same result, and never with another run's blocks."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from typer.testing import CliRunner

import bayesbandit as bb
from bayesbandit.cli import app
from bayesbandit.parallel import checkpoints
from bayesbandit.policies import POLICIES, build_policy
from bayesbandit.store.fingerprint import digest
from bayesbandit.trials.simulation.engine import Trial
from tests.policies.test_contract_cases import CASES

KEYS = {
    "arms": ["a", "b"],
    "better": "higher",
    "model": {"family": "beta_bernoulli"},
    "looks": {"outcomes": [20, 40]},
    "stopping": {"superiority": 0.95},
    "scenarios": {"null": {"means": [0.3, 0.3]}, "effect": {"means": [0.3, 0.6]}},
}
DESIGN = bb.trials.Design(**KEYS)


@pytest.fixture
def ran(monkeypatch):
    """The blocks that have been run. The one that would be number `ran.limit` meets a Ctrl-C."""

    class Ran(list):
        limit = None

    blocks, original = Ran(), Trial.__call__

    def counted(self, block, report):
        if len(blocks) == blocks.limit:
            blocks.limit = None
            raise KeyboardInterrupt
        blocks.append((block.task, block.number))
        return original(self, block, report)

    monkeypatch.setattr(Trial, "__call__", counted)
    return blocks


def simulate(folder, seed=None, design=DESIGN, replicates=6000):
    return design.simulate(replicates, seed, workers=1, checkpoint=folder)


def test_an_interrupted_run_resumes_with_its_seed(tmp_path, ran):
    ran.limit = 4
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path)
    resumed = simulate(tmp_path)
    assert len(ran) == len(set(ran)) == 6
    xr.testing.assert_identical(resumed, simulate(None, int(resumed.attrs["seed"])))


def test_other_runs_are_not_mixed_in(tmp_path, ran, monkeypatch):
    simulate(tmp_path, 1, replicates=100)
    prior = DESIGN.replace(model={"family": "beta_bernoulli", "alpha": 1.000001})
    for seed, design, replicates in ((2, DESIGN, 100), (1, prior, 100), (1, DESIGN, 101)):
        ran.clear()
        found = simulate(tmp_path, seed, design, replicates)
        assert len(ran) == 2
        xr.testing.assert_identical(found, simulate(None, seed, design, replicates))
    ran.clear()
    simulate(tmp_path, 1, replicates=100)
    assert not ran
    monkeypatch.setattr(checkpoints, "own_source", lambda: b"another release")
    simulate(tmp_path, 1, replicates=100)
    assert len(ran) == 2


def test_damaged_swapped_and_pickled_blocks_are_run_again(tmp_path, ran):
    whole = simulate(tmp_path, 1)
    cut, flipped, swapped, pickled, good, _ = sorted(tmp_path.glob("block-*"))
    cut.write_bytes(cut.read_bytes()[:5000])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    swapped.write_bytes(good.read_bytes())

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    pickled.write_bytes(pickled.name.encode() + pickle.dumps(Trap()))
    ran.clear()
    xr.testing.assert_identical(simulate(tmp_path, 1), whole)
    assert len(ran) == 4 and not (tmp_path / "sprung").exists()


def test_bad_folders_are_refused_and_left_alone(tmp_path):
    record = tmp_path / "checkpoint.json"
    for text, words in (("[1]", "damaged"), (json.dumps({"bayesbandit_checkpoint": 2}), "format 2")):
        record.write_text(text)
        with pytest.raises(ValueError, match=words):
            simulate(tmp_path, 1)
        assert record.read_text() == text
    for folder in (record, True, ""):
        with pytest.raises(ValueError, match="checkpoint must be"):
            simulate(folder)
    with pytest.raises(ValueError, match="replicates"):
        simulate(tmp_path / "new", replicates=0)
    assert list(tmp_path.iterdir()) == [record]


def test_a_simulation_and_a_calibration_resume(tmp_path):
    arms = dict.fromkeys("ab", bb.arms.beta_bernoulli())
    race = (arms, bb.policies.EpsilonGreedy(), bb.environments.Prior(), 20, 2500)
    first = bb.simulate(*race, checkpoint=tmp_path)
    next(tmp_path.glob("block-*")).unlink()
    xr.testing.assert_identical(first, bb.simulate(*race, checkpoint=tmp_path))
    options = {"replicates": 1000, "method": "simulation", "levels": [0.3], "checkpoint": tmp_path}
    found, count = bb.trials.calibrate(DESIGN, 0.1, **options), len(list(tmp_path.iterdir()))
    assert bb.trials.calibrate(DESIGN, 0.1, **options).nulls.equals(found.nulls)
    assert len(list(tmp_path.iterdir())) == count > 5


def model(sd=1.0, data=(1.0, 2.0), power=2, family=pm.Normal):
    with pm.Model() as built:
        mu = family("mu", 0, sd)
        pm.Normal("old", mu, observed=pm.Data("history", np.array(data)))
        pm.CustomDist("reward", mu, logp=lambda value, mu: -(abs(value - mu) ** power))
    return built


def defined(text):
    exec(text, namespace := {"__name__": "__main__"})
    return namespace["f"]


def test_a_digest_follows_everything_that_work_holds():
    long = np.zeros(5000)
    makers = [
        model,
        lambda: model(sd=1 + 1e-6),
        lambda: model(data=(1.0, 3.0)),
        lambda: model(power=4),
        lambda: model(family=pm.Laplace),
        lambda: bb.environments.Normal(long, 1),
        lambda: bb.environments.Normal(long + (np.arange(5000) == 2500), 1),
        lambda: defined("LIMIT = 1\ndef g(): return LIMIT\ndef f(x): return [g() + y for y in x]"),
        lambda: defined("LIMIT = 2\ndef g(): return LIMIT\ndef f(x): return [g() + y for y in x]"),
        lambda: defined("LIMIT = 2\ndef g(): return LIMIT\ndef f(x): return [g() - y for y in x]"),
        lambda: defined("class A:\n @property\n def p(self): return 1\nf = A()"),
        lambda: defined("class A:\n @property\n def p(self): return 2\nf = A()"),
        lambda: defined("import functools\n@functools.cache\ndef f(x=1): return x"),
        lambda: defined("import functools\n@functools.cache\ndef f(x=2): return x"),
        lambda: defined("import scipy.stats\nf = scipy.stats.poisson(3)"),
        lambda: defined("import scipy.stats\nf = scipy.stats.poisson(4)"),
        lambda: defined("import pandas\nf = pandas.DataFrame({'a': ['x', 'y'], 'b': [1, 2]})"),
        lambda: defined("import pandas\nf = pandas.DataFrame({'a': ['x', 'z'], 'b': [1, 2]})"),
    ]
    digests = [digest(make()) for make in makers]
    assert digests == [digest(make()) for make in makers]
    assert len(set(digests)) == len(makers)


@pytest.mark.validation
def test_digests_of_the_gallery_are_the_same_in_every_process():
    code = f"""
import pathlib, bayesbandit as bb
from bayesbandit.store.fingerprint import digest
from bayesbandit.trials.simulation.master import trial_of
from bayesbandit.trials.master.rules import rules_for
for file in sorted(pathlib.Path({str(Path(__file__).parents[2] / "models")!r}).glob("*.toml")):
    design = bb.trials.load(file)
    print(digest([trial_of(rules_for(design), name) for name in design.scenarios]))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": salt})
        for salt in "12"
    )
    assert first == second and len(set(first.split())) >= 8


def test_the_command_resumes_and_cleans_up(tmp_path, ran):
    run, file, out = CliRunner().invoke, str(tmp_path / "design.toml"), tmp_path / "out"
    run(app, ["new", file])
    command = ["design", file, "--out", str(out), "--replicates", "50", "--workers", "1", "--no-sensitivity"]
    ran.limit = 2
    assert "same command resumes" in run(app, command).output
    assert "Resuming" in run(app, command).output
    assert len(ran) == len(set(ran)) == 6
    assert sorted(path.name for path in out.iterdir()) == ["report.html", "results.nc", "summary.csv"]


@pytest.mark.validation
@pytest.mark.skipif(sys.platform != "linux", reason="uses process groups")
@pytest.mark.parametrize("end", ["SIGINT", "SIGKILL"])
def test_a_killed_command_leaves_no_worker_and_resumes(tmp_path, end):
    file, out = tmp_path / "design.toml", tmp_path / "out"
    CliRunner().invoke(app, ["new", str(file)])
    # A test run in the background inherits an ignored Ctrl-C.
    code = "from signal import *; signal(SIGINT, default_int_handler); from bayesbandit.cli import app; app()"
    command = [sys.executable, "-c", code, "design", file, "--out", out]
    command += ["--replicates", "60000", "--no-drift", "--no-sensitivity", "--workers", "2"]
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
    while len(list(out.glob("*/block-*"))) < 20:
        assert process.poll() is None
        time.sleep(0.01)
    (os.killpg if end == "SIGINT" else os.kill)(process.pid, getattr(signal, end))
    assert "Traceback" not in process.communicate(timeout=60)[1]  # Any worker would hold the pipe open.
    seed = checkpoints.recorded_seed(out / "results.checkpoint")
    assert not (out / "results.nc").exists()
    subprocess.run(command, check=True, capture_output=True)
    whole = bb.trials.review(bb.trials.load(file), 60000, seed, drift=False, sensitivity=False, workers=1)
    xr.testing.assert_equal(bb.load(out / "results.nc")["runs"], whole["runs"])


@pytest.mark.parametrize("name", list({POLICIES[name].actions: name for name in CASES}.values()))
def test_what_a_run_caches_does_not_keep_the_same_process_from_resuming(name, tmp_path):
    arms, environment = CASES[name].problem()
    policy = build_policy(name, CASES[name].arguments)
    for _ in range(2):
        bb.simulate(arms, policy, environment, CASES[name].horizon, 2, 1, checkpoint=tmp_path)
    assert len(list(tmp_path.glob("block-*"))) == 1


def test_a_type_need_not_name_its_module():
    """As that of Cython's functions does not."""
    nameless = type("Nameless", (), {"__module__": property(lambda self: "elsewhere")})
    assert digest(nameless()) == digest(nameless()) != digest(nameless)
