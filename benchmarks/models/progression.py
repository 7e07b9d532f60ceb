"""Months to progression: a log-normal accelerated failure time model, adjusted for age and performance."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["standard", "new"], "covariate": ["age", "poor_status"]}) as model:
    patient = pm.Data("context", np.zeros(2), dims="covariate")
    log_median = pm.Normal("log_median", np.log(9), 1)
    log_time_ratio = pm.Normal("log_time_ratio", 0, 0.7)
    per_decade = pm.Normal("per_decade", 0, 0.5)
    poor_status = pm.Normal("poor_status", 0, 1)
    sigma = pm.HalfNormal("sigma", 1.5)
    prognosis = per_decade * (patient[0] - 65) / 10 + poor_status * patient[1]
    pm.LogNormal("reward", log_median + prognosis + log_time_ratio * np.array([0, 1]), sigma, dims="arm")
