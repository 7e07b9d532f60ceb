"""Rewards and contexts from a data file or a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.actions import Budget
from bayesbandit.arms import Arms
from bayesbandit.beliefs import Belief, Feedback
from bayesbandit.checks import Bools, Floats, brief, suggestion
from bayesbandit.tables import Column, Table, read_table

_READING = ("decimal", "dates", "sheet")


@dataclass
class Rewards:
    """`feedback` has an entry for every row of a table, and `known` says which have their reward.

    Under a budget, `costs` has what each of those paid, by resource. `ids` has every row's id, if the
    table has them; two ids are the same if they are the same `folded`.
    """

    feedback: Feedback
    known: Bools
    column: Column
    costs: dict[str, Floats] | None = None
    ids: list[str] | None = None

    def blame(self, arms: Arms, belief: Belief) -> None:
        """Raise a ValueError for the first row whose reward `belief` cannot learn, if there is one."""
        self.column.check(lambda rows: check_learnable(arms, belief, self.feedback.take(rows)), self.known)


def check_learnable(arms: Arms, belief: Belief, feedback: Feedback) -> None:
    """Refuse all that `belief` would, leaving it as it is. Particles refuse a reward only in learning."""
    belief.check(feedback)
    for arm in np.unique(feedback.arms[feedback.flags()]):
        arms.models[arm].check_censoring()
    if len(plain := feedback.take(~feedback.flags())):
        plain.censored = None
        belief.take(np.zeros(1, dtype=np.int64)).update(plain)


def read_roles(
    source: Any,
    columns: Mapping[str, Any] | None,
    needed: Sequence[str],
    optional: Sequence[str],
    features: Sequence[Any],
    reading: Mapping[str, Any],
) -> tuple[Table, dict[str, Column]]:
    """A table and the column for each role: the one that `columns` names, or else the role's namesake.

    An optional role can be switched off with None. The reward's column may also be called outcome.
    """
    named, roles = dict(columns or {}), [*needed, "reward", *optional]
    for what, keys, known in (
        ("columns has no key", named, roles),
        ("There is no option", reading, _READING),
    ):
        if unknown := [key for key in keys if key not in known]:
            raise ValueError(f"{what} {unknown[0]!r}. {suggestion(unknown[0], known)}")
    names = {role: named.get(role, role) for role in roles}
    sure = [name for role, name in names.items() if role in needed or named.get(role) is not None]
    likely = [role for role in roles if role not in named and role not in needed]
    table = read_table(source, [*sure, *features], likely + ["outcome"] * ("reward" in likely), **reading)
    if names["reward"] not in table:
        names["reward"] = "outcome"
    if names["reward"] not in table:
        raise ValueError(
            f"{table.name} has no column 'reward' or 'outcome'. Say which column has the reward."
        )
    return table, {role: table[name] for role, name in names.items() if name in table}


def spread_contexts(source: Any, context: Any) -> tuple[Any, Any]:
    """A bandit's history holds each context in one cell. This gives each feature a column."""
    if not isinstance(source, pd.DataFrame) or context is not None or "context" not in source:
        return source, context
    if not len(source) or not isinstance(source["context"].iloc[0], np.ndarray):
        return source, context
    rows = np.stack(source["context"].tolist())
    spread = {f"context[{place}]": rows[:, place] for place in range(rows.shape[1])}
    return source.assign(**spread), list(spread)


def feature_columns(arms: Arms, context: Any) -> list[Any]:
    """The columns that hold the context: those listed, or else those named like the model's features."""
    features = arms.features
    if features is None:
        return []
    names = features.names if context is None else [context] if isinstance(context, str) else context
    if not isinstance(names, list | tuple) or len(names) != features.size:
        raise ValueError(
            f"The model has {features.size} features. List the table's columns for them with context=[...]"
            + ("." if context is None else f", not {brief(context)}.")
        )
    return list(features.names if features.names and set(names) == set(features.names) else names)


def contexts_in(table: Table, names: Sequence[Any], arms: Arms) -> Floats | None:
    if arms.features is None:
        return None
    rows = np.column_stack([table[name].numbers() for name in names])
    return arms.features.rows(rows.reshape(-1, *arms.features.shape)) if len(rows) else rows


def read_rewards(
    source: Any, arms: Arms, context: Any, columns: Mapping[str, Any] | None, values: Any, reading: Any
) -> Rewards:
    if arms.features is None:
        arms.contexts(context)
    source, listed = spread_contexts(source, context)
    features = feature_columns(arms, listed)
    prices = cost_columns(arms) if isinstance(arms, Budget) else []
    table, found = read_roles(source, columns, ["arm"], ["id", "censored", *prices], features, reading)
    if prices and (passes := found["arm"].blank & found["reward"].blank).any():
        table = table.take(~passes)
        found = {role: table[column.name] for role, column in found.items()}
    numbers, rewards = found["arm"].choices(arms.names), found["reward"].outcomes(values)
    ids = found["id"].ids().tolist() if "id" in found else None
    censored = found["censored"].flags() & ~np.isnan(rewards) if "censored" in found else None
    feedback = Feedback(
        np.zeros_like(numbers),
        numbers,
        rewards,
        contexts_in(table, features, arms),
        censored if censored is not None and censored.any() else None,
    )
    if arms.features is not None and context is not None:
        arms.features.names = arms.features.names or features
    read = Rewards(feedback, ~np.isnan(rewards), found["reward"], ids=ids)
    if isinstance(arms, Budget):
        costs = arms.costs[numbers]
        for resource, column in enumerate(map(found.get, prices)):
            if column is not None:
                paid = column.numbers(blank=True)
                costs[:, resource] = np.where(np.isnan(paid), costs[:, resource], paid)
        read.costs = dict(zip(arms.resources, costs[read.known].T, strict=True))
    return read


def cost_columns(budget: Budget) -> list[str]:
    """What a history calls the cost in each resource."""
    return [f"cost_{resource}" for resource in budget.resources] if budget.named else ["cost"]
