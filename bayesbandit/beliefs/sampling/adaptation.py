"""Fitting one proposal to the posteriors of many cells, by population Monte Carlo (Cappe et al. 2008)."""

from itertools import pairwise

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.space import space_of
from bayesbandit.beliefs.likelihood import KIND, OUTPUT, REPEATS, Likelihood, row_densities
from bayesbandit.beliefs.priors import prior_sample
from bayesbandit.beliefs.sampling.proposals import Proposal, fitted
from bayesbandit.beliefs.sampling.samples import POSSIBLE
from bayesbandit.beliefs.sampling.shapes import plain_shape
from bayesbandit.beliefs.sampling.summaries import Summary, crossed, evaluated, grouped
from bayesbandit.beliefs.sampling.target import log_prior
from bayesbandit.beliefs.sampling.tempering import effective_share, normalised
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.weights import resampled

_EXPLORED, _MOST_EXPLORATIONS = 2048, 40
_PILOTS, PROBES, _POOLED = 64, 192, 1024


class Adapter:
    """Row `places[i]` belongs to cell `owners[i]`, and those are in order."""

    def __init__(
        self,
        model: RewardModel,
        owners: Ints,
        places: Ints,
        rows: Floats,
        cells: int,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.space, self.rng, self.cells = model, space_of(model), rng, cells
        self.groups, self.width = grouped(owners, places, rows, cells, model.outputs), rows.shape[1]
        # In a cell's summarised log likelihood. In more dimensions, less of an error bears on any one.
        self.most_error = float(np.clip(0.025 * self.space.size, 0.1, 0.2))
        self.shape = plain_shape(model)

    def _densities(self, values: Values, rows: Floats) -> Floats:
        spread, own, turned = crossed(values, rows)
        table = row_densities(self.model, spread, own, int(rows[0, OUTPUT]), int(rows[0, KIND]))
        table = table.T if turned else table
        return np.broadcast_to(table, (len(rows), len(next(iter(values.values())))))

    def log_terms(self, summary: Summary, points: Floats) -> tuple[Floats, Floats]:
        """(row + 1, point): each row's log density, and last the prior's. And the points that were used."""
        prior, usable = log_prior(self.model, points)
        table = self.row_terms(summary.rows, usable, 1)
        table[-1] = prior
        return table, usable

    def row_terms(self, rows: Floats, points: Floats, spare: int = 0) -> Floats:
        """(row + `spare`, point): each row's log density."""
        values, table = self.space.values(points), np.empty((len(rows) + spare, len(points)))
        starts = np.flatnonzero(np.diff(rows[:, [OUTPUT, KIND]], axis=0, prepend=-1).any(axis=1)).tolist()
        for start, end in pairwise([*starts, len(rows)]):
            evaluated(self._densities, values, rows[start:end], table[start:end])
        return table

    def terms(self, summary: Summary, points: Floats, proposal: Proposal | None) -> tuple[Floats, Floats]:
        """The same with the prior over the proposal, which is the prior if None; and with no infinity."""
        table, usable = self.log_terms(summary, points)
        table[-1] -= proposal.log_density(points) if proposal else np.nan_to_num(table[-1], neginf=0.0)
        # A label's rare value may lie far from the probes, and must still be weighed.
        summary.guard(table, floored=not self.space.discrete)
        return table, usable

    def _log_weights(self, summary: Summary, points: Floats, proposal: Proposal | None) -> Floats:
        table, _ = self.terms(summary, points, proposal)
        return summary.weights @ table[:-1] + table[-1]

    def summary(self, cells: Ints, points: Floats, slack: float = 1.0) -> Summary:
        """Of `cells`, for use near the `points`. Even one with no error may miss a bound elsewhere."""
        prior, usable = log_prior(self.model, points)
        values = self.space.values(usable[np.isfinite(prior)])
        tolerance = slack * self.most_error / 4 / np.sqrt(max(sum(not group.few for group in self.groups), 1))
        parts = [group.of(cells).summary(self._densities, values, tolerance) for group in self.groups]
        return Summary.joined(parts, len(cells), self.width)

    def probes(self, proposal: Proposal, count: int = PROBES) -> Floats:
        return self.rng.permutation(proposal.draw(count, self.rng))

    def _adapted(
        self, summary: Summary, proposal: Proposal | None, pieces: int, most: int
    ) -> tuple[Proposal | None, Floats]:
        """Fit the proposal to the cells' mean posterior until it settles. Returns each cell's efficiency.

        The largest weights are clipped, which tempers them at any scale (Koblents and Miguez 2015).
        """
        kept, earlier = max(_EXPLORED // (8 * len(summary.weights)), 8), None
        for _ in range(most):
            points = (
                proposal.draw(_EXPLORED, self.rng)
                if proposal
                else prior_sample(self.model, self.rng, 2 * _EXPLORED)
            )
            log_weights = self._log_weights(summary, points, proposal)
            # A proposal that is fitted to a handful of points would shrink to them, and pass for efficient.
            possible = (log_weights > POSSIBLE).sum(axis=1) >= 4 * self.space.size + 8
            if not possible.any():
                return None, np.zeros(len(possible))
            efficiency = possible * effective_share(normalised(log_weights))
            weights = self._with_rare_labels(
                points, log_weights[possible], pooled(log_weights[possible], kept)
            )
            proposal = fitted(points, weights, self.shape, pieces, self.rng)
            outline = _outline(points, weights)
            if np.median(efficiency) * len(points) > 1.5 * kept or (earlier and _alike(earlier, outline)):
                break
            earlier = outline
        return proposal, efficiency

    def _with_rare_labels(self, points: Floats, log_weights: Floats, weights: Floats) -> Floats:
        """Keep the best points of every value of every label, so that each goes on adapting."""
        labels, extra = self.shape.labels, np.zeros(len(weights))
        for coordinate, values in labels.items():
            least = 0.3 / len(values) / max(len(labels) / 2, 1)
            for value in values:
                own = np.flatnonzero(np.rint(points[:, coordinate]) == value)
                best = log_weights[:, own][(log_weights[:, own] > POSSIBLE).any(axis=1)]
                if weights[own].sum() < least and len(own) >= 12 and len(best):
                    extra[own] += least * clipped(
                        best, max(len(own) // (8 * len(best)), 12 // len(best), 2)
                    ).mean(axis=0)
        return (weights + extra) / (1 + extra.sum())

    def explored(self, pieces: int) -> Proposal | None:
        """From the prior to the posteriors of a few of the data. None if its draws cannot give those."""
        exact = all(group.few for group in self.groups)
        pilots = np.unique(np.linspace(0, self.cells - 1, _PILOTS if exact else 6).astype(np.int64))
        most = -(-(96 + 32 * len(pilots)) // max(len(self.groups), 1))
        parts = [group.of(pilots).thinned(most, self.rng) for group in self.groups]
        return self._adapted(
            Summary.joined(parts, len(pilots), self.width), None, pieces, _MOST_EXPLORATIONS
        )[0]

    def tuned(self, proposal: Proposal | None, cells: Ints, pieces: int) -> tuple[Proposal | None, Floats]:
        """To all the data of some of `cells`, with their efficiencies. Each summary serves only nearby."""
        pilots = np.sort(self.rng.permutation(cells)[:_PILOTS])
        efficiency = np.zeros(len(pilots))
        for turn in range(12):
            if proposal is None:
                break
            before = np.log(proposal.frame.sds).sum(axis=1).mean(), np.median(efficiency)
            summary = self.summary(pilots, self.probes(proposal, PROBES // 2), 4.0)
            proposal, efficiency = self._adapted(summary, proposal, pieces, 1 if summary.errors.any() else 2)
            steady = (
                proposal
                and abs(np.log(proposal.frame.sds).sum(axis=1).mean() - before[0]) < 0.1 * self.space.size
            )
            if np.median(efficiency) > 0.3 or (
                steady and (turn or len(pilots) > 1) and np.median(efficiency) < 2 * before[1] + 0.05
            ):
                break
        return proposal, efficiency

    def pooled_draws(self, summary: Summary, broad: Floats, ratios: Floats) -> Floats:
        """Draws of some cells' posteriors in a random order, from `broad` points and their `terms`."""
        pilots = summary.weights[self.rng.permutation(np.flatnonzero(np.isfinite(summary.errors)))[:_PILOTS]]
        shares = clipped(pilots @ ratios[:-1] + ratios[-1], max(512 // len(pilots), 12)).mean(axis=0)
        return self.rng.permutation(broad[resampled(shares, _POOLED, self.rng)])

    def likelihood(self, cells: Ints, summary: Summary) -> Likelihood:
        """By the summary for the cells where it is accurate and shorter, and otherwise by their own rows."""
        groups = [group.of(cells) for group in self.groups]
        counts = sum(
            (np.bincount(g.owners, minlength=len(summary.errors)) for g in groups),
            np.zeros(len(summary.errors)),
        )
        brief = (summary.errors < self.most_error) & (counts > len(summary.rows))
        shared = np.tile(summary.rows, (int(brief.sum()), 1))
        shared[:, REPEATS] = summary.weights[brief].ravel()
        owners = [
            np.flatnonzero(brief).repeat(len(summary.rows)),
            *(g.owners[~brief[g.owners]] for g in groups),
        ]
        rows = [shared, *(g.rows[~brief[g.owners]] for g in groups)]
        return Likelihood(self.model, len(brief), np.concatenate(owners), np.vstack(rows))


def pooled(log_weights: Floats, kept: int) -> Floats:
    """The mean of the rows' `clipped` weights. Far from their posteriors all rows favour the same few points,
    which would not show a ridge, so more are kept.
    """
    while True:
        weights = clipped(log_weights, kept).mean(axis=0)
        if weights @ weights * _EXPLORED < 12 or kept >= _EXPLORED // 8:
            return weights
        kept = min(3 * kept, _EXPLORED // 8)


def clipped(log_weights: Floats, kept: int) -> Floats:
    """Normalised weights, of which at least `kept` possible ones in each row share the largest."""
    ceiling = np.partition(log_weights, -kept, axis=1)[:, [-kept]]
    lowest = np.where(log_weights > POSSIBLE, log_weights, np.inf).min(axis=1, keepdims=True)
    return normalised(np.minimum(log_weights, np.maximum(ceiling, lowest)))


def _outline(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    x = np.clip(points, -1e100, 1e100)
    gaps = x - (centre := weights @ x)
    covariance = (gaps.T * weights) @ gaps
    return centre, covariance + np.diag(1e-10 * covariance.diagonal() + 1e-24 * (1 + centre**2))


def _alike(before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> bool:
    """Whether two normal outlines differ by no more than a few hundred points leave open."""
    gap, size = after[0] - before[0], len(before[0])
    shrinkage = np.linalg.slogdet(before[1])[1] - np.linalg.slogdet(after[1])[1]
    return bool(
        abs(shrinkage) < 0.3 + 0.08 * size and gap @ np.linalg.solve(after[1], gap) < 0.1 + 0.04 * size
    )
