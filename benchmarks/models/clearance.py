"""Days until a virus clears: a Weibull regression on viral load, with a shape for each arm, censored."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["placebo", "antiviral"], "covariate": ["log_load", "vaccinated"]}) as model:
    patient = pm.Data("context", np.array([6.0, 0.0]), dims="covariate")
    log_days = pm.Normal("log_days", np.log(9), 1, dims="arm")
    per_log = pm.Normal("per_log", 0, 0.3)
    vaccinated = pm.Normal("vaccinated", 0, 0.5)
    shape = pm.LogNormal("shape", 0.5, 0.5, dims="arm")
    days = pm.math.exp(log_days + per_log * (patient[0] - 6) + vaccinated * patient[1])
    pm.Weibull("reward", shape, days, dims="arm")
