"""Change in litres exhaled over five doses: a curve that levels off exponentially, with skewed errors."""

import numpy as np
import pymc as pm

DOSES = np.array([0, 50, 100, 200, 400])

with pm.Model(coords={"arm": [f"{dose} mcg" for dose in DOSES]}) as model:
    placebo = pm.Normal("placebo", 0, 0.5)
    plateau = pm.Normal("plateau", 0, 0.3)
    reach = pm.LogNormal("reach", np.log(120), 0.7)
    scale = pm.HalfNormal("scale", 0.5)
    skew = pm.Normal("skew", 1, 1.5)
    location = placebo + plateau * (1 - pm.math.exp(-DOSES / reach))
    pm.SkewNormal("reward", mu=location, sigma=scale, alpha=skew, dims="arm")
