"""Mean rewards averaged over contexts. Where those are many, weights on a few of them do as well."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pytensor.tensor as pt

from bayesbandit.arms.model import RewardModel, Values, call_with_context
from bayesbandit.arms.programs import Program
from bayesbandit.arms.space import space_of
from bayesbandit.beliefs.likelihood import CONTEXT, REPEATS
from bayesbandit.beliefs.sampling.samples import Image, Sample, pieces
from bayesbandit.beliefs.sampling.stencils import FEWEST, NEARLY_LINEAR
from bayesbandit.beliefs.sampling.summaries import Group, Summary, crossed
from bayesbandit.checks import Bools, Floats, Ints

type Averaged = Callable[[Ints, Floats], Floats]
"""Of some of a sample's cells and their points; it gives (cell, output, point)."""

_FEW_CASES, _MANY_DRAWS, _PROBES = 300, 4096, 512
_STUDY_TOLERANCE, _LOOK_TOLERANCE, _MOST_MISS = 1e-4, 0.005, 0.04  # In posterior sds.
_LOOK_PROBES, _KNOWN = 96, (FEWEST, 256)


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
    spread, own, turned = crossed(values, rows)
    if " output" in values:
        output = pt.lscalar()
        program = model.once(
            "picked mean", lambda: Program([*model.inputs, output], [model.mean_graph[output]], 2)
        )
        parameters = (spread[parameter.name] for parameter in model.parameters)
        (means,) = call_with_context(program, [*parameters, own[..., CONTEXT:], spread[" output"]])
        means = np.broadcast_to(means, np.broadcast_shapes(own.shape[:2], spread[" output"].shape))
    else:
        means = model.mean(spread, own[..., CONTEXT:])
    return means.swapaxes(0, 1) if turned else means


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


class SampleMeans:
    """The mean rewards at the points of samples, averaged over each cell's own `cases` where it has any.

    The first of the `cheaper` models that agrees with `model` at the first sample takes its place.
    """

    def __init__(
        self,
        model: RewardModel,
        cases: Group | None,
        rng: np.random.Generator,
        cheaper: Iterable[RewardModel],
    ) -> None:
        self.cheaper = iter(cheaper)
        self.model, self.space, self.cases, self.rng = model, space_of(model), cases, rng
        self.central = np.zeros(0) if cases is None else cases.rows[:4096, CONTEXT:].mean(axis=0)
        self._of_all: tuple[Summary, Bools] | None = None
        self._tried = self._foretold = 0  # Cells whose means a stencil was to foretell.

    def typical(self, points: Floats) -> Floats:
        """(..., output), at the average case. Parameters that the means do not need are not worked out."""
        lead, space, model = points.shape[:-1], self.space, self.model
        program = model.once(
            ("mean at points", len(lead)),
            lambda: Program([*space.pieces, model.context], space.in_pieces([model.mean_graph]), len(lead)),
        )
        pieces = space.rounded(space.split(points, lead))
        (means,) = call_with_context(program, [*pieces, self.central[(None,) * len(lead)]])
        return means if means.shape[:-1] == lead else np.broadcast_to(means, (*lead, model.outputs))

    def __call__(self, sample: Sample) -> Iterator[tuple[Ints | slice, Floats]]:
        """For some of the sample's cells at a time, (cell or 1, output, point)."""
        if sample.of_means:
            yield slice(None), sample.points.mT
            return
        for model in self.cheaper:
            if self._agrees(model, sample):
                self.model, self.cheaper = model, iter(())
                break
        everyone = np.arange(len(sample.cells))
        averaged: Averaged = self._at_points
        if self.cases is not None:
            summary, passed = self._summary(sample, self.cases)
            averaged = partial(self._averaged, sample.cells, summary, passed)
        if sample.image:
            yield from self._of_image(sample.image, sample.points, averaged)
            return
        if self.cases is None or len(sample.points) > 1:
            yield everyone, averaged(everyone, sample.points)
            return
        held = self.space.values(sample.points[0])
        shared = np.concatenate([means_at(self.model, held, row[None]).mT for row in summary.rows])
        for start in range(0, len(sample.cells), 32):
            part = slice(start, start + 32)
            with np.errstate(invalid="ignore"):
                means = np.tensordot(summary.weights[part], shared, 1)
            for place in np.flatnonzero(~passed[part]):
                means[place] = self._plain(sample.cells[start + place], held)
            yield part, means

    def _probes(self, sample: Sample) -> tuple[Values, Values]:
        """Draws of many cells, and of one."""
        if (probes := sample.pooled) is None:
            who, which = (self.rng.integers(n, size=_LOOK_PROBES) for n in sample.picks.shape)
            probes = sample.points[who % len(sample.points), sample.picks[who, which]]
        some = slice(None) if sample.image else sample.picks[0, :: sample.picks.shape[1] // 128]
        first = sample.points[0, some]
        return self.space.values(probes[:_LOOK_PROBES]), self.space.values(first)

    def _agrees(self, other: RewardModel, sample: Sample) -> bool:
        rows = (
            np.append(np.zeros(CONTEXT), self.central)[None] if self.cases is None else self.cases.rows[:64]
        )
        probes, first = self._probes(sample)
        gaps = (means_at(other, probes, rows) - means_at(self.model, probes, rows)).mean(axis=0)
        sds = means_at(self.model, first, rows).mean(axis=0).std(axis=0)
        return bool((np.abs(gaps).max(axis=0) <= _LOOK_TOLERANCE * sds).all())

    def _summary(self, sample: Sample, cases: Group) -> tuple[Summary, Bools]:
        """For the sample's cells. One that rests on pooled draws serves later samples too."""
        if sample.pooled is None:
            return summarised(self.model, cases.of(sample.cells), *self._probes(sample), _LOOK_TOLERANCE)
        self._of_all = self._of_all or summarised(self.model, cases, *self._probes(sample), _LOOK_TOLERANCE)
        return self._of_all[0].of(sample.cells), self._of_all[1][sample.cells]

    def _at_points(self, some: Ints, points: Floats) -> Floats:
        return self.typical(points).mT

    @np.errstate(invalid="ignore")
    def _averaged(self, cells: Ints, summary: Summary, passed: Bools, some: Ints, points: Floats) -> Floats:
        own = self.space.values(points)
        means = self._weighted(summary.of(some), own)
        for n in np.flatnonzero(~passed[some]):
            means[n] = self._plain(cells[some[n]], {name: x[n] for name, x in own.items()})
        return means

    def _of_image(self, image: Image, fewest: Floats, averaged: Averaged) -> Iterator[tuple[Ints, Floats]]:
        """The means at the `fewest` points may foretell the rest."""
        few, everyone = image.stencil(_KNOWN[0], NEARLY_LINEAR), np.arange(len(fewest))
        close, hopeful = np.zeros(len(fewest), dtype=bool), 8 * self._foretold + 32 > self._tried
        with np.errstate(invalid="ignore", over="ignore"):
            known = averaged(everyone, fewest) if hopeful or self.cases else np.zeros(len(fewest))
            close = few.foretells(known, known, _MOST_MISS) if hopeful else close
        self._tried, self._foretold = self._tried + len(close), self._foretold + int(close.sum())
        for some in pieces(everyone[close], few.size):
            yield some, few.extended(known[some]) + known[some].mean(axis=2, keepdims=True)
        for some in pieces(everyone[~close], few.size):
            yield some, self._placed(image, some, known[some], averaged)

    @np.errstate(invalid="ignore", over="ignore")
    def _placed(self, image: Image, some: Ints, known: Floats, averaged: Averaged) -> Floats:
        """What averaging adds to the average case is small and smooth, so a stencil may foretell that."""
        points, due = image.placed(some), np.arange(len(some))
        if self.cases is None:
            return averaged(some, points)
        means = np.array(self.typical(points).transpose(2, 0, 1), order="C").swapaxes(0, 1)
        for count in _KNOWN:
            few = image.stencil(count, NEARLY_LINEAR)
            exact = known if count == _KNOWN[0] else averaged(some[due], points[:, few.places][due])
            added = exact - means[..., few.places][due]
            close = few.foretells(added, exact, _MOST_MISS)
            done = slice(None) if close.sum() == len(means) else due[close]
            means[done] += few.extended(added[close]) + added[close].mean(axis=2, keepdims=True)
            if not len(due := due[~close]):
                return means
        means[due] = averaged(some[due], points[due])
        return means

    def _weighted(self, summary: Summary, values: Values) -> Floats:
        """(cell, output, point), for `values` as (cell, point, ...)."""
        cells, count = next(iter(values.values())).shape[:2]
        flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in values.items()}
        step, total = max(2**15 // (cells * count), 1), np.zeros((self.model.outputs, cells, count))
        for start in range(0, len(summary.rows), step):
            means = np.moveaxis(means_at(self.model, flat, summary.rows[start : start + step]), 2, 0)
            weights = summary.weights[:, start : start + step]
            total += np.einsum("orcp,cr->ocp", means.reshape(*means.shape[:2], cells, count), weights)
        return total.swapaxes(0, 1)

    def _plain(self, cell: Ints, values: Values) -> Floats:
        """(output, point), from every case of one cell."""
        assert self.cases is not None
        rows = self.cases.of(np.array([cell])).rows
        own = Summary(rows, rows[None, :, REPEATS], np.zeros(1))
        return self._weighted(own, {name: x[None] for name, x in values.items()})[0]
