"""Every interface at a usual size and at ten times that: first call, warm call and peak memory.

Each row runs in a new interpreter whose kernels are already compiled. Name some rows to run only those.
"""

import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import duration

MODELS = Path(__file__).parents[1] / "models"
FEATURES = 10


def problem(kind):
    """Five arms, a truth for them, and a function that gives rows of contexts."""
    import numpy as np
    import pymc as pm

    import bayesbandit as bb

    rng = np.random.default_rng(0)
    weights, rows = rng.normal(0, 0.3, (5, FEATURES)), lambda count: rng.normal(size=(count, FEATURES))
    if kind == "linear":
        return dict.fromkeys("abcde", bb.arms.linear(FEATURES, 1, 1)), bb.environments.Linear(weights), rows
    if kind == "logistic":
        return dict.fromkeys("abcde", bb.arms.logistic(FEATURES, 1)), bb.environments.GLM(weights), rows
    with pm.Model() as model:
        if kind == "conjugate":
            pm.Bernoulli("reward", pm.Beta("p", 1, 1))
        else:
            pm.StudentT("reward", nu=4, mu=pm.Normal("mu"), sigma=1)
    return (
        dict.fromkeys("abcde", model),
        bb.environments.Bernoulli(np.linspace(0.3, 0.7, 5)),
        lambda count: None,
    )


def live(kind, size, stored=False):
    import bayesbandit as bb

    arms, _, rows = problem(kind)
    contexts = rows(size)
    with bb.Bandit(
        arms, seed=1, store=Path(tempfile.mkdtemp(dir=".")) / "study" if stored else None
    ) as bandit:
        for step in range(size):
            bandit.observe(bandit.choose(None if contexts is None else contexts[step]).id, step % 3 == 0)
    return bandit


def batch(kind, size):
    import numpy as np

    import bayesbandit as bb

    arms, _, rows = problem(kind)
    bandit = bb.Bandit(arms, seed=1)
    bandit.update(np.resize(list(arms), size), np.arange(size) % 3 == 0, rows(size))
    bandit.choose_many(size, rows(size))


def simulate(kind, size):
    import bayesbandit as bb

    arms, truth, _ = problem(kind)
    bb.simulate(arms, bb.policies.Thompson(), truth, 200, size, 1, workers=1)


def trial(name, size):
    import bayesbandit as bb

    bb.trials.load(name).simulate(size, 1, workers=1)


def posterior_report(size):
    live("conjugate", size).report("posterior.html")


def evaluate(size):
    import numpy as np
    import pandas as pd

    import bayesbandit as bb

    log = pd.DataFrame({"arm": np.resize(list("abcde"), size), "probability": 0.2})
    bb.offline.evaluate(log.assign(reward=np.arange(size) % 3 // 2), {"first": {"a": 1.0}}, seed=1)


def command(line, size=0):
    from bayesbandit.cli import app

    rows = (f"{arm},{int(patient % 3 == 0)}" for patient in range(size // 3) for arm in STARTER_ARMS)
    if "outcomes.csv" in line:
        Path("outcomes.csv").write_text("\n".join(["arm,outcome", *rows]))
    Path("held.toml").unlink(missing_ok=True)
    with contextlib.redirect_stdout(io.StringIO()):
        app(line.format(size).split(), standalone_mode=False)


STARTER_ARMS = ("usual care", "low dose", "high dose")
ONE_CORE = "--seed 1 --workers 1"
SIZES = {"conjugate": (10_000, 10**5, 1000), "linear": (2000, 10**5, 100), "logistic": (1000, 10_000, 20)}
SIZES["particles"] = (200, 1000, 2)
# For each row: its work, the usual size, and what that counts.
ROWS = {
    **{f"Live, {kind}": (partial(live, kind), size[0], "steps") for kind, size in SIZES.items()},
    "Live, stored": (partial(live, "conjugate", stored=True), 200, "steps"),
    **{f"Batch, {kind}": (partial(batch, kind), size[1], "rows") for kind, size in SIZES.items()},
    **{f"Simulate, {kind}": (partial(simulate, kind), size[2], "runs") for kind, size in SIZES.items()},
    "Trial, conjugate": (partial(trial, "starter.toml"), 10_000, "trials"),
    "Trial, logistic": (partial(trial, MODELS / "adjusted_logistic.toml"), 200, "trials"),
    "Trial, particles": (partial(trial, MODELS / "student_t.toml"), 1000, "trials"),
    "Posterior report": (posterior_report, 200, "rewards"),
    "Offline evaluation": (evaluate, 100_000, "rows"),
    "`design`": (
        partial(command, f"design starter.toml --out . --replicates {{}} {ONE_CORE}"),
        10_000,
        "trials",
    ),
    "`calibrate`": (
        partial(
            command, f"calibrate starter.toml --target 0.025 --out held.toml --replicates {{}} {ONE_CORE}"
        ),
        2000,
        "trials",
    ),
    "`analyze`": (partial(command, "analyze starter.toml outcomes.csv --out ."), 600, "rows"),
    "`compare`": (
        partial(command, f"compare --means 0.3,0.5 --out . --replicates {{}} {ONE_CORE}"),
        300,
        "runs",
    ),
}


def measure(name):
    """CPU seconds of the first call with its imports, a second, and a larger one; then the peak memory."""
    work, size, _ = ROWS[name]
    marks = [0.0]
    for scale in (1, 1, 10):
        work(scale * size)
        marks.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps([*(marks[i + 1] - marks[i] for i in range(3)), peak]))


def main(wanted):
    print(
        "| Interface | Usual size | First call | Warm | Ten times the size | Peak memory |\n"
        + "|---" * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
        run([sys.executable, "-c", "from bayesbandit.cli import app; app()", "new", "starter.toml"])
        for name, (_, size, unit) in ROWS.items():
            if not wanted or any(part.casefold() in name.casefold() for part in wanted):
                output = run([sys.executable, Path(__file__).resolve(), "--row", name]).stdout
                *times, peak = json.loads(output.splitlines()[-1])
                print(
                    f"| {name} | {size:,} {unit} | {' | '.join(map(duration, times))} | {peak:.0f} MB |",
                    flush=True,
                )


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1:2] == ["--row"] else main(sys.argv[1:])
