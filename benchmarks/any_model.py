"""Real studies with no closed form: an update beside a NUTS refit, many pooled arms, and `analyze`."""

import time
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy import special
from timing import cpu_seconds, show

import bayesbandit as bb

ARMS, FEATURES = 4, 3
rng = np.random.default_rng(0)
contexts, pulled = rng.normal(size=(10_000, FEATURES)), rng.integers(ARMS, size=10_000)
rewards = rng.random(10_000) < special.expit(np.linspace(-1, 0, ARMS)[pulled] + contexts @ [0.5, -0.3, 0])


def effects(pooled):
    spread = pm.HalfNormal("spread", 1) if pooled else 1
    levels = pm.Normal("typical", 0, 1.5) + spread * pm.Normal("z", dims="arm")
    return levels, pm.Normal("slope", shape=FEATURES)


def refit_seconds(pooled):
    """nutpie's defaults on 500 rows, the mean size over 1,000 updates, compiled beforehand."""
    with pm.Model(coords={"arm": range(ARMS)}) as model:
        levels, slope = effects(pooled)
        pm.Bernoulli("y", logit_p=levels[pulled[:500]] + contexts[:500] @ slope, observed=rewards[:500])
    compiled = nutpie.compile_pymc_model(model)
    return cpu_seconds(
        lambda: nutpie.sample(compiled, chains=4, cores=1, seed=1, progress_bar=False), repeats=2
    )


def update_seconds(pooled, count):
    """The mean over `count` single updates."""
    with pm.Model(coords={"arm": range(ARMS)}) as model:
        levels, slope = effects(pooled)
        pm.Bernoulli("reward", logit_p=levels + pm.Data("context", np.zeros(FEATURES)) @ slope, dims="arm")
    bandit, start = bb.Bandit(model, seed=1), time.process_time()
    for i in range(count):
        bandit.update(int(pulled[i]), rewards[i], contexts[i])
    return (time.process_time() - start) / count


def pooled_arms(count):
    """1,000 pulls under Thompson sampling."""
    with pm.Model(coords={"arm": range(count)}) as model:
        levels = pm.Normal("typical", 0, 1.5) + pm.HalfNormal("spread", 1) * pm.Normal("z", dims="arm")
        pm.Bernoulli("reward", logit_p=levels, dims="arm")
    rates, times = special.expit(rng.normal(-1, 0.6, count)), [time.process_time()]
    bandit = bb.Bandit(model, seed=1)
    for _ in range(1000):
        decision = bandit.choose()
        bandit.observe(decision.id, int(rng.random() < rates[decision.arm]))
        times.append(time.process_time())
    show(f"1,000 live pulls of {count} partly pooled arms", times[-1] - times[0])
    show("  the longest pause", np.diff(times).max())
    bandit.prob_best()
    show("  then P(best)", time.process_time() - times[-1])


def analysis(patients=2000):
    design = bb.trials.load(Path(__file__).parents[1] / "models" / "adjusted_logistic.toml")
    design = design.replace(looks={"outcomes": [patients]}, stopping={"superiority": 0.975})
    data = pd.DataFrame(dict(zip(design.data.covariates, contexts[:patients].T, strict=False)))
    data = data.assign(
        arm=np.take(design.arms, pulled[:patients] % 2), outcome=rewards[:patients].astype(int)
    )
    start = time.process_time()
    design.analyze(data)
    show(f"A first analyze of {patients:,} patients with covariates, audited", time.process_time() - start)


if __name__ == "__main__":
    for pooled, title in (False, "fixed spread (GLM)"), (True, "unknown spread (particles)"):
        update_seconds(pooled, 50)
        short = update_seconds(pooled, 1000)
        show(f"Joint logistic update, {title}, mean of 1,000", short, "a nutpie refit", refit_seconds(pooled))
        show("  mean of 10,000", update_seconds(pooled, 10_000), "mean of 1,000", short)
    pooled_arms(50)
    pooled_arms(200)
    analysis()
