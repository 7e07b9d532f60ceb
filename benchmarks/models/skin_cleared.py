"""The share of skin affected: a beta regression on baseline, with a biomarker that may modify effects."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

COVARIATES = ["baseline", "biomarker", "pretreated"]

with pm.Model(coords={"arm": ["vehicle", "low", "high"], "covariate": COVARIATES}) as model:
    patient = pm.Data("context", np.array([0.3, 0, 0]), dims="covariate")
    level = pm.Normal("level", 0, 2)
    effect = pm.Normal("effect", 0, 1, shape=2)
    modifier = pm.Normal("modifier", 0, 0.3, shape=2)
    carry_over = pm.Normal("carry_over", 0.5, 0.5)
    prognostic = pm.Normal("prognostic", 0, 0.5, shape=2)
    precision = pm.LogNormal("precision", np.log(10), 1)
    benefit = pt.concatenate([pt.zeros(1), effect + modifier * patient[1]])
    share = pm.math.invlogit(
        level + carry_over * pm.math.logit(patient[0]) + patient[1:] @ prognostic + benefit
    )
    pm.Beta("reward", share * precision, (1 - share) * precision, dims="arm")
