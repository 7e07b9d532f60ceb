"""Each cell's draws from its own Gaussians on a grid, corrected by its own log posterior.

Where the Gaussians are close, the log weights are small and smooth, so a few of them foretell the rest. Each
cell checks that by leaving them out in turn. One that fails gets more, and then a weight for every point.
"""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesbandit.beliefs.sampling.adaptation import Adapter
from bayesbandit.beliefs.sampling.grids import Gaussians, grid_for, log_posteriors
from bayesbandit.beliefs.sampling.mixture import DOF, random_turn, student_points
from bayesbandit.beliefs.sampling.proposals import Proposal
from bayesbandit.beliefs.sampling.samples import Image, Means, Sample, pieces, weighed
from bayesbandit.beliefs.sampling.stencils import FEWEST, LOG_WEIGHTS, normal_sample, stencil
from bayesbandit.beliefs.sampling.summaries import Summary
from bayesbandit.beliefs.sampling.target import log_prior
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.nested import mass_outside

BROAD, _MORE, _PILOTS = 2048, 4, 48
_TRIAL, _CELLS = 32, 192  # The cells that try the route, and then those at a time.
_KNOWN, _WHOLE = (FEWEST, 128, 256, 512), (2, 4)  # Weights to foretell from; points for each effective draw.
_REFITTED = (0.5, 1.0)  # The sd of log weights above which a cell is refitted, try by try.
_MISS, _MOST_MISS = 0.07, 0.2  # In a log weight: for each root of a dimension, since misses then spread out.
_FAR, _MOST_LOST = 6.5, 0.01  # In posterior sds, and the share of the posterior that may lie farther.


@dataclass
class Nested:
    """Gives `draws` of each cell of the `summary` that it can, worth `effective` independent ones."""

    adapter: Adapter
    summary: Summary
    effective: int
    draws: int
    proposal: Proposal  # It covers all the posteriors.
    pooled: Floats

    def samples(
        self, wanted: Ints, broad: Floats, ratios: Floats, means: Means
    ) -> Generator[Sample, None, Ints]:
        """`ratios` are the `Adapter.terms` of the proposal's `broad` draws. Returns the cells left."""
        adapter, errors = self.adapter, self.summary.errors
        left, cells = np.isin(np.arange(len(errors)), wanted), wanted[np.isfinite(errors[wanted])]
        if not len(cells):
            return wanted
        self.weights = np.column_stack([self.summary.weights, np.ones(len(left))])
        self.rough = cells[errors[cells] >= adapter.most_error]  # These are weighed by their own rows.
        self.own_rows = adapter.likelihood(self.rough, self.summary.of(self.rough))
        pilots = self.weights[adapter.rng.permutation(np.flatnonzero(np.isfinite(errors)))[:_PILOTS]]
        if (found := grid_for(self._terms, pilots, self.pooled, means(self.pooled))) is None:
            return np.flatnonzero(left)
        self.warp, grid = found
        self.broad = self.warp.undone(broad), ratios
        for part in np.split(cells, np.arange(_TRIAL, len(cells), _CELLS)):
            for sample in self._served(part, grid.gaussians(self.weights[part])):
                left[sample.cells] = False
                yield sample
            if left[part].mean() > 0.6:
                break
        return np.flatnonzero(left)

    def _terms(self, points: Floats) -> Floats:
        return self.adapter.log_terms(self.summary, points)[0]

    @np.errstate(invalid="ignore")
    def _log_posteriors(self, cells: Ints, points: Floats) -> Floats:
        """(cell, point), at each cell's own."""
        rough, space = np.isin(cells, self.rough), self.adapter.space
        points, volumes = self.warp.applied(points)
        if not rough.any():
            return log_posteriors(self._terms, self.weights[cells], points) + volumes
        total, (prior, usable) = np.empty(points.shape[:2]), log_prior(space.model, points[rough])
        total[rough] = prior + self.own_rows(space.values(usable), np.searchsorted(self.rough, cells[rough]))
        total[~rough] = log_posteriors(self._terms, self.weights[cells[~rough]], points[~rough])
        return total + volumes

    def _served(self, cells: Ints, gaussians: Gaussians) -> Generator[Sample]:
        size, rng = len(gaussians.grid.free), self.adapter.rng
        normal, places = normal_sample(size, self.draws)
        units, noise = (
            (np.arange(self.draws) + rng.random()) / self.draws,
            random_turn(size, rng) @ normal[1:],
        )
        stencils = partial(stencil, size, self.draws, bool(gaussians.grid.shape))

        def weigh(due: Ints, start: int, stop: int) -> tuple[Floats, Floats]:
            """These Sobol points, and their log weights."""
            rising = np.sort(new := places[start:stop])
            points, peaks = gaussians.placed(due, units[rising], noise[:, rising])
            own = self._log_posteriors(cells[due], points) - peaks + (noise[:, rising] ** 2).sum(axis=0) / 2
            back = np.searchsorted(rising, new)
            return points[:, back], own[:, back]

        def placed(own: Ints, some: Ints) -> Floats:
            return self.warp.applied(gaussians.placed(own[some], units, noise)[0], False)[0]

        if len(doubtful := np.flatnonzero(~gaussians.resolved())):
            gaussians.measure_peaks(doubtful, partial(self._log_posteriors, cells[doubtful]))
        due, whole = np.flatnonzero(gaussians.resolved()), list[Ints]()
        points, log_weights = weigh(due, 0, _KNOWN[0])
        for spread in _REFITTED:
            if len(off := np.flatnonzero(_spreads(log_weights) > spread)):
                gaussians.refit(due[off], partial(self._log_posteriors, cells[due[off]]))
                points[off], log_weights[off] = weigh(due[off], 0, _KNOWN[0])
        evidence = gaussians.log_evidence(due) + np.median(log_weights, axis=1)
        kept = self._nothing_lost(cells[due], points, gaussians.grid.free, evidence)
        fewest, first = self.warp.applied(points, False)[0], due
        due, log_weights, tolerance = due[kept], log_weights[kept], min(_MISS * size**0.5, _MOST_MISS)
        for known in _KNOWN:
            if known > _KNOWN[0]:
                log_weights = np.hstack([log_weights, weigh(due, log_weights.shape[1], known)[1]])
            few = stencils(known, LOG_WEIGHTS)
            with np.errstate(invalid="ignore", over="ignore"):
                misses = np.sqrt((few.misses(log_weights) ** 2).mean(axis=1))
            for part in pieces(np.flatnonzero(misses < tolerance), self.draws // 4):
                reached, good, picks = weighed(
                    few.extended(log_weights[part]), self.effective, self.draws, rng
                )
                whole.append(np.delete(due[part], good))
                if len(own := due[part[good]]):
                    points, image = fewest[np.searchsorted(first, own)], Image(stencils, partial(placed, own))
                    yield Sample(cells[own], points, picks, reached[good], self.pooled, image)
            hopeful = (misses >= tolerance) & (misses < tolerance * (_KNOWN[-1] / known) ** 0.7)
            whole.append(due[~hopeful & ~(misses < tolerance)])
            due, log_weights = due[hopeful], log_weights[hopeful]
            if not len(due):
                break
        yield from self._weighed_whole(cells, gaussians, np.sort(np.concatenate(whole)))

    def _weighed_whole(self, cells: Ints, gaussians: Gaussians, due: Ints) -> Generator[Sample]:
        """With Student-t noise, whose tails bound the weights."""
        size, rng = len(gaussians.grid.free), self.adapter.rng
        for count in (factor * self.effective for factor in _WHOLE):
            again = [due[:0]]
            for part in pieces(due, count):
                noise = student_points(size, count, DOF, rng, ordered=True).T
                points, peaks = gaussians.placed(part, (np.arange(count) + rng.random()) / count, noise)
                log_weights = self._log_posteriors(cells[part], points) - peaks
                log_weights += (DOF + size) / 2 * np.log1p((noise**2).sum(axis=0) / DOF)
                reached, good, picks = weighed(log_weights, self.effective, self.draws, rng)
                again.append(part[(reached < self.effective) & (reached > 0.4 * self.effective)])
                if len(good):
                    points = self.warp.applied(points, False)[0]
                    yield Sample(cells[part[good]], points[good], picks, reached[good], self.pooled)
            due = np.concatenate(again)

    def _nothing_lost(self, cells: Ints, points: Floats, free: Ints, evidence: Floats) -> Bools:
        """Whether the broad sample finds little mass far from each cell's `points`, as at another mode."""
        own = np.moveaxis(points, 2, 0)[free]
        centres, reaches = own.mean(axis=2), _FAR * own.std(axis=2)

        def lost(broad: Floats, ratios: Floats, at: Ints | slice) -> Floats:
            log_weights, levels = self.weights[cells[at]] @ ratios, evidence[at] + np.log(len(broad))
            outline = (np.ascontiguousarray(x) for x in (broad[:, free].T, centres[:, at], reaches[:, at]))
            return mass_outside(log_weights, levels, *outline)

        shares = lost(*self.broad, slice(None))
        if len(again := np.flatnonzero((shares >= _MOST_LOST) & (shares < (1 + _MORE) * _MOST_LOST))):
            shares[again] = (shares[again] + _MORE * lost(*self._broader, again)) / (1 + _MORE)
        return np.isfinite(evidence) & (shares < _MOST_LOST)

    @cached_property
    def _broader(self) -> tuple[Floats, Floats]:
        """A larger sample, for cells where one point of the first may have had too much say."""
        points = self.proposal.draw(_MORE * BROAD, self.adapter.rng)
        return self.warp.undone(points), self.adapter.terms(self.summary, points, self.proposal)[0]


@np.errstate(invalid="ignore", over="ignore")
def _spreads(log_weights: Floats) -> Floats:
    return log_weights.std(axis=1)
