"""One simulated trial of three gallery designs, beside fitting the same model with JAGS at each look.

Usage: python benchmarks/jags.py [replicates]

JAGS gets counts where they suffice, and data of the design's largest size. A fit is compilation, burn-in and
enough iterations for 2,000 effective draws of each arm's mean reward, without start-up or writing the draws.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
from timing import duration, show

import bayesbandit as bb

MODELS = Path(__file__).parents[1] / "models"
EFFECTIVE, PILOT, BURN_IN, FITS = 2000, 20_000, 250, 5

# BUGS takes a precision where PyMC takes an sd.
HIERARCHICAL = """
typical ~ dnorm(0, 1 / 1.5^2)
spread ~ dnorm(0, 1) T(0,)
for (a in 1:4) {
    deviation[a] ~ dnorm(0, 1)
    logit(mean_reward[a]) <- typical + spread * deviation[a]
    y[a] ~ dbin(mean_reward[a], n)
}
"""
STUDENT_T = """
for (a in 1:2) {
    mean_reward[a] ~ dnorm(0, 1 / 5^2)
    scale[a] ~ dnorm(0, 1 / 2^2) T(0,)
    extra_dof[a] ~ dgamma(2, 0.2)
    for (i in 1:n) { y[a, i] ~ dt(mean_reward[a], 1 / scale[a]^2, 2 + extra_dof[a]) }
}
"""
ORDINAL = """
for (k in 1:3) { cutpoints[k] ~ dnorm(k - 2, 1 / 1.5^2) }
ordered ~ dbern(step(cutpoints[2] - cutpoints[1]) * step(cutpoints[3] - cutpoints[2]))
log_odds_ratio ~ dnorm(0, 1)
for (a in 1:2) {
    above[a, 1] <- 1
    for (k in 1:3) { logit(above[a, k + 1]) <- log_odds_ratio * (a - 1) - cutpoints[k] }
    above[a, 5] <- 0
    for (k in 1:4) { p[a, k] <- max(above[a, k] - above[a, k + 1], 1.0E-12) }
    y[a, ] ~ dmulti(p[a, ], n)
    mean_reward[a] <- inprod(p[a, ], worth)
}
"""


def hierarchical(rng, n):
    return HIERARCHICAL, {"y": rng.binomial(n, [0.3, 0.3, 0.35, 0.55])}


def student_t(rng, n):
    return STUDENT_T, {"y": np.array([[0], [0.6]]) + rng.standard_t(3, (2, n))}


def ordinal(rng, n):
    y = rng.multinomial(n, [[0.2, 0.3, 0.3, 0.2], [0.11, 0.22, 0.34, 0.33]])
    return ORDINAL, {"y": y, "ordered": 1, "worth": [0, 0.3, 0.8, 1]}


def r_dump(name, value):
    value = np.asarray(value)
    text = f"c({', '.join(map(str, value.ravel(order='F')))})"
    return f"{name} <- " + (f"structure({text}, .Dim = c{value.shape})" if value.ndim > 1 else text) + "\n"


def run_jags(folder, script):
    """The CPU seconds of one JAGS process."""
    (folder / "script").write_text(script + "exit\n")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(["jags", "script"], cwd=folder, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fit_seconds(model, data):
    """The CPU time of one fit and its iterations, which a long pilot run sets."""
    script = 'model in "model"\ndata in "data"\ncompile\nparameters in "seed"\ninitialize\n'
    script += f"update {BURN_IN}\nmonitor mean_reward\n"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_text(f"model {{{model}}}\n")
        (folder / "data").write_text("".join(r_dump(*item) for item in data.items()))
        (folder / "seed").write_text('".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- 1\n')
        run_jags(folder, f"{script}update {PILOT}\ncoda *\n")
        draws = np.loadtxt(folder / "CODAchain1.txt", usecols=1).reshape(-1, 1, PILOT)
        iterations = round(PILOT * EFFECTIVE / min(float(az.ess(arm)) for arm in draws))
        whole = min(run_jags(folder, f"{script}update {iterations}\n") for _ in range(FITS))
        return whole - min(run_jags(folder, "") for _ in range(FITS)), iterations


def trial_seconds(design, replicates):
    """The CPU time of one trial after compilation, and its looks, as means over the design's scenarios."""
    design.simulate(2, seed=0, workers=1, progress=False)
    start = time.process_time()
    result = design.simulate(replicates, seed=1, workers=1, progress=False)
    seconds = time.process_time() - start
    looks = 1 + result["looks"]["running"].isel(look=slice(-1)).sum("look")
    return seconds / (replicates * looks.size), float(looks.mean())


def main(replicates=10_000):
    if not shutil.which("jags"):
        print("skipped: jags is not available")
        return
    for twin in hierarchical, student_t, ordinal:
        design = bb.trials.load(MODELS / f"{twin.__name__}.toml")
        each = design.looks.outcomes[-1] // len(design.arms)
        model, data = twin(np.random.default_rng(0), each)
        fit, iterations = fit_seconds(model, data | {"n": each})
        ours, looks = trial_seconds(design, replicates)
        show(f"A trial of {twin.__name__}.toml, mean of {replicates:,} a scenario", ours, "JAGS", fit * looks)
        print(f"  JAGS: {looks:.2f} looks at {duration(fit)} a fit, of {iterations:,} iterations")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
