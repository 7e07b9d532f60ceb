"""Many cells' log posteriors as quadratics in most coordinates, at each node of a grid over the others.

A posterior is often near a Gaussian once a scale or two are fixed (Rue, Martino and Chopin 2009). A cell's
log posterior is a weighted sum of shared rows, so each row's quadratics are fitted once, for all cells.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from bayesbandit.beliefs.sampling.warps import Terms, Warp
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.nested import factorise, place
from bayesbandit.marginals.sampled import sobol

_NODES, _REACH = ((), (33,), (15, 13)), 5.5  # For each number of fixed coordinates; and in pooled sds.
# For fixing a first coordinate and a second: a misfit that needs none, and the most of one that it may leave.
_CLOSE, _GAIN = (0.08, 0.25), (0.85, 0.3)
# Where fixed coordinates decide a comparison, the grid's steps would show in it.
_MOST_EXPLAINED = (0.9, 0.65)
MARKS = special.ndtr([-2.0, 0.0, 2.0])
_LEAST_PRECISION = 0.1  # In units of the pooled one.
MOST_AT_EDGE, COARSEST = 0.006, 0.47  # The second is the sum of squared shares at a step of 1.66 sds.


class Gaussians:
    """Of some cells, at each node. Each cell may also shift and stretch its noise, at all nodes alike."""

    @np.errstate(divide="ignore")
    def __init__(self, grid: "Grid", weights: Floats, floors: Floats) -> None:
        self.grid, cells, size = grid, len(weights), len(grid.free)
        self.terms, volumes = factorise(grid.table, np.ascontiguousarray(weights.T), floors)
        self.log_volumes = grid.log_widths.ravel() - np.log(volumes).T  # (cell, node)
        self.shifts, self.stretches = np.zeros((cells, size, 1)), np.tile(np.eye(size), (cells, 1, 1))
        self._weigh()

    @np.errstate(invalid="ignore")
    def _weigh(self) -> None:
        log_masses = self.terms[:, 0].T + self.log_volumes
        self.empty = ~np.isfinite(log_masses)
        log_masses[self.empty] = -np.inf
        masses = np.exp(log_masses - (top := log_masses.max(axis=1, keepdims=True)))
        totals = masses.sum(axis=1, keepdims=True)
        self.log_totals, self.shares = (top + np.log(totals))[:, 0], np.nan_to_num(masses / totals).copy("C")

    def _at_nodes(self, cells: Ints, noise: Floats) -> Floats:
        """(coordinate, cell, node, point), for the same `noise` at every node."""
        nodes, grid, even = len(self.terms), self.grid, np.ones_like(self.shares)
        units, tiled = np.arange(0.5, nodes).repeat(noise.shape[1]), np.tile(noise, (1, 1, nodes))
        points = place(self.terms, cells, even, units, grid.centres, grid.free, tiled)[0]
        return points.reshape(*points.shape[:2], nodes, noise.shape[1])

    def measure_peaks(self, cells: Ints, log_posteriors: Callable[[Floats], Floats]) -> None:
        """Take each node's height from the posterior itself: far out, shared rows may give false ones."""
        peaks = self._at_nodes(cells, np.zeros((len(self.grid.free), 1)))[..., 0]
        self.terms[:, 0, cells] = log_posteriors(np.nan_to_num(peaks.transpose(1, 2, 0))).T
        self._weigh()

    def along(self, axis: int, table: Any = None) -> Any:
        """The shares, or another `table` by cell and node, as (cell, step along this axis, other nodes)."""
        table = (self.shares if table is None else table).reshape(-1, *self.grid.shape)
        return np.moveaxis(table, 1 + axis, 1).reshape(len(table), self.grid.shape[axis], -1)

    def resolved(self) -> Bools:
        """Whether the grid reaches past each cell's posterior, in steps that are fine enough."""
        fine = np.isfinite(self.log_totals)
        for axis in range(len(self.grid.shape)):
            shares = self.along(axis)
            void = np.pad(self.along(axis, self.empty), ((0, 0), (1, 1), (0, 0)), constant_values=True)
            fine &= (shares * (void[:, :-2] | void[:, 2:])).sum(axis=(1, 2)) < MOST_AT_EDGE
            fine &= (shares.sum(axis=2) ** 2).sum(axis=1) < COARSEST
        return fine

    def placed(self, cells: Ints, units: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """(cell, point, coordinate), and the peak of each point's Gaussian. The rising `units` pick nodes."""
        if self.shifts[cells].any():
            noise = self.shifts[cells] + self.stretches[cells] @ noise
        noise = np.array(noise, ndmin=3, order="C", copy=None)
        points, peaks = place(self.terms, cells, self.shares, units, self.grid.centres, self.grid.free, noise)
        return points.transpose(1, 2, 0), peaks

    def log_evidence(self, cells: Ints) -> Floats:
        volumes = np.linalg.slogdet(self.stretches[cells])[1] + len(self.grid.free) / 2 * np.log(2 * np.pi)
        return self.log_totals[cells] + volumes

    def refit(self, cells: Ints, log_posteriors: Callable[[Floats], Floats]) -> None:
        """To each cell's own quadratic, which a shared one misses where the cell lies off centre."""
        standard, fitting, _ = _design(size := len(self.grid.free))
        points, peaks = self.placed(
            cells, (np.arange(len(standard)) // 2 * 2 + 1) / len(standard), standard.T
        )
        fitted = np.nan_to_num((log_posteriors(points) - peaks) @ fitting, posinf=0.0, neginf=0.0)
        precisions, axes = np.linalg.eigh(_precisions(fitted, size))
        roots = axes / np.sqrt(precisions.clip(0.4, 10.0))[:, None] @ axes.mT
        steps = (roots @ roots @ fitted[:, 1 : 1 + size, None]).clip(-2.0, 2.0)
        self.shifts[cells] += self.stretches[cells] @ steps
        self.stretches[cells] @= roots

    def pooled(self) -> tuple[Floats, Floats]:
        """Each node's mean and covariance of the free coordinates over the cells, or NaN if it has none."""
        size, usable = len(self.grid.free), ~self.empty.T
        # A peak, and a step from it along each column of a root of the covariance.
        steps = self._at_nodes(np.arange(len(self.shares)), np.eye(size, size + 1, 1))[self.grid.free]
        steps = np.where(usable[..., None, None], steps.transpose(2, 1, 3, 0), 0.0)
        means, roots = steps[:, :, 0], steps[:, :, 1:] - steps[:, :, :1]
        weights = usable * np.sqrt(np.maximum(self.shares.T, 0.0025))
        weights /= weights.sum(axis=1, keepdims=True)
        centres = np.einsum("nc,nci->ni", weights, means)
        gaps = np.concatenate([roots, (means - centres[:, None])[:, :, None]], axis=2)
        gaps = (gaps * np.sqrt(weights)[..., None, None]).reshape(len(gaps), -1, size)
        return centres, gaps.mT @ gaps


class Grid:
    """Each row's quadratics at the `centres`, (node, coordinate), over Gaussians with these `covariances`."""

    def __init__(
        self, terms: Terms, free: Ints, centres: Floats, covariances: Floats, log_widths: Floats
    ) -> None:
        self.free, self.centres, self.shape, self.log_widths = free, centres, log_widths.shape, log_widths
        size, roots = len(free), np.linalg.cholesky(covariances)
        points = _at_design(free, centres, roots)
        values = terms(points.reshape(-1, points.shape[2])).reshape(-1, *points.shape[:2])
        fitted, inverses = values @ _design(size)[1], np.linalg.inv(roots)
        above, precisions = np.triu_indices(size), inverses.mT @ _precisions(fitted, size) @ inverses
        slopes = np.vecmat(fitted[..., 1 : 1 + size], inverses)
        table = np.concatenate([fitted[..., :1], slopes, precisions[(..., *above)]], axis=2)
        self.table = np.ascontiguousarray(table.transpose(1, 2, 0))  # (node, term, row)
        pooled = np.linalg.cholesky(inverses.mT @ inverses)
        self.floors = np.ascontiguousarray(_LEAST_PRECISION * np.diagonal(pooled, axis1=1, axis2=2) ** 2)

    @np.errstate(invalid="ignore")
    def gaussians(self, weights: Floats, leniency: float = 1.0) -> Gaussians:
        """For cells with these `weights` on the rows and the prior."""
        return Gaussians(self, weights, self.floors / leniency)


@np.errstate(all="ignore")
def grid_for(terms: Terms, pilots: Floats, pooled: Floats, means: Floats) -> tuple[Warp, Grid] | None:
    """From some cells' weights, draws from their posteriors, and the mean rewards at those."""
    try:
        warp, fixed = _layout(terms, pilots, pooled, means)
        terms, pooled = warp.through(terms), warp.undone(pooled)
        marks = [np.quantile(pooled[:, i], MARKS) for i in fixed]
        for _ in range(3):  # The pooled draws may fall short in a funnel's neck, which the grid itself shows.
            axes = list(map(grid_axis, marks, _NODES[len(fixed)]))
            nodes = np.array(list(product(*(x for x, _ in axes))))
            log_widths = np.asarray(sum(np.ix_(*(np.log(widths) for _, widths in axes))), dtype=float)
            radii = sum(np.ix_(*(np.linspace(-1, 1, len(x)) ** 2 for x, _ in axes)))
            log_widths[
                np.asarray(radii) > 1.15
            ] = -np.inf  # No cell is in the corners, where shared rows fail.
            free, centres, covariance = _conditional(pooled, fixed, nodes)
            covariances = np.tile(covariance, (len(centres), 1, 1))
            trial = Grid(terms, free, centres, covariances, log_widths).gaussians(pilots, leniency=20.0)
            if _edges(trial) >= MOST_AT_EDGE / 4:
                trial.measure_peaks(np.arange(len(pilots)), partial(log_posteriors, terms, pilots))
            if _edges(trial) < MOST_AT_EDGE / 4:
                break
            shares = [trial.along(axis).sum(axis=2) for axis in range(len(fixed))]
            ranks = (x.mean(axis=0).cumsum() - x.mean(axis=0) / 2 for x in shares)
            marks = [np.interp(MARKS, own, x) for own, (x, _) in zip(ranks, axes, strict=True)]
        if not _recentred(trial, centres, covariances):
            _recentred(
                Grid(terms, free, centres, covariances, log_widths).gaussians(pilots, leniency=20.0),
                centres,
                covariances,
            )
        return warp, Grid(terms, free, centres, covariances, log_widths)
    except np.linalg.LinAlgError:
        return None


def _recentred(trial: Gaussians, centres: Floats, covariances: Floats) -> bool:
    """Move each node to where the `trial` has its cells, and say whether it had some at every node.

    One with none, as down a centred funnel's neck, follows the nearest that has.
    """
    grid, (means, spreads) = trial.grid, trial.pooled()
    if not (known := np.isfinite(spreads).all(axis=(1, 2))).any():
        return True
    steps = np.indices(grid.shape).reshape(len(grid.shape), len(known))
    distances = ((steps[:, :, None] - steps[:, None, known]) ** 2).sum(axis=0)
    nearest = np.flatnonzero(known)[distances.argmin(axis=1)]
    centres[:, grid.free], covariances[:] = means[nearest], spreads[nearest]
    return bool(known[np.isfinite(grid.log_widths).ravel()].all())


def _edges(gaussians: Gaussians) -> float:
    """A typical cell's share at the ends of an axis."""
    shares = (gaussians.along(axis)[:, [0, -1]] for axis in range(len(gaussians.grid.shape)))
    return max((float(np.median(x.sum(axis=(1, 2)))) for x in shares), default=0.0)


def log_posteriors(terms: Terms, weights: Floats, points: Floats) -> Floats:
    """(cell, point), for cells with these `weights`, each at its own `points`."""
    step, total = max(16384 // points.shape[1], 1), np.empty(points.shape[:2])
    for start in range(0, len(points), step):
        own = np.moveaxis(points[start : start + step], 2, 0)
        table = terms(own.reshape(len(own), -1).T).reshape(-1, *own.shape[1:])
        total[start : start + step] = np.vecmat(weights[start : start + step], table.swapaxes(0, 1))
    return total


def grid_axis(marks: Floats, nodes: int) -> tuple[Floats, Floats]:
    """Nodes and their widths, evenly spaced on a scale that follows the skew of the quantiles at `MARKS`."""
    low, middle, high = marks
    slope, steps = (high - low) / 4, np.linspace(-_REACH, _REACH, nodes)
    bend = np.clip((high + low - 2 * middle) / (2 * 5**0.5 - 2), -0.6 * slope, 0.6 * slope)
    curve = np.hypot(steps, 1)
    return middle + slope * steps + bend * (curve - 1), (slope + bend * steps / curve) * (steps[1] - steps[0])


def _conditional(pooled: Floats, fixed: list[int], nodes: Floats) -> tuple[Ints, Floats, Floats]:
    """The free coordinates, a centre at each of the `nodes`, and a covariance, by linear regression."""
    free, mean = np.setdiff1d(np.arange(pooled.shape[1]), fixed), pooled.mean(axis=0)
    gaps, given = pooled - mean, pooled[:, fixed] - mean[fixed]
    slopes = np.linalg.solve(given.T @ given, given.T @ gaps)
    rest = (gaps - given @ slopes)[:, free]
    return free, mean + (nodes - mean[fixed]) @ slopes, rest.T @ rest / len(rest)


def explained(pooled: Floats, fixed: list[int], means: Floats) -> float:
    """The greatest share of the variance of a mean, or of its gap to the first, that the `fixed` explain."""
    compared = np.column_stack([means, means[:, 1:] - means[:, :1]])
    compared = compared[:, np.ptp(compared, axis=0) != 0]
    both = np.column_stack([pooled[:, fixed], compared])
    left = _conditional(both, list(range(len(fixed))), both[:1, : len(fixed)])[2].diagonal()
    return float(np.nan_to_num(1 - left / compared.var(axis=0), nan=1.0).max(initial=0.0))


def _layout(terms: Terms, pilots: Floats, pooled: Floats, means: Floats) -> tuple[Warp, list[int]]:
    """A warp, and coordinates to fix in turn, that leave the log posteriors nearest to quadratics."""

    def smooth(fixed: list[int]) -> bool:
        return explained(pooled, fixed, means) < _MOST_EXPLAINED[len(fixed) - 1]

    def misses(warps: list[Warp], choices: list[list[int]]) -> Floats:
        """(warp or choice, pilot, point), about the best quadratics at two nodes."""
        drawn, designs = warps[0].undone(pooled), []
        for fixed in choices:
            nodes = np.quantile(drawn[:, fixed], [0.2, 0.8], axis=0).reshape(2, len(fixed))[: 1 + len(fixed)]
            free, centres, covariance = _conditional(drawn, fixed, nodes)
            designs.append(_at_design(free, centres, np.linalg.cholesky(covariance)))
        points, volumes = map(
            np.concatenate, zip(*(warp.applied(np.array(designs)) for warp in warps), strict=True)
        )
        values = (pilots @ terms(points.reshape(-1, pooled.shape[1]))).reshape(-1, *volumes.shape) + volumes
        _, fitting, features = _design(len(free))
        return (values - values @ fitting @ features).swapaxes(0, 1).reshape(len(volumes), len(pilots), -1)

    def misfits(warp: Warp, choices: list[list[int]]) -> Floats:
        errors = np.sqrt((misses([warp], choices) ** 2).mean(axis=2))
        return np.nan_to_num(np.median(errors, axis=1), nan=np.inf)

    def bent(fixed: list[int], misfit: float) -> tuple[Warp, float]:
        warp = straight
        for _ in range(3 * bool(misfit > _CLOSE[0] / 2)):
            other = warp.improved(lambda warps: misses(warps, [fixed]).mean(axis=1))
            if not (found := misfits(other, [fixed])[0]) < 0.9 * misfit:
                break
            warp, misfit, gain = other, found, found / misfit
            if gain > 0.5 or misfit < _CLOSE[0]:
                break
        return warp, misfit

    fixed, size, straight = list[int](), pooled.shape[1], Warp.straight(pooled)
    warp, misfit = bent(fixed, misfits(straight, [fixed])[0])
    while len(fixed) < min(len(_CLOSE), size - 1) and misfit > _CLOSE[len(fixed)]:
        errors = misfits(straight, choices := [[*fixed, i] for i in range(size) if i not in fixed])
        if (best := next((i for i in errors.argsort()[:3] if smooth(choices[i])), None)) is None:
            break
        other, found = bent(choices[best], errors[best])
        if not found < _GAIN[len(fixed)] * misfit:
            break
        warp, misfit, fixed = other, found, choices[best]
    return warp, fixed


def _at_design(free: Ints, centres: Floats, roots: Floats) -> Floats:
    """(node, point, coordinate)."""
    standard = _design(len(free))[0]
    points = np.repeat(centres[:, None], len(standard), axis=1)
    points[..., free] += standard @ roots.mT
    return points


def _precisions(fitted: Floats, size: int) -> Floats:
    """Of quadratics whose terms are those of `_design`."""
    upper = np.zeros((*fitted.shape[:-1], size, size))
    upper[(..., *np.triu_indices(size))] = -fitted[..., 1 + size :]
    return upper + upper.mT


@cache
def _design(size: int) -> tuple[Floats, Floats, Floats]:
    """Standard points in opposite pairs, the matrix that fits a quadratic at them, and its terms there."""
    above = np.triu_indices(size)
    pairs = len(above[0]) * 3 // 2 + 4
    half = special.ndtri(sobol(size, 1 << (pairs - 1).bit_length())[:pairs])
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    points = np.stack([half, -half], axis=1).reshape(-1, size)
    features = np.column_stack([np.ones(len(points)), points, points[:, above[0]] * points[:, above[1]]])
    return points, np.linalg.pinv(features).T, features.T
