"""What users give a live bandit, checked and turned into events and feedback."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesbandit.actions import Actions
from bayesbandit.actions.points import Points
from bayesbandit.arms import Arms
from bayesbandit.beliefs import Feedback, totals
from bayesbandit.checks import Floats, Ints, brief, finite_array, suggestion
from bayesbandit.live.events import Chose, Resolved
from bayesbandit.tables import read_table
from bayesbandit.tables.roles import checked_ids, refuse_counts

PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})


def answer(
    arms: Arms, decision: int, chose: Chose, reward: Any, censored: Any, time: Any, details: Any
) -> Resolved:
    """The reward or outcome of any kind of decision."""
    if isinstance(arms, Actions):
        action = np.array(chose.arms[0])
        outcome = _outcome(arms, action, chose.context, reward, censored, details)
        return Resolved(decision, arms.reward(action, outcome), False, time, outcome.tolist())
    if details:
        raise ValueError(f"A plain arm gives only a reward, and no {next(iter(details))}.")
    if type(reward) not in PLAIN_NUMBERS or not -1e300 < reward < 1e300:
        if (values := finite_array("reward", reward)).size != 1:
            raise ValueError(f"A decision has one reward, not {brief(reward)}.")
        reward = values.item()
    return Resolved(decision, float(reward), censored is not False and flags(censored, 1) is not None, time)


def report(arms: Arms, action: Any, event: Resolved) -> dict[str, Any]:
    """The reverse of `answer`: the reward, with any details by name."""
    if event.outcome is None:
        return {"reward": event.reward}
    return cast(Actions, arms).report(np.array(action), np.array(event.outcome))


def pulls(
    arms: Arms, arm: Any, rewards: Any, context: Any, censored: Any, sizes: Mapping[str, Any], counts: Any
) -> Feedback | None:
    """Rewards of one plain arm, or of an arm each; None if there are none. See `sized` for `sizes`."""
    given = np.atleast_1d(finite_array("rewards", rewards))
    if given.ndim != 1:
        raise ValueError(f"rewards must be one number or a flat list, not of shape {given.shape}.")
    numbers = arm_numbers(arms, arm, count := len(given))
    if not count:
        return None
    trials = sized(arms, numbers, sizes)
    if arms.features is not None and (whole := arms.features.completed(context)) is not context:
        if trials is None:  # To take 1 for a forgotten exposure would give a wrong rate.
            raise ValueError(
                f"The model needs each reward's {(name := totals.size_name(arms))}. Pass {name}=."
            )
        context = whole
    rows = matched(arms.contexts(context), count, "rewards")
    feedback = Feedback(np.zeros(count, dtype=np.int64), numbers, given, rows, flags(censored, count))
    feedback.trials, feedback.counts = trials, for_each("count", counts, count)
    return feedback


def sized(arms: Arms, numbers: Ints, sizes: Mapping[str, Any]) -> Floats | None:
    """For rewards of these arms, whichever of "trials" and "exposure" is not None in `sizes`."""
    names = [name for name, size in sizes.items() if size is not None]
    if len(names) > 1:
        raise ValueError("Give trials or exposure, not both.")
    for name in names:
        totals.check_size_name(arms, numbers, name)
        return for_each(name, sizes[name], len(numbers))
    return None


def for_each(name: str, given: Any, count: int) -> Floats | None:
    if given is None:
        return None
    if (values := finite_array(name, given)).shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of {count} rewards, not {brief(given)}."
        )
    return np.broadcast_to(values, count).copy()


def with_size(arms: Arms, event: Resolved, chose: Chose, sizes: Mapping[str, Any]) -> Resolved:
    """A decision's reward as a total, if `sizes` says that it is one."""
    if all(size is None for size in sizes.values()):
        return event
    if event.outcome is not None:
        raise ValueError(f"A decision of {type(arms).__name__} has one outcome, and no total.")
    if arms.delayed and not totals.in_context(arms):
        raise ValueError("The model declares a delay, so a decision has one reward. Give totals to update.")
    trials = sized(arms, np.array([chose.arms[event.decision - chose.first]]), sizes)
    return event if trials is None else replace(event, trials=trials.item())


def one_action(arms: Actions, label: Any, reward: Any, context: Any, censored: Any, details: Any) -> Feedback:
    action, row = np.asarray(arms.action(label), arms.dtype), only_row(arms.situations(context))
    outcome = _outcome(arms, action, row, reward, censored, details)
    return Feedback(np.zeros(1, dtype=np.int64), action.reshape(1, -1), outcome.reshape(1, -1), row)


def table_of_actions(
    arms: Actions, table: Any, context: Any, columns: Any, ignore: Any = None
) -> tuple[Feedback | None, list[str]]:
    """Structured actions from a DataFrame laid out as a history is, if any has an outcome, and their ids."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            f"{type(arms).__name__} learns from an action with its outcome, or from a DataFrame of them "
            f"such as history() gives, not from {brief(table)} alone."
        )
    roles = ["arm", "reward", "context", "count", *details_of(type(arms))]
    columns = dict(columns or {})
    id_column = {"id": columns.pop("id")} if "id" in columns else {}
    if unknown := [role for role in columns if role not in roles]:
        raise ValueError(f"columns has no key {unknown[0]!r}. {suggestion(unknown[0], roles)}")
    names = {role: role for role in roles if role in table or role in roles[:2]}
    names |= {"reward": "outcome"} if "outcome" in table else {}
    names |= ({} if context is None else {"context": context}) | columns
    if "censored" in table and table["censored"].any():
        raise ValueError(f"{type(arms).__name__} takes no censored rewards.")
    cells = {
        role: _cells(table, name, _labels(arms, role))
        for role, name in names.items()
        if name is not None or role in roles[:2]
    }
    taken = [own for name in names.values() for own in (name if isinstance(name, list) else [name])]
    taken += [ignore] if isinstance(ignore, str) else list(ignore or ())
    read = read_table(table, list(filter(None, id_column.values())), ignore=taken)
    ids = checked_ids(read, id_column)
    refuse_counts(read, np.ones(len(read), dtype=bool))
    parts, learned = [], []
    for place, (index, *values) in enumerate(zip(table.index, *cells.values(), strict=True)):
        row = {
            role: x
            for role, x in zip(cells, values, strict=True)
            if role in ("arm", "context") or not _blank(x)
        }
        if "reward" in row:
            label, reward, situation = (row.pop(role, None) for role in roles[:3])
            label = None if pd.isna(label) is True else label
            try:
                counts = for_each("count", row.pop("count", None if "count" not in cells else np.nan), 1)
                parts.append(replace(one_action(arms, label, reward, situation, False, row), counts=counts))
                learned.append(place)
            except ValueError as error:
                raise ValueError(f"Row {index!r}: {error}") from None
    given = [] if ids is None else read_table(table.iloc[learned], [ids.name])[ids.name].text.to_pylist()
    return Feedback.joined(parts) if parts else None, given


def _labels(arms: Actions, role: str) -> list[Any]:
    """The names of the entries of an action, an outcome or a context, where they have names."""
    if role == "arm":
        return (arms.coordinates if isinstance(arms, Points) else None) or []
    return (arms.features.names or []) if role == "context" and arms.features else arms.names


def _cells(table: pd.DataFrame, name: Any, labels: list[Any]) -> list[Any]:
    """A column's values or, for a list of columns, each row's: by name if they are the `labels`."""
    for own in name if isinstance(name, list) else [name]:
        if (count := list(table).count(own)) != 1:
            fix = "Rename one." if count else f"{suggestion(own, table)} columns= gives other names."
            raise ValueError(f"The table has {'more than one' if count else 'no'} column {own!r}. {fix}")
    if not isinstance(name, list):
        return list(table[name])
    by_name = set(name) == set(labels)
    return list(table[name].to_dict("records") if by_name else table[name].itertuples(False, None))


def _blank(cell: Any) -> bool:
    if type(cell) in (tuple, dict) and cell:
        return all(map(_blank, cell.values() if isinstance(cell, dict) else cell))
    return pd.isna(cell) is True


def _outcome(
    arms: Actions, action: Any, context: Floats | None, reward: Any, censored: Any, details: Any
) -> Floats:
    kind, known = type(arms).__name__, details_of(type(arms))
    if censored is not False and flags(censored, 1) is not None:
        raise ValueError(f"{kind} takes no censored rewards.")
    if unknown := details.keys() - known:
        raise ValueError(f"An outcome of {kind} has no {min(unknown)}.")
    if missing := [name for name, needed in known.items() if needed and name not in details]:
        raise ValueError(f"An outcome of {kind} needs {missing[0]}=.")
    return np.asarray(arms.outcome(action, context, reward, **details), dtype=float)


@cache
def details_of(kind: type[Actions]) -> Mapping[str, bool]:
    """What `outcome` takes after the reward, and whether it must be given."""
    parameters = list(inspect.signature(kind.outcome).parameters.values())[4:]
    return {each.name: each.default is each.empty for each in parameters if each.kind != each.VAR_KEYWORD}


def arm_numbers(arms: Arms, given: Any, count: int) -> Ints:
    """An arm for each of `count` rewards, from one name or from that many."""
    if not isinstance(given, list | np.ndarray | pd.Series | pd.Index) or getattr(given, "ndim", 1) != 1:
        return np.full(count, arms.number(given))
    if len(given) != count:
        raise ValueError(f"There are {len(given)} arms for {count} rewards.")
    codes, names = pd.factorize(pd.Index(given, tupleize_cols=False), use_na_sentinel=False)
    return np.array([arms.number(name) for name in names], dtype=np.int64)[codes]


def only_row(rows: Floats | None) -> Floats | None:
    if rows is not None and len(rows) != 1:
        raise ValueError(
            f"context has {len(rows)} rows, but one is needed. For many decisions, use choose_many."
        )
    return rows


def matched(rows: Floats | None, count: int, what: str) -> Floats | None:
    """A context for each of `count` things, from one or from that many."""
    if rows is None or len(rows) == count:
        return rows
    if len(rows) != 1:
        raise ValueError(f"context has {len(rows)} rows for {count} {what}.")
    return np.repeat(rows, count, axis=0)


def flags(censored: Any, count: int) -> Any:
    """Which of `count` rewards are censored; None if none is."""
    given = finite_array("censored", censored)
    if not np.isin(given, (0, 1)).all() or given.shape not in ((), (count,)):
        raise ValueError(
            f"censored must be True or False, once or for each of {count} rewards, not {brief(censored)}."
        )
    return np.broadcast_to(given, count).astype(bool) if given.any() else None
