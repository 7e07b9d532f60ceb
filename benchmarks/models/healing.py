"""Weeks until an ulcer heals: a log-normal regression on its area, censored at the end of follow-up."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["standard", "graft"], "covariate": ["log_area", "diabetic"]}) as model:
    patient = pm.Data("context", np.zeros(2), dims="covariate")
    log_median = pm.Normal("log_median", np.log(12), 1, dims="arm")
    slopes = pm.StudentT("slopes", nu=4, sigma=0.5, dims="covariate")
    spread = pm.Exponential("spread", 1)
    pm.LogNormal("reward", log_median + patient @ slopes, spread, dims="arm")
