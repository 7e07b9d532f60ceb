"""Mean rewards averaged over contexts. Where those are many, weights on a few of them do as well."""

import math
from functools import partial

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.beliefs.likelihood import CONTEXT, REPEATS
from bayesbandit.beliefs.sampling.summaries import Group, Summary
from bayesbandit.checks import Bools, Floats

_FEW_CASES, _MANY_DRAWS, _PROBES = 300, 4096, 512
_STUDY_TOLERANCE = 1e-4


def averaged_means(model: RewardModel, values: Values, copies: int, cases: Floats, shares: Floats) -> Floats:
    """(row, copy, draw, output), from `values` as (row * copy, draw, ...) and `cases` as (row, case, ...)."""
    count = next(iter(values.values())).shape[1]
    if len(cases) > 1 or cases.shape[1] <= _FEW_CASES or count < _MANY_DRAWS or model.outputs > 8:
        return _summed(model, values, copies, cases, shares)
    parts = []
    for copy in range(copies):
        own = {name: x[copy] for name, x in values.items()}
        few, weights = _condensed(model, own, cases[0], shares[0])
        parts.append(_summed(model, {name: x[None] for name, x in own.items()}, 1, few[None], weights[None]))
    return np.concatenate(parts, axis=1)


def _summed(model: RewardModel, values: Values, copies: int, cases: Floats, shares: Floats) -> Floats:
    values = {name: x.reshape(len(cases), copies, x.shape[1], 1, *x.shape[2:]) for name, x in values.items()}
    shape = (*next(iter(values.values())).shape[:3], model.outputs)
    if cases.shape[1] == 1:
        return np.broadcast_to(model.mean(values, cases[:, None, None])[..., 0, :], shape)
    chunk, total = max(2**18 // math.prod(shape), 1), np.zeros(shape)
    for start in range(0, cases.shape[1], chunk):
        part = slice(start, start + chunk)
        total += np.einsum("rcdmo,rm->rcdo", model.mean(values, cases[:, None, None, part]), shares[:, part])
    return total


def means_at(model: RewardModel, values: Values, rows: Floats) -> Floats:
    """(row, draw, output), or (row, draw) where `values` name an output for each draw."""
    means = model.mean({name: x[None] for name, x in values.items()}, rows[:, None, CONTEXT:])
    return means[:, np.arange(means.shape[1]), values[" output"]] if " output" in values else means


def summarised(
    model: RewardModel, cases: Group, probes: Values, draws: Values, tolerance: float
) -> tuple[Summary, Bools]:
    """The weights, and the cells where they pass their check. `tolerance` is in sds of one cell's `draws`."""
    at = partial(means_at, model)
    tolerance *= at(draws, cases.rows[:32]).mean(axis=0).std(axis=0).min()
    outputs = np.arange(len(next(iter(probes.values())))) % model.outputs
    summary = cases.summary(at, probes | {" output": outputs}, tolerance, relative=False)
    return summary, summary.errors <= 10 * tolerance


def _condensed(model: RewardModel, draws: Values, cases: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Fewer cases and shares with the same average at one posterior's `draws`, or else the same ones."""
    order = np.random.default_rng(0).permutation(np.lexsort(cases.T))  # Whatever order they came in.
    rows = np.zeros((len(cases), CONTEXT + cases.shape[1]))
    rows[:, REPEATS], rows[:, CONTEXT:] = shares[order], cases[order]
    probes, checks = ({name: x[i :: len(x) // _PROBES] for name, x in draws.items()} for i in (0, 4))
    group = Group(np.zeros(len(rows), dtype=np.int64), rows, 1)
    summary, _ = summarised(model, group, probes, probes, _STUDY_TOLERANCE)
    few, checks = (summary.rows[:, CONTEXT:], summary.weights[0]), {n: x[None] for n, x in checks.items()}
    plain, brief = (_summed(model, checks, 1, x[None], w[None])[0, 0] for x, w in ((cases, shares), few))
    passed = (np.abs(brief - plain).max(axis=0) <= 50 * _STUDY_TOLERANCE * plain.std(axis=0)).all()
    return few if passed else (cases, shares)
