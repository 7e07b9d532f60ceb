"""A year's cost of care, in thousands: gamma, with a mean for each arm and one shape."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["clinic", "home", "remote"]}) as model:
    mean_cost = pm.LogNormal("mean_cost", np.log(10), 1, dims="arm")
    shape = pm.HalfNormal("shape", 3)
    pm.Gamma("reward", shape, shape / mean_cost, dims="arm")
