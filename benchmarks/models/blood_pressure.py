"""Systolic pressure in mmHg: an analysis of covariance with Student-t errors, in three arms."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["placebo", "single", "combined"], "covariate": ["baseline", "age"]}) as model:
    patient = pm.Data("context", np.array([150.0, 60.0]), dims="covariate")
    level = pm.Normal("level", 145, 15, dims="arm")
    slopes = pm.Normal("slopes", 0, 1, dims="covariate")
    noise = pm.HalfNormal("noise", 15)
    pm.StudentT("reward", nu=5, mu=level + (patient - [150, 60]) @ slopes, sigma=noise, dims="arm")
