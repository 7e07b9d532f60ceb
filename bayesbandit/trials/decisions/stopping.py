"""One look's decisions: which arms leave, which claims are made, and whether the trial is over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandit.checks import Bools, Floats, Ints, brief, suggestion
from bayesbandit.marginals import Marginals
from bayesbandit.trials.decisions import standing as s
from bayesbandit.trials.decisions.evidence import Evidence
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.designs.consistency import SLACK
from bayesbandit.trials.designs.fields import at_look

type OwnRule = Callable[["Look"], Mapping[str, Any] | None]


@dataclass
class Look:
    """What a user's own rule is shown. Arrays are (replicate, arm), and `number` counts from 1.

    The rule returns a mapping from any of "superior", "inferior", "equivalent" and "futile" to such an array
    of booleans. Those labels count as if the design's own threshold of that name had been crossed.
    """

    number: int
    active: Bools
    control: Ints
    _evidence: Evidence

    @property
    def marginals(self) -> Marginals:
        """The posterior of the mean rewards: mean(), quantile(level), prob_exceeds(...) and more."""
        return self._evidence.marginals

    @property
    def patients(self) -> Ints:
        return self._evidence.knowledge.patients[self._evidence.rows]

    @property
    def outcomes(self) -> Floats:
        return self._evidence.knowledge.tally.count[self._evidence.rows]

    @property
    def totals(self) -> Floats:
        return self._evidence.knowledge.tally.total[self._evidence.rows]

    @cached_property
    def prob_best(self) -> Floats:
        return self._evidence.prob_best(self.active)

    @cached_property
    def prob_better(self) -> Floats:
        if (self.control < 0).any():
            raise ValueError("prob_better needs a control. Use prob_best.")
        return self._evidence.prob_better(self.control, self.active)


class Decision:
    """The stopping rules at one look, counted from 0. An exact tie goes to the larger `tie_breaks`."""

    def __init__(
        self, evidence: Evidence, number: int, own_rule: OwnRule | None, tie_breaks: Callable[[Any], Any]
    ) -> None:
        self.evidence, self.number, self.own_rule, self.tie_breaks = evidence, number, own_rule, tie_breaks
        self.design, self.stopping = evidence.design, evidence.design.stopping
        self.high = 1.0 if self.stopping.superiority is None else at_look(self.stopping.superiority, number)
        self.low = at_look(self.stopping.inferiority, number) or 0.0
        self.keep = at_look(self.stopping.keep, number)
        self.prob_best: Floats | None = None  # Among the arms left active, if it had to be worked out.

    def apply(self, standing: Standing) -> None:
        if self.design.control is None:
            self._among_equals(standing)
        else:
            self._against_control(standing)

    def _among_equals(self, standing: Standing) -> None:
        own = self._own_labels(self.evidence, standing)
        if self.high < 1 or self.low > 0 or self.keep or own:
            best = self.evidence.prob_best(standing.active)
            losers = own.get(s.INFERIOR, False) & (best < best.max(axis=1, keepdims=True))
            while True:
                labels = s.INFERIOR * (standing.active & (losers | (best < self.low - SLACK)))
                if self.keep:
                    labels += s.OUTRANKED * (self._outranked(best, standing.active) & ~labels.any(1)[:, None])
                rows = np.flatnonzero(labels.any(axis=1))
                if not len(rows):
                    break
                standing.retire(labels)
                best[rows] = self.evidence.take(rows).prob_best(standing.active[rows])
            crossed = (best > self.high + SLACK) | own.get(s.SUPERIOR, False)
            crossed = standing.active & (crossed | (standing.active.sum(axis=1, keepdims=True) == 1))
            rows = np.flatnonzero(crossed.any(axis=1))
            standing.selected[rows] = winners = self._largest(best[rows], crossed[rows])
            standing.claims[rows, winners] = np.arange(best.shape[1]) != winners[:, None]
            standing.labels[rows, winners] = s.SUPERIOR
            standing.stop(crossed.any(axis=1), s.SUPERIOR)
            self.prob_best = best
        if rule := self.stopping.equivalence:
            within = self.evidence.prob_within(at_look(rule.margin, self.number), standing.active)
            standing.stop(within > at_look(rule.probability, self.number) + SLACK, s.EQUIVALENT)
        for label in sorted(own.keys() & {s.EQUIVALENT, s.FUTILE}):
            standing.stop((own[label] | ~standing.active).all(axis=1), label)

    def _against_control(self, standing: Standing) -> None:
        labels, rows = np.zeros_like(standing.labels), np.arange(len(standing.labels))
        promotes = self.stopping.on_superiority == "promote"
        while len(rows):
            evidence = self.evidence.take(rows)
            labels[rows] = self._labels(
                evidence, standing if len(rows) == len(labels) else standing.take(rows)
            )
            among, arms = np.nonzero(labels[rows] == s.SUPERIOR)
            standing.claims[rows[among], arms, standing.control[rows[among]]] = True
            rows = rows[np.unique(among)] if promotes else rows[:0]
            if len(rows):
                winners = self.best_of(rows, labels[rows] == s.SUPERIOR, standing.active[rows])
                standing.labels[rows, standing.control[rows]] = s.REPLACED
                standing.active[rows, standing.control[rows]] = False
                standing.control[rows] = winners
        if self.stopping.on_superiority == "stop":
            won = (labels == s.SUPERIOR).any(axis=1)
            rows = np.flatnonzero(won)
            standing.selected[rows] = self.best_of(rows, labels[rows] == s.SUPERIOR, standing.active[rows])
            standing.stop(won, s.SUPERIOR)
        standing.retire(labels)
        others = standing.active & ~standing.is_control
        if self.keep and len(rows := np.flatnonzero((others.sum(axis=1) > self.keep) & ~standing.over)):
            extra = np.zeros_like(labels)
            extra[rows] = self._outranked(self.evidence.take(rows).prob_best(others[rows]), others[rows])
            standing.retire(s.OUTRANKED * extra)
        if max(self.design.openings) <= self.number:  # No arm is still to open.
            alone = ~others.any(axis=1) & ~standing.over
            promoted = alone & (standing.labels == s.REPLACED).any(axis=1)
            standing.selected[promoted] = standing.control[promoted]
            standing.stop(promoted, s.SUPERIOR)
            standing.stop(alone, labels.min(axis=1, where=labels > s.NONE, initial=s.FUTILE))

    def _labels(self, evidence: Evidence, standing: Standing) -> Ints:
        """The first label that fits each arm but the control."""
        control, own = standing.control, self._own_labels(evidence, standing)
        labels, unlabelled = np.zeros_like(standing.labels), standing.active & ~standing.is_control

        def mark(label: int, fits: Any) -> None:
            fits = unlabelled & (fits | own.get(label, False))
            labels[fits], unlabelled[fits] = label, False

        better = evidence.prob_better(control, unlabelled) if self.high < 1 or self.low > 0 else np.nan
        plain_pair = len(self.design.arms) == 2 and self.stopping.margin is None
        if plain_pair and np.ndim(better) and self.stopping.on_superiority != "promote":
            self.prob_best = np.where(standing.is_control, 1 - np.flip(better, axis=1), better)
        mark(s.SUPERIOR, better > self.high + SLACK)
        mark(s.INFERIOR, better < self.low - SLACK)
        for label, rule in ((s.EQUIVALENT, self.stopping.equivalence), (s.FUTILE, self.stopping.futility)):
            fits: Any = False
            if rule and (least := at_look(rule.probability, self.number)) < 1:
                margin = at_look(rule.margin, self.number)
                if label == s.EQUIVALENT:
                    fits = evidence.prob_equivalent(control, unlabelled, margin, least) > least + SLACK
                else:
                    fits = 1 - evidence.prob_better(control, unlabelled, margin) > least + SLACK
            mark(label, fits)
        return labels

    def _own_labels(self, evidence: Evidence, standing: Standing) -> dict[int, Bools]:
        if self.own_rule is None:
            return {}
        look, known = (
            Look(self.number + 1, standing.active.copy(), standing.control.copy(), evidence),
            s.LABELS[1:5],
        )
        try:
            answer = self.own_rule(look)
        except Exception as error:
            raise ValueError(f"stopping.rule failed with {type(error).__name__}: {error}") from error
        if not isinstance(answer, Mapping | None):
            raise ValueError(
                f'stopping.rule must return a mapping such as {{"futile": mask}}, not {brief(answer)}.'
            )
        labels = {}
        for name, fits in (answer or {}).items():
            if name not in known:
                raise ValueError(f"stopping.rule returned the label {name!r}. {suggestion(name, known)}")
            mask, (rows, arms) = np.asarray(fits), standing.active.shape
            if mask.dtype != bool or mask.shape not in ((), (rows, arms), (rows, 1), (1, arms)):
                raise ValueError(
                    f"stopping.rule must give {name!r} booleans of shape (replicate, arm), not "
                    f"{mask.dtype} of shape {mask.shape}."
                )
            labels[s.LABELS.index(name)] = np.broadcast_to(mask, (rows, arms))
        return labels

    def _jittered(self, chances: Floats, among: Bools) -> Floats:
        chances = np.where(among, np.round(chances / SLACK), -np.inf)
        return chances + self.tie_breaks(chances.shape)

    def _largest(self, chances: Floats, among: Bools) -> Ints:
        return self._jittered(chances, among).argmax(axis=1)

    def _outranked(self, chances: Floats, among: Bools) -> Bools:
        order = np.argsort(-self._jittered(chances, among), axis=1, kind="stable")
        return among & (order.argsort(axis=1) >= self.keep)

    def best_of(self, rows: Ints, candidates: Bools, active: Bools) -> Ints:
        """In each of `rows`, the candidate most likely to be the best of `active`."""
        winners, contested = candidates.argmax(axis=1), np.flatnonzero(candidates.sum(axis=1) > 1)
        if len(contested):
            chances = self.evidence.take(rows[contested]).prob_best(active[contested])
            winners[contested] = self._largest(chances, candidates[contested])
        return winners

    def select(self, standing: Standing) -> None:
        """Name the final choice of trials that are over with none: the best graduate, or else by `select`."""
        rule, graduates = self.stopping.select, standing.labels == s.SUPERIOR
        fallbacks = (
            [standing.active] if rule == "best" else [standing.is_control] if rule == "control" else []
        )
        if isinstance(rule, list):
            fallbacks = [standing.active & (np.array(self.design.arms) == arm) for arm in rule]
        for candidates in (graduates, *fallbacks):
            rows = np.flatnonzero(
                standing.over & ~standing.closed & (standing.selected < 0) & candidates.any(1)
            )
            standing.selected[rows] = self.best_of(rows, candidates[rows], candidates[rows])
