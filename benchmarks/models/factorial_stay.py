"""Days in hospital in a two-by-two factorial: gamma, with a sceptical interaction and a shape by surgery."""

import numpy as np
import pymc as pm

KEYHOLE, PHYSIO = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])

with pm.Model(coords={"arm": ["usual", "keyhole", "physio", "both"]}) as model:
    log_days = pm.Normal("log_days", np.log(7), 1)
    keyhole = pm.Normal("keyhole", 0, 0.5)
    physio = pm.Normal("physio", 0, 0.5)
    interaction = pm.Normal("interaction", 0, 0.15)
    shape_open = pm.Gamma("shape_open", 2, 0.5)
    shape_keyhole = pm.Gamma("shape_keyhole", 2, 0.5)
    days = pm.math.exp(log_days + keyhole * KEYHOLE + physio * PHYSIO + interaction * KEYHOLE * PHYSIO)
    shape = pm.math.switch(KEYHOLE, shape_keyhole, shape_open)
    pm.Gamma("reward", alpha=shape, beta=shape / days, dims="arm")
