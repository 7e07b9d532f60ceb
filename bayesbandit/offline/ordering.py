"""Whether the order of a log's rows matters, and what that order is."""

from typing import Any

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.tables import Column, Table
from bayesbandit.tables.order import repeats_too_often, runs_one_way
from bayesbandit.tables.roles import Roles, unasked
from bayesbandit.tables.spelling import matches

_ROUNDING = 0.02  # By how much rounded probabilities may add up to more than 1.


def is_fixed(arms: Ints, probabilities: Floats, contexts: Floats | None) -> bool:
    """Whether the probabilities show a policy that never changed: one for each arm, or arm and context."""
    if _constant_by(np.zeros_like(arms), arms, probabilities):
        return True
    if contexts is None:
        return False
    cases = np.unique(contexts, axis=0, return_inverse=True)[1].ravel()
    return _constant_by(cases, arms, probabilities, most=len(arms) / 2)  # Contexts met once show nothing.


def _constant_by(cases: Ints, arms: Ints, probabilities: Floats, most: float = np.inf) -> bool:
    _, first, cells = np.unique(cases * (arms.max() + 1) + arms, return_index=True, return_inverse=True)
    same = np.allclose(probabilities, probabilities[first][cells], rtol=1e-6, atol=0)
    # A policy that learns without drawing lots logs 1 for every arm.
    coherent = np.bincount(cases[first], probabilities[first]).max() <= 1 + _ROUNDING
    return bool(same and coherent and len(first) <= most)


def in_time(
    table: Table,
    roles: Roles,
    ids: Column | None,
    arms: Ints,
    probabilities: Floats,
    rewards: Floats,
    why: str,
) -> Ints:
    """The rows in order of time: by the order's column, or else as they come, unless they were sorted."""
    times = _times(table, roles, ids)
    order = np.arange(len(table)) if times is None else np.argsort(times, kind="stable")
    if roles.get("order") is not None and len(np.unique(times)) == len(table):
        return order
    arms, probabilities, rewards = arms[order], probabilities[order], rewards[order]
    known, steps = ~np.isnan(rewards), np.sign(np.diff(probabilities))
    if repeats_too_often(arms, probabilities):
        sign = "by arm: its rows repeat an arm more often than their probabilities allow"
    elif runs_one_way(rewards[known], arms[known]):
        sign = "by reward"
    elif abs(steps.sum()) == np.count_nonzero(steps) > 20 and len(np.unique(arms)) > 1:
        sign = "by probability"
    else:
        return order
    raise ValueError(
        f"{table.name} seems sorted {sign}. But {why}, so the order of decisions matters. Put the rows in "
        "that order, or name a column that gives it, as with columns={'order': 'time'} or --order time."
    )


def _times(table: Table, roles: Roles, ids: Column | None) -> Any:
    if "order" in roles:
        return None if roles["order"] is None else table[roles["order"]].times()
    if stamps := unasked(table, "timestamp"):
        return stamps[0].times()
    if ids is None or not matches(ids.text, r"^\d{1,15}$").all():
        return None
    numbers = ids.numbers()  # A bandit numbers its decisions with no gap. Other ids may be in any order.
    return numbers if np.ptp(numbers) == len(numbers) - 1 else None
