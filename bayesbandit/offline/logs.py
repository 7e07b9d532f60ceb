"""Logged decisions, read and checked, with a model of their rewards."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.arms import Arms, read_arms, stock
from bayesbandit.beliefs import Feedback
from bayesbandit.checks import Bools, Floats, Ints, real_number
from bayesbandit.offline.ordering import in_time, is_fixed
from bayesbandit.running.tabular import (
    Rewards,
    contexts_in,
    feature_columns,
    read_outcomes,
    read_roles,
    spread_contexts,
)
from bayesbandit.tables import Table

MOST_CELLS = 200_000_000
_LEAST_PROBABILITY = 1e-12


@dataclass
class Log:
    """The rows that have a reward. `known` says which of the table's rows do, and `rows` where each stood.

    They are in order of time wherever that matters. If the logging policy was `fixed`, `by_content` sorts
    them in a way that owes nothing to the table's order, so that neither does what is drawn for each.

    `arms` has the models that a policy learns with, and `outcomes` those that predict rewards. These predict
    (reward - centre) / scale.
    """

    feedback: Feedback
    probabilities: Floats
    arms: Arms
    outcomes: Arms
    centre: float
    scale: float
    known: Bools
    rows: Ints
    fixed: bool
    by_content: Ints
    table: Table
    features: list[Any]
    rewards: Rewards

    def __len__(self) -> int:
        return len(self.feedback)

    def contexts(self) -> pd.DataFrame:
        """The context's columns as a user would read them: numbers unscaled, and categories by name."""
        columns = {}
        for column in map(self.table.__getitem__, self.features):
            labels, codes = (None, None) if column.is_numeric() else column.categories()
            columns[column.name] = column.numbers() if labels is None else np.array(labels, object)[codes]
        return pd.DataFrame(columns, index=range(len(self.known)))


def read_log(
    source: Any,
    models: Any,
    context: Any,
    columns: Mapping[str, Any] | None,
    values: Any,
    reading: Any,
    also: list[Any],
    learns: bool,
) -> Log:
    arms, named = None if models is None else read_arms(models), dict(columns or {})
    if arms is not None and arms.structured:
        raise ValueError(
            f"Only choices of single arms can be judged from a log, not those of {type(arms).__name__}. "
            "Use simulate."
        )
    constant = named.pop("probability") if isinstance(named.get("probability"), numbers.Real) else None
    source, context = spread_contexts(source, context)
    features = [context] if isinstance(context, str) else list(() if context is None else context)
    if arms is not None and arms.features is not None:
        features = feature_columns(arms, context)
    needed = ["arm"] if constant is not None else ["arm", "probability"]
    table, roles = read_roles(source, named, needed, ["order"], [*features, *also], reading)

    names = table[roles["arm"]].categories()[0] if arms is None else arms.names
    chosen = table[roles["arm"]].choices(names)
    rewards, censored, ids = read_outcomes(table, roles, values, arms, chosen)
    if (known := ~np.isnan(rewards)).sum() < 2:
        raise ValueError(f"{table.name} has fewer than two rewards, so nothing can be estimated from it.")
    table[roles["reward"]].refuse(censored, "is a censored reward, which has no average")
    if constant is None:
        chances = table[roles["probability"]].numbers(binary=False)
        table[roles["probability"]].refuse(
            (chances < _LEAST_PROBABILITY) | (chances > 1 + 1e-9),
            f"is not the chance of a choice that was made. It must lie from {_LEAST_PROBABILITY:g} to 1",
        )
    else:
        chances = np.full(len(table), real_number("probability", constant, _LEAST_PROBABILITY, 1))
    if len(table) * len(names) > MOST_CELLS:
        raise ValueError(
            f"{table.name} has {len(table):,} rows and {len(names):,} arms, above the limit of "
            f"{MOST_CELLS:,} for their product. Check the arm's column, or use part of the log."
        )

    if arms is None:
        rows = table.features(features).to_numpy() if features else None
        arms, outcomes, centre, scale = _usual_models(names, rewards[known], rows)
    else:
        rows, outcomes, centre, scale = contexts_in(table, features, arms), arms, 0.0, 1.0
    everything = Feedback(np.zeros_like(chosen), chosen, rewards, rows)
    checkable = Rewards(everything, known, table[roles["reward"]])
    if "order" not in named:  # A column of that name may as well hold a customer's order.
        roles.pop("order", None)
    order = np.arange(len(table))
    if not (fixed := is_fixed(chosen, chances, rows)) or learns:
        why = "a policy is to learn from it" if fixed else "its probabilities change"
        order = in_time(table, roles, ids, chosen, chances, rewards, why)
    order = order[known[order]]
    content = [rewards, chosen, *(() if rows is None else rows.T), *(table[x].categories()[1] for x in also)]
    return Log(
        everything.take(order),
        chances[order],
        arms,
        outcomes,
        centre,
        scale,
        known,
        order,
        fixed,
        np.lexsort([x[order] for x in content]) if fixed else np.arange(len(order)),
        table,
        features,
        checkable,
    )


def _usual_models(names: list[Any], rewards: Floats, rows: Floats | None) -> tuple[Arms, Arms, float, float]:
    """Weak priors on the rewards' own scale. Predictions start from the overall mean, however rare a 1 is."""
    mean, sd, binary = float(rewards.mean()), float(rewards.std()) or 1.0, np.isin(rewards, (0, 1)).all()
    if rows is None:
        learner = stock.beta_bernoulli() if binary else stock.normal_gamma(mean, 1, 1, sd**2)
        predictor = stock.normal_gamma(0, 1)
    else:
        size = rows.shape[1]
        learner = (
            stock.logistic(size, intercept=True)
            if binary
            else stock.linear(size, 1 + abs(mean) / sd, None, intercept=True, beta=sd**2)
        )
        predictor = stock.linear(size, noise_sd=None, intercept=True)
    return read_arms(dict.fromkeys(names, learner)), read_arms(dict.fromkeys(names, predictor)), mean, sd
