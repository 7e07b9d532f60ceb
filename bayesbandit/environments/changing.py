"""Means that jump or drift, and rewards that are given outright."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesbandit.actions.kinds import check_plain
from bayesbandit.arms import Arms
from bayesbandit.checks import Floats, brief, finite_array, one_of, real_number, refuse_where
from bayesbandit.environments.base import Environment, JudgedWorld, World, by_arm, context_source, numbers_of
from bayesbandit.environments.fixed import Bernoulli, Normal
from bayesbandit.environments.hindsight import BENCHMARKS, InHindsight
from bayesbandit.environments.means import MeansWorld
from bayesbandit.kernels.random import Random, normals

__all__ = ["Drift", "Jumps", "RewardTable"]

type Means = Callable[[int, Random], Floats]


def checked_steps(at: Any, stages: int, what: str) -> list[int]:
    """The steps after which each stage but the last ends."""
    steps = np.atleast_1d(finite_array("at", at))
    if steps.shape != (stages - 1,):
        raise ValueError(f"at must hold one step fewer than the {stages} {what}, not {brief(at)}.")
    wrong = (np.diff(steps, prepend=0) <= 0) | (steps != np.rint(steps))
    refuse_where(wrong, "at", steps, "hold whole numbers above 0 that increase")
    return [int(step) for step in steps]


class _Changing(Environment):
    """Rewards are 0 or 1 or, given `sd`, normal."""

    def __init__(self, sd: Any, against: str) -> None:
        self.sd, self.against = sd, one_of("against", against, BENCHMARKS)
        self.regret_against = BENCHMARKS[self.against]
        self._steady(0)

    def _steady(self, means: Any) -> Bernoulli | Normal:
        """The environment in which `means` never change, which checks them and has the noise."""
        return Bernoulli(means) if self.sd is None else Normal(means, self.sd)

    @abstractmethod
    def trajectory(self, arms: Arms, replicates: int, horizon: int, rng: Random) -> Means:
        """The means at each step, which is asked for once and in order."""

    def start(self, arms: Arms, replicates: int, horizon: int, rng: Random) -> World | JudgedWorld:
        check_plain(type(self).__name__, arms)
        trajectory = self.trajectory(arms, replicates, horizon, rng)
        world = MeansWorld(
            context_source(None, arms, replicates), lambda step, _: trajectory(step, rng), self.noise(arms)
        )
        return world if self.against == "dynamic" else InHindsight(world)

    def noise(self, arms: Arms) -> Any:
        return self._steady(0).noise(arms)

    def _drawn(self, rng: Random, shape: Any) -> Floats:
        return rng.random(shape) if self.sd is None else rng.standard_normal(shape)


def _row(name: str, given: Any, arms: Arms) -> Floats:
    if (means := by_arm(name, given, arms)).ndim != 1:
        raise ValueError(f"{name} must hold one number for each arm, not an array of shape {means.shape}.")
    return means[None]


class Jumps(_Changing):
    """Means that change all at once.

    Parameters
    ----------
    means, at
        A (stage, arm) table, and the steps after which the next row begins; by default at equal intervals.
    rate
        In their place, each arm's probability at each step of a fresh mean: uniform from 0 to 1, or standard
        normal if there is an `sd`.
    sd
        Makes rewards normal; otherwise they are 0 or 1.
    against
        Regret is against the "dynamic" oracle, which takes each step's best arm, or the best "fixed" arm.
    """

    def __init__(
        self,
        means: Any = None,
        at: Any = None,
        *,
        rate: float | None = None,
        sd: Any = None,
        against: str = "dynamic",
    ) -> None:
        super().__init__(sd, against)
        if (means is None) == (rate is None) or (means is None and at is not None):
            raise ValueError("Give either means, with a row for each stage, or the rate of random jumps.")
        self.means = None if means is None else self._steady(means).means
        self.at, self.rate = at, None if rate is None else real_number("rate", rate, 0, 1)

    def trajectory(self, arms: Arms, replicates: int, horizon: int, rng: Random) -> Means:
        if (rate := self.rate) is None:
            return self._staged(arms, horizon)
        means = self._drawn(rng, (replicates, len(arms)))

        def jumped(step: int, rng: Random) -> Floats:
            if step and (count := rng.binomial(means.size, rate)):
                means.ravel()[rng.choice(means.size, count, replace=False)] = self._drawn(rng, count)
            return means

        return jumped

    def _staged(self, arms: Arms, horizon: int) -> Means:
        if (table := by_arm("means", self.means, arms)).ndim != 2 or not len(table):
            raise ValueError(f"means must have a row for each stage, not the shape {table.shape}.")
        equal = np.arange(1, len(table)) * horizon / len(table)
        ends = (
            equal if self.at is None else np.array(checked_steps(self.at, len(table), "rows of means"), float)
        )
        return lambda step, _: table[ends.searchsorted(step, side="right"), None]


class Drift(_Changing):
    """Means that move slowly: in a straight line, as a random walk, or both.

    Parameters
    ----------
    means
        At the start. By default each replicate draws its own, as in `Jumps`.
    to
        Those at the horizon, for a straight line.
    speed
        The sd of the walk's normal steps; 0.01 if there is no line. Bernoulli means are reflected at 0 and 1.
    sd, against
        As in `Jumps`.
    """

    def __init__(
        self,
        means: Any = None,
        to: Any = None,
        *,
        speed: float | None = None,
        sd: Any = None,
        against: str = "dynamic",
    ) -> None:
        super().__init__(sd, against)
        self.means, self.to = (None if given is None else self._steady(given).means for given in (means, to))
        usual = 0.01 if to is None else 0.0
        self.speed = usual if speed is None else real_number("speed", speed, 0, 1e50)

    def trajectory(self, arms: Arms, replicates: int, horizon: int, rng: Random) -> Means:
        shape = replicates, len(arms)
        first = self._drawn(rng, shape) if self.means is None else _row("means", self.means, arms)
        slope = 0.0 if self.to is None else (_row("to", self.to, arms) - first) / max(horizon - 1, 1)
        walk = np.zeros(shape if self.speed else 1)

        def drifted(step: int, rng: Random) -> Floats:
            if step and self.speed:
                walk[:] = normals(rng.stream, walk, np.full(shape, self.speed))
            means = first + step * slope + walk
            return np.abs(means - 2 * np.rint(means / 2)) if self.sd is None else means

        return drifted


class RewardTable(_Changing):
    """Rewards that are set in advance, with no noise.

    Parameters
    ----------
    rewards
        A (step, arm) table.
    against
        As in `Jumps`.
    """

    def __init__(self, rewards: Any, *, against: str = "fixed") -> None:
        super().__init__(None, against)
        numbers_of("rewards", rewards)
        self.rewards = rewards

    def trajectory(self, arms: Arms, replicates: int, horizon: int, rng: Random) -> Means:
        table = by_arm("rewards", self.rewards, arms)
        if table.ndim != 2 or len(table) < horizon:
            raise ValueError(
                f"rewards has shape {table.shape}, but needs a row for each of {horizon:,} steps."
            )
        return lambda step, _: table[step, None]

    def noise(self, arms: Arms) -> Any:
        return lambda chosen, means, rng: means
