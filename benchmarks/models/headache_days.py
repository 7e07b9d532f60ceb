"""Days with a headache out of 28: beta-binomial, with a share for each arm and one concentration."""

import numpy as np
import pymc as pm

with pm.Model(coords={"arm": ["placebo", "monthly", "quarterly"]}) as model:
    share = pm.Beta("share", 2, 3, dims="arm")
    concentration = pm.LogNormal("concentration", np.log(8), 1)
    pm.BetaBinomial("reward", n=28, alpha=share * concentration, beta=(1 - share) * concentration, dims="arm")
