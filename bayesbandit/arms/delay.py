"""A model's own account of how long each reward takes to be reported."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.random.basic import GammaRV

from bayesbandit.arms.analysis import varies_with
from bayesbandit.arms.programs import constant_value, replaced

_MOST_OUTCOMES = 32


class Delay:
    """`by_outcome[y]` is the distribution of the wait for a reward of y; None if it is never reported.

    It is empty where the reward is its own delay.
    """

    def __init__(
        self, name: str, reward: Variable, delay: Variable | None, stand_in: Variable, inputs: list[Variable]
    ) -> None:
        """`delay` is a graph of `inputs` and of `stand_in`, which takes the place of `reward`."""
        self.reward = reward
        self.by_outcome: list[Variable | None] = []
        if delay is not None:
            self.by_outcome = [
                replaced([delay], {stand_in: pt.full(stand_in.type.shape, y, dtype=stand_in.dtype)})[0]
                for y in range(_outcomes(name, reward))
            ]
            if name.endswith("conversion_delay"):
                self.by_outcome[0] = None
        # A report's time says nothing more about the parameters unless its distribution has some.
        self.informative = [rv is not None and varies_with([rv], inputs[:-1]) for rv in self.by_outcome]
        try:
            self.unreported(pt.scalar())
        except NotImplementedError:
            raise ValueError(f"`{name}` needs a distribution function that PyMC knows.") from None

    def unreported(self, waited: Variable) -> Variable:
        """log P(no report by `waited`), whatever the reward turns out to be."""
        if not self.by_outcome:
            return log_survival(self.reward, waited)
        terms = [
            pm.logp(self.reward, y) + (0.0 if rv is None else log_survival(rv, waited))
            for y, rv in enumerate(self.by_outcome)
        ]
        return pt.logaddexp(*terms)

    def reported(self, outcome: int, waited: Variable) -> Variable:
        """The log density of a report at `waited`, given its reward."""
        rv = self.by_outcome[outcome]
        assert rv is not None
        return pm.logp(rv, _as_value(rv, waited))


def _as_value(rv: Variable, waited: Variable) -> Variable:
    return waited.astype("float64") if rv.dtype.startswith("float") else pt.floor(waited).astype(rv.dtype)


def log_survival(rv: Variable, waited: Variable) -> Variable:
    value = _as_value(rv, waited)
    if isinstance(rv.owner.op, GammaRV):  # PyMC takes 1 - cdf, which rounds to 0 in the tail.
        shape, scale = rv.owner.op.dist_params(rv.owner)
        return pt.log(pt.gammaincc(shape, pt.maximum(value, 0) / scale))
    return pm.logccdf(rv, value)


def _outcomes(name: str, reward: Variable) -> int:
    op = reward.owner.op
    count = 2 if op.name == "bernoulli" else np.inf
    if op.name == "categorical":
        count = constant_value(op.dist_params(reward.owner)[0].shape[-1])
    if count > _MOST_OUTCOMES:
        raise ValueError(
            f"`{name}` needs a Bernoulli reward, or a categorical one of up to {_MOST_OUTCOMES} levels, "
            "so that a pending one can be summed over. A delay unrelated to the reward needs no model."
        )
    return int(count)
