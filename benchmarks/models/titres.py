"""Antibody titres after four boosters: log-normal, with the boosters' gains partly pooled."""

import pymc as pm
import pytensor.tensor as pt

with pm.Model(coords={"arm": ["licensed", "b1", "b2", "b3", "b4"]}) as model:
    licensed = pm.Normal("licensed", 5, 2)
    typical_gain = pm.Normal("typical_gain", 0, 0.7)
    gain_sd = pm.HalfNormal("gain_sd", 0.3)
    gains = typical_gain + gain_sd * pm.Normal("offsets", 0, 1, shape=4)
    sigma = pm.HalfNormal("sigma", 1.5)
    pm.LogNormal("reward", licensed + pt.concatenate([pt.zeros(1), gains]), sigma, dims="arm")
