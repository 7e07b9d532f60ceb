"""What all sets of arms share: their labels, their outcomes, and the way to ask for the best one."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.actions.base import Actions
from bayesbandit.actions.draws import DRAWS, posterior_draws
from bayesbandit.actions.labels import as_list
from bayesbandit.arms.armset import Chosen
from bayesbandit.beliefs import Feedback, Tally
from bayesbandit.beliefs.base import LARGEST_REWARD
from bayesbandit.checks import Bools, Floats, Ints, brief, finite_array, one_of, refuse_where
from bayesbandit.kernels.random import Random, categorical
from bayesbandit.marginals import Marginals

_JITTER = 1e-11
_MOST_SEARCHED = 500_000


class Sets(Actions):
    """An action is a feasible set of arms, labelled by a tuple of their names, and is worth their sum.

    A new kind of set defines `_solve` and `_fault`, sets `width`, and adds to `settings`. Inside, an action
    is `width` arm numbers, padded with -1.

    Parameters
    ----------
    arms
        What a bandit takes or, where the policy needs no prior, a list of names.
    feedback
        With "each", an outcome is every part's reward: a list in the label's order, or a mapping by name.
        With "total" it is one number.
    """

    def __init__(self, arms: Any, feedback: str = "each") -> None:
        super().__init__(as_list(arms))
        feedback = one_of("feedback", feedback, ("each", "total"))
        if getattr(self.features, "varying", False):
            raise ValueError(f"{type(self).__name__} needs the same arms on offer in every context.")
        self.feedback = feedback
        if feedback == "total":
            self.modelled = False  # No single arm's reward is ever seen.
        self.variable = np.arange(len(self))  # Arms with one number here are alternatives to each other.

    @abstractmethod
    def _solve(self, scores: Floats) -> Ints:
        """For each row, the feasible set with the greatest sum. A ValueError if each has an arm at -inf."""

    @abstractmethod
    def _fault(self, arms: list[int]) -> str | None:
        """Why these distinct arms are not a feasible set, if they are not."""

    def _solvable(self, scores: Floats) -> Floats:
        """The nearest scores that `_solve` can take."""
        return scores

    def check_direction(self, sign: float) -> None:
        """Refuse a direction in which the best set cannot be found."""

    def check_rewards(self, seen: Tally, available: Bools) -> None:
        """Refuse to go on once the rewards `seen` show that the best set cannot be found."""

    def best(self, scores: Floats, available: Bools | None = None, rng: Random | None = None) -> Ints:
        """Each row's feasible set of `available` arms with the greatest sum of scores; `rng` breaks ties."""
        if np.isnan(scores).any():
            raise ValueError("An arm's score is NaN, so no set is best. Check the model's mean reward.")
        scores = self._solvable(np.minimum(np.maximum(scores, -LARGEST_REWARD), LARGEST_REWARD))
        if rng is not None:
            sizes = np.abs(scores)
            unit = np.where(sizes > 0, sizes, 1.0).min(axis=1, keepdims=True)
            scores = scores - _JITTER * (sizes + unit) * rng.random(scores.shape)
        if available is not None and not available.all():
            scores = np.where(available, scores, -np.inf)
        return self._solve(scores)

    def _listed(self) -> Ints | None:
        """Every feasible set, unless independent random scores give each the same chance of being best."""
        return None

    def _usable(self, available: Bools) -> Bools | None:
        """(row, listed set)."""
        if (table := self._listed()) is None:
            return None
        distinct, which = np.unique(available, axis=0, return_inverse=True)
        return (distinct[:, table] | (table < 0)).all(axis=2)[which.ravel()]

    def count(self, available: Bools) -> Floats:
        """The number of feasible sets among each row's `available` arms; NaN if it is not known."""
        usable = self._usable(available)
        return np.full(len(available), np.nan) if usable is None else usable.sum(axis=1, dtype=float)

    def uniform(self, available: Bools, rng: Random) -> Ints:
        """For each row, any of those sets with equal probability."""
        if (table := self._listed()) is None:
            return self.best(rng.random(available.shape), available)
        if available.all():
            return table[rng.integers(len(table), size=len(available))]
        return table[categorical(rng.stream, np.asarray(self._usable(available), dtype=float))]

    def _searched(
        self, start: Hashable, steps: Callable[[list[Any]], Iterable[tuple[int, Any]] | None]
    ) -> Ints:
        """Every feasible set. `steps(trail)` gives the arms that may come next, each with the place that it
        adds to the trail; or None once the set is whole."""
        found, waiting = [], [([start], list[int]())]
        for _ in range(_MOST_SEARCHED):
            trail, arms = waiting.pop()
            if (onwards := steps(trail)) is None:
                found.append(arms + [-1] * (self.width - len(arms)))
            waiting += [([*trail, place], [*arms, arm]) for arm, place in onwards or ()]
            if not waiting:
                return np.array(found)
        raise ValueError(f"Uniform must list all sets of this {type(self).__name__}, and they are too many.")

    def covering(self, actions: Ints, pulls: Floats, available: Bools) -> Ints:
        """`actions`, changed to reach arms with no `pulls` where even the best score could not."""
        return actions

    @property
    def outcome_width(self) -> int:  # type: ignore[override]
        return self.width if self.feedback == "each" else 1

    def settings(self) -> dict[str, Any]:
        return {"feedback": self.feedback}

    def label(self, action: Chosen) -> tuple[Any, ...]:
        return tuple(self.names[arm] for arm in action.tolist() if arm >= 0)

    def _numbers_of(self, label: Any) -> list[int]:
        if not isinstance(names := as_list(label), list):
            raise ValueError(f"An action is a list or tuple of arms, not {brief(label)}.")
        arms = [self.number(tuple(name) if isinstance(name, list) else name) for name in names]
        if not arms or len(set(arms)) < len(arms):
            raise ValueError(f"An action needs at least one arm, and none twice, not {brief(label)}.")
        return arms

    def action(self, label: Any) -> Ints:
        if fault := self._fault(arms := self._numbers_of(label)):
            raise ValueError(f"{brief(label)} is not a feasible action: {fault}.")
        return np.array(arms + [-1] * (self.width - len(arms)))

    def outcome(self, action: Chosen, context: Floats | None, reward: Any) -> Floats:
        names, each = self.label(action), self.feedback == "each"
        if each and isinstance(reward, Mapping | pd.Series):
            by_name = dict(reward.items())
            if len(reward) != len(names) or by_name.keys() != set(names):
                raise ValueError(
                    f"Rewards are given for {brief(list(reward.keys()))}, not for {brief(names)}."
                )
            reward = [by_name[name] for name in names]
        rewards = np.atleast_1d(finite_array("reward", reward))
        if rewards.shape != (len(names) if each else 1,):
            wanted = f"a reward for each of {brief(names)}" if each else "one total reward"
            fix = ' If only totals are seen, use feedback="total".' if each and rewards.size == 1 else ""
            raise ValueError(f"Give {wanted}, not {brief(reward)}.{fix}")
        refuse_where(abs(rewards) > LARGEST_REWARD, "reward", rewards, f"be within {LARGEST_REWARD:g} of 0")
        return np.concatenate([rewards, np.zeros(self.outcome_width - len(rewards))])

    def report(self, action: Chosen, outcome: Floats) -> dict[str, Any]:
        return {"reward": outcome[action >= 0].tolist() if self.feedback == "each" else float(outcome[0])}

    def reward(self, action: Chosen, outcome: Floats) -> float:
        return float(outcome.sum())

    def parts(self, actions: Chosen, context: Floats | None) -> tuple[Ints, Ints]:
        used = actions >= 0
        return used.nonzero()[0], actions[used]

    def pulls(self, feedback: Feedback) -> Feedback:
        which, places = ((feedback.arms >= 0) & (self.feedback == "each")).nonzero()
        context = None if feedback.context is None else feedback.context[which]
        return Feedback(
            feedback.rows[which], feedback.arms[which, places], feedback.rewards[which, places], context
        )

    def check_drop(self, available: Bools) -> None:
        try:
            self.best(np.zeros(available.shape), available)
        except ValueError:
            raise ValueError("Without that arm, no feasible action would be left. Keep it.") from None

    def prob_best(self, marginals: Marginals, sign: float, available: Bools, rng: Random) -> xr.DataArray:
        """Each available arm's probability of being part of the best action."""
        counts = np.zeros(len(self))
        for draws in posterior_draws(marginals, rng):
            counts += np.bincount(
                self.parts(self.best(sign * draws, available, rng), None)[1], None, len(self)
            )
        names = pd.Index(self.names, tupleize_cols=False)
        return xr.DataArray(counts / DRAWS, {"arm": names}, "arm", "prob_best")[available[0]]

    def _ends(self, form: str) -> tuple[list[Any], list[Any]]:
        """The two halves of every arm's name."""
        for name in self.names:
            if not isinstance(name, tuple) or len(name) != 2:
                raise ValueError(f"{type(self).__name__} needs arms named {form}, not {brief(name)}.")
        return [name[0] for name in self.names], [name[1] for name in self.names]


def numbered(labels: list[Any]) -> tuple[dict[Any, int], Ints]:
    """A number for each distinct label, in order of appearance, and the numbers of `labels`."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return numbers, np.array([numbers[label] for label in labels])


def summed(values: Floats, actions: Ints) -> Floats:
    """The sum of `values`, (row, arm) or one row for all, over each row's action."""
    return np.where(actions >= 0, np.take_along_axis(values, actions, axis=1), 0.0).sum(axis=1)
