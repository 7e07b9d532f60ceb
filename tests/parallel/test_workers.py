"""Every way of running blocks gives what one core gives."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from bayesbandit.parallel import dispatch, local, remote
from bayesbandit.parallel.blocks import run_blocks, split
from bayesbandit.results.files import versions

BLOCKS = split(23, 2, seed=5)


def draws(block, report):
    for _ in range(4):
        time.sleep(0.015)
        report(0.25)
    return np.array([np.random.default_rng(block.seed).random(), block.size, os.getpid()])


class OwnError(Exception):
    pass


def expected():
    return [[np.random.default_rng(block.seed).random(), block.size] for block in BLOCKS]


def table(work=draws, **options):
    return np.array(list(run_blocks(work, BLOCKS, "", **options)))


@pytest.fixture(params=["forks", "interpreters"])
def route(request, monkeypatch):
    if request.param == "forks" and sys.platform != "linux":
        pytest.skip("only Linux forks")
    monkeypatch.setattr(local, "_can_fork", lambda: request.param == "forks")
    monkeypatch.setattr(local, "_WORTH_INTERPRETERS", 0)
    return request.param


def test_local_workers_agree_and_pass_on_warnings_and_errors(route):
    def warning(block, report):
        if block.number == 9:
            warnings.warn("poor mixing", RuntimeWarning, 1)
        return draws(block, report)

    with pytest.warns(RuntimeWarning, match="poor mixing"):
        found = table(warning, workers=2)
    assert found[:, :2].tolist() == expected()
    assert found[-1, 2] != os.getpid()

    def failing(block, report):
        if block.number == 5:
            raise OwnError("at five")
        return draws(block, report)

    with pytest.raises(OwnError, match="at five") as caught:
        table(failing, workers=2)
    assert "in failing" in str(caught.value.__cause__)  # The worker's traceback.


@pytest.mark.parametrize("route", ["forks"], indirect=True)
def test_a_run_outlives_a_killed_worker(route):
    def dying(block, report):
        if block.number == 6 and multiprocessing.parent_process():
            os._exit(9)
        return draws(block, report)

    with pytest.warns(RuntimeWarning, match="worker process died"):
        assert table(dying, workers=2)[:, :2].tolist() == expected()


def test_a_worker_on_another_python_is_refused():
    theirs = json.loads(versions()) | {"python": "3.99.0"}
    with pytest.raises(ValueError, match=r"started with 3\.99\.0.*bytecode"):
        remote.run_task("other", ("", 0), pickle.dumps(BLOCKS[:1]), (json.dumps(theirs), b""))


def test_a_library_imported_after_or_during_a_run_keeps_to_one_thread():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from bayesbandit.parallel.blocks import run_blocks, split

def threads(block, report):
    import sklearn.ensemble
    report(0.5)
    return {(x["user_api"], x["num_threads"]) for x in threadpool_info()}

list(run_blocks(lambda block, report: 0, split(1, 1, 0), "", workers=1))
for options in ({"workers": 1}, {"workers": 1}, {"executor": ThreadPoolExecutor(2)}):
    for found in run_blocks(threads, split(2, 1, 0), "", **options):
        assert ("openmp", 1) in found and {count for _, count in found} == {1}, found
assert max(x["num_threads"] for x in threadpool_info() if x["user_api"] == "openmp") == 2
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)


def test_no_fork_while_another_thread_works():
    release = threading.Event()
    started = threading.Event()
    threading.Thread(target=lambda: (started.set(), release.wait())).start()
    try:
        started.wait()
        assert not local._can_fork()
    finally:
        release.set()


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_executor_gets_large_work_once_for_each_worker(kind):
    ballast, parcels = np.arange(10**5), []

    class Counting(kind):
        def submit(self, task, *arguments):
            parcels.extend(x for x in arguments if isinstance(x, tuple))
            return super().submit(task, *arguments)

    with Counting(2) as executor:
        found = table(lambda block, report: draws(block, report) + ballast[0], executor=executor)
    assert found[:, :2].tolist() == expected()
    assert len(parcels) <= 4 < len(BLOCKS)


def test_a_worker_that_lacks_the_work_asks_for_it():
    class Forgetful(Executor):
        _max_workers, pool = 1, ThreadPoolExecutor(1)

        def submit(self, task, *arguments):
            self.pool.submit(remote._unpacked.clear)
            return self.pool.submit(task, *arguments)

    ballast = np.arange(10**5)
    found = table(lambda block, report: draws(block, report) + ballast[0], executor=Forgetful())
    Forgetful.pool.shutdown()
    assert found[:, :2].tolist() == expected()


def test_refusals(monkeypatch):
    lock = threading.Lock()
    with ProcessPoolExecutor(1) as executor, pytest.raises(ValueError, match="cannot be sent"):
        table(lambda block, report: lock, executor=executor)
    for executor in ("tcp://127.0.0.1:1", ProcessPoolExecutor):
        with pytest.raises(ValueError, match="executor must"):
            table(executor=executor)
    older = json.dumps(json.loads(remote.versions()) | {"numpy": "1.0"})
    with pytest.raises(ValueError, match=r"numpy .* started with 1\.0"):
        remote.run_task("key", ("", 0), pickle.dumps(BLOCKS[:1]), (older, b""))
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match=r"dask\[distributed\]"), remote.connected("tcp://127.0.0.1:1"):
        pass


UNGUARDED = """
import os, sys
import numpy as np, pymc as pm, bayesbandit as bb
from bayesbandit.parallel import local
print("started")
if os.environ["ROUTE"] == "interpreters":
    local._can_fork, local._WORTH_INTERPRETERS = lambda: False, 0
local._WATCHED = local._WORTH_SPREADING = 0
with pm.Model() as model:
    pm.Bernoulli("reward", pm.Beta("p", 2, 3))

class Own(bb.policies.Thompson):
    def finals(self, agent):
        return {"process": np.full(agent.replicates, os.getpid())}

one, two = (
    bb.simulate({"a": model, "b": model}, Own(), bb.environments.Prior(), 300, 4000, 1, workers=n)
    for n in (1, 2)
)
assert one["curves"].identical(two["curves"]) and one["runs"]["regret"].equals(two["runs"]["regret"])
assert two["runs"]["process"][0, -1] != os.getpid()
print("same")
"""


@pytest.mark.parametrize("how", ["default", pytest.param("interpreters", marks=pytest.mark.validation)])
def test_a_script_needs_no_main_guard(tmp_path, how):
    if how == "default" and sys.platform != "linux":
        pytest.skip("only Linux forks")
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=os.environ | {"ROUTE": how}
    )
    assert (done.stdout, done.stderr) == ("started\nsame\n", "")


@pytest.mark.validation
@pytest.mark.parametrize("how", ["default", "interpreters"])
def test_a_notebook_uses_processes(how):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cell = nbformat.v4.new_code_cell(UNGUARDED.replace('os.environ["ROUTE"]', repr(how)))
    nbclient.execute(nbformat.v4.new_notebook(cells=[cell]))
    assert "".join(output.get("text", "") for output in cell.outputs).count("same\n") == 1
    assert "Warning" not in str(cell.outputs)


def test_quick_blocks_go_several_to_a_task_and_slow_ones_alone(monkeypatch):
    blocks, sizes = split(400, 1, seed=5), []

    class Counting(ThreadPoolExecutor):
        def submit(self, task, run, places):
            sizes.append(len(places))
            return super().submit(task, run, places)

    def numbers():
        sizes.clear()
        with Counting(2) as executor:
            return list(run_blocks(lambda block, report: block.number, blocks, "", executor=executor))

    assert numbers() == list(range(400))
    assert sum(sizes) == 400 and len(sizes) < 100 and sizes[-1] == 1
    monkeypatch.setattr(dispatch, "_TASK_SECONDS", 0.0)
    assert numbers() == list(range(400))
    assert set(sizes) == {1}
