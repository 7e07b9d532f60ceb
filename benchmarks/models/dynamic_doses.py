"""Change in pain score over six doses: a first-order normal dynamic linear model, with placebo apart."""

import pymc as pm
import pytensor.tensor as pt

with pm.Model(coords={"arm": ["placebo", "d1", "d2", "d3", "d4", "d5", "d6"]}) as model:
    placebo = pm.Normal("placebo", -1, 3)
    lowest = pm.Normal("lowest", -1, 3)
    drift_sd = pm.HalfNormal("drift_sd", 0.5)
    steps = pm.Normal("steps", 0, 1, shape=5)
    variance = pm.InverseGamma("variance", 2, 6)
    means = pt.concatenate([pt.stack([placebo, lowest]), lowest + drift_sd * pt.cumsum(steps)])
    pm.Normal("reward", means, pt.sqrt(variance), dims="arm")
