"""Change in metres walked in six minutes: Student-t, with a level and a scale for each of four arms."""

import pymc as pm

with pm.Model(coords={"arm": ["placebo", "low", "middle", "high"]}) as model:
    level = pm.Normal("level", 0, 50, dims="arm")
    scale = pm.HalfNormal("scale", 80, dims="arm")
    tail = pm.Gamma("tail", 2, 0.2)
    pm.StudentT("reward", nu=2 + tail, mu=level, sigma=scale, dims="arm")
