"""Exacerbations in a year: negative binomial counts, with a rate ratio and a common dispersion."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["placebo", "active"]}) as model:
    log_rate = pm.Normal("log_rate", 0, 2)
    log_rate_ratio = pm.StudentT("log_rate_ratio", nu=4, mu=0, sigma=1)
    dispersion = pm.Exponential("dispersion", 1)
    rate = pm.math.exp(log_rate + log_rate_ratio * np.array([0, 1]))
    pm.NegativeBinomial("reward", mu=rate, alpha=1 / dispersion, dims="arm")
