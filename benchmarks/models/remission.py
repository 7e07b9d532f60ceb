"""Remission over five doses: a sigmoid Emax curve on the log odds, with an unknown Hill coefficient."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

DOSES = np.array([10.0, 25, 50, 100, 200])

with pm.Model(coords={"arm": ["placebo", "10", "25", "50", "100", "200"]}) as model:
    placebo = pm.Normal("placebo", -1.5, 1)
    greatest = pm.Normal("greatest", 0, 1.5)
    half_dose = pm.LogNormal("half_dose", np.log(50), 1)
    hill = pm.LogNormal("hill", 0, 0.5)
    share = pt.concatenate([pt.zeros(1), 1 / (1 + (half_dose / DOSES) ** hill)])
    pm.Bernoulli("reward", logit_p=placebo + greatest * share, dims="arm")
