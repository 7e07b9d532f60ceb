"""Falls in a year: a zero-inflated Poisson regression on age and on having fallen before."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["advice", "exercise"], "covariate": ["age", "fell_before"]}) as model:
    patient = pm.Data("context", np.array([78.0, 0.0]), dims="covariate")
    log_rate = pm.Normal("log_rate", 0.5, 1, dims="arm")
    per_decade = pm.Normal("per_decade", 0, 0.5)
    fell_before = pm.Normal("fell_before", 0, 1)
    at_risk = pm.Beta("at_risk", 3, 2)
    rate = pm.math.exp(log_rate + per_decade * (patient[0] - 78) / 10 + fell_before * patient[1])
    pm.ZeroInflatedPoisson("reward", at_risk, rate, dims="arm")
