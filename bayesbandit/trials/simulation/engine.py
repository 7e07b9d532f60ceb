"""One design under one scenario, run for a block of replicates at a time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesbandit.beliefs import SIMULATED_LOOKS, SIMULATED_STEPS, Feedback, build_belief
from bayesbandit.checks import Bools, suggestion
from bayesbandit.kernels.random import Random, child_seed
from bayesbandit.outcomes import Binary, Ordinal
from bayesbandit.parallel.blocks import Block, Report
from bayesbandit.trials.allocation.policy import PolicyDriver
from bayesbandit.trials.design.endpoints import concerning
from bayesbandit.trials.design.fields import AnalysisOnlyError
from bayesbandit.trials.interim import InterimPosterior, predicts_by_refits
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.cohorts import Cohort, Summaries, Taken, look_loop
from bayesbandit.trials.simulation.inference import Scores, rerandomised, weighted_figures
from bayesbandit.trials.simulation.patients import Patients, arrivals
from bayesbandit.trials.simulation.results import Results, endpoint_key, final_records
from bayesbandit.trials.simulation.staggered import Staggered
from bayesbandit.trials.state import TrialState
from bayesbandit.trials.step import concluded, step
from bayesbandit.trials.truths import read_truth
from bayesbandit.trials.truths.base import Population, Truth
from bayesbandit.trials.truths.together import Together

MOST_SINGLE_PATIENTS = 1_000_000
_BLOCK, _BLOCK_VALUES, _PROBES = 2500, 2**22, 64


class Trial:
    """Building one refuses a scenario that does not suit the model or the rules."""

    def __init__(self, rules: Rules, name: str) -> None:
        self.rules, self.design, self.scenario = rules, rules.design, rules.design.scenarios[name]
        scenario, allocation = self.scenario, self.design.allocation
        self.schedule = rules.schedule(name)
        if self.design.composite:
            self._join(name)
            return
        try:
            self.truth = self.read_truth(name)
            singly = scenario.accrual or self.schedule.censoring or allocation.restricted or rules.policy
            singly = singly or self.design.inference.weighted or self.design.inference.rerandomisations
            singly = singly or predicts_by_refits(rules, self.schedule) or rules.allocation.escalates
            counted = isinstance(rules.outcome, Binary | Ordinal) and not (rules.features or rules.conjugate)
            self.summed = (rules.summable or counted) and self.truth.summable and not singly
            self.null = self._probe()
        except ValueError as error:
            kind = AnalysisOnlyError if isinstance(error, AnalysisOnlyError) else ValueError
            raise kind(f"scenarios.{name}.{error}") from None
        self._check_rules(name)

    def _join(self, name: str) -> None:
        """Each endpoint and visit has an ordinary truth, which its own trial checks."""
        each = {}
        for key, own in self.rules.measures.items():
            with concerning(own.design.role, [name]):
                each[key] = type(self)(own, name)
        self.truth = Together(self.rules, self.scenario, {key: own.truth for key, own in each.items()})
        self.summed, self.null = False, all(own.null for own in each.values() if not own.rules.is_visit)
        self._check_size(name)

    def read_truth(self, name: str) -> Truth:
        return read_truth(self.rules, self.scenario)

    def _probe(self) -> bool:
        """Try the truth on a few patients of every arm. Says whether no arm has any effect."""
        scenario, rules, rng = self.scenario, self.rules, Random(0)
        for name in (*rules.features, *self.truth.features):
            if name != self.design.model.time and name not in scenario.covariates:
                own = rules.categories.get(name)
                shape = f"values = {own.levels}" if own else "normal = [0, 1]"
                hint = f"{name} = {{ {shape} }}"
                close = f" {suggestion(name, scenario.covariates)}" * (len(scenario.covariates) > 0)
                fix = close if "Did you" in close else f" Add it, as in covariates = {{ {hint} }}."
                kind = ValueError if scenario.covariates else AnalysisOnlyError
                raise kind(f"covariates lacks {name!r}, which the model reads.{fix}")
        truth, rows = self.truth.start(_PROBES**2 if scenario.means else _PROBES, rng), np.arange(_PROBES)
        arms = np.tile(np.arange(len(rules.arms)), (_PROBES, 2))
        progress, weights = np.linspace(0, 1, arms.shape[1]), np.full((1, arms.shape[1]), 1 / arms.shape[1])
        covariates = rules.drawn_covariates(scenario, rng, arms.shape)
        try:
            values = truth.true_values(rules.quantity, rows, Population(progress[None], covariates, weights))
            outcomes = truth.outcomes(rows, arms, progress, covariates, rng)[0].ravel()
        except ValueError as error:
            raise ValueError(
                str(error) if str(error).startswith(("param", "covariates")) else f"parameters: {error}"
            ) from None
        if scenario.resample:
            outcomes = np.unique(truth.values[truth.pool])  # type: ignore[attr-defined]
        if scenario.resample or scenario.source is not None:
            seen, key = outcomes[~np.isnan(outcomes)], "resample" if scenario.resample else "source"
            width = rules.arms.features.size if rules.arms.features else 0
            zeros, context = np.zeros(len(seen), dtype=np.int64), np.zeros((len(seen), width))
            try:
                build_belief(rules.arms, 1, rng).check(Feedback(zeros, zeros, seen, context))
            except ValueError as error:
                raise ValueError(f"{key} gives outcomes that the design's model cannot. {error}") from None
        if (estimand := rules.estimand).benchmark is not None:
            values = np.pad(values, ((0, 0), (0, 1)), constant_values=estimand.benchmark_value)
        ranges = self.design.inference.least_effective is not None
        if not truth.determined and (ranges or estimand.has_margin or estimand.benchmark is not None):
            raise ValueError(
                f"parameters is missing. Outcomes alone do not determine the model's {estimand.scale.name}, "
                "so a claim with a margin or a benchmark could not be judged."
            )
        return bool((np.ptp(values, axis=1) <= 1e-12 * np.abs(values).max(axis=1)).all())

    def _check_rules(self, name: str) -> None:
        design, schedule, key = self.design, self.schedule, f"scenarios.{name}"
        if schedule.censoring:
            if not self.rules.outcome.censorable:
                setting = "looks.events" if design.looks.events else f"{key}.follow_up"
                raise ValueError(
                    f"{setting} is for a time to an event, but the outcome is {self.rules.outcome.name}."
                )
            for model in self.rules.arms.groups():
                model.check_censoring()
            if self.scenario.delayed:
                raise ValueError(f"{key} has a delay, but a time to an event is its own. Remove the delay.")
        if np.any(self.scenario.cure) and not schedule.timed and schedule.follow_up == np.inf:
            raise ValueError(f"{key}.cure leaves some times without end. Add follow_up, or accrual.")
        if design.inference.weighted and (schedule.censoring or self.rules.outcome.utility is None):
            raise ValueError("inference.weighted needs uncensored outcomes whose mean is the mean reward.")
        if design.inference.rerandomisations and design.stopping.predictive:
            raise ValueError(
                "inference.rerandomisations cannot be used with stopping.predictive. Remove one."
            )
        self._check_size(name)

    def _check_size(self, name: str) -> None:
        design, schedule, key = self.design, self.schedule, f"scenarios.{name}"
        if not self.summed and design.looks.largest > MOST_SINGLE_PATIENTS:
            raise ValueError(
                f"{key} is simulated patient by patient, and {design.looks.largest:,} patients are above the "
                f"limit of {MOST_SINGLE_PATIENTS:,} for that."
            )
        if self.rules.policy is not None:
            if schedule.timed:
                raise ValueError(
                    f'allocation.rule = "policy" learns each outcome once, but the censored times of {key} '
                    'grow from look to look. Use "thompson", or state the lag with looks.randomised.'
                )
            try:
                PolicyDriver(self.rules, self.rules.allocation, 2, np.random.SeedSequence(0))
            except ValueError as error:
                raise ValueError(f"allocation.policy: {error}") from None

    @property
    def alone(self) -> bool:
        """Whether trials run one at a time, because an agent's replicates all take their steps together."""
        return self.rules.policy is not None and self.schedule.calendar

    @property
    def quick(self) -> bool:
        """Whether a trial takes a few milliseconds at most, which allows the full default replicates."""
        rules = self.rules
        if self.alone or any(predicts_by_refits(own, self.schedule.of(own.name)) for own in rules.endpoints):
            return False
        shared = (own.quick(self.schedule.of(own.name).censoring) for own in rules.endpoints)
        return rules.conjugate or (rules.policy is None and all(shared))

    @property
    def block_size(self) -> int:
        """Never depends on the number of replicates, so a longer run starts with the blocks of a shorter."""
        arms, looks = len(self.rules.arms), self.design.looks
        if self.alone:
            return 1
        if self.summed:
            values = arms * (arms + 4 * looks.count * self.schedule.lags)
        else:
            values = arms**2 + looks.largest * (
                4 * len(self.rules.measures) + len(self.scenario.covariates) + len(self.design.domains or ())
            )
        accuracy = SIMULATED_LOOKS if self.rules.policy is None else SIMULATED_STEPS
        each = self.rules.endpoints
        beliefs = min(
            own.most_trials(looks.largest, self.schedule.of(own.name).censoring, accuracy) for own in each
        )
        beliefs //= len({0, *self.design.openings}) * len(each)
        # Small blocks stay in the processor's cache, but each look of a block has a fixed cost.
        room = _BLOCK_VALUES
        if not self.summed:
            room = room * min(looks.count + 1, 20) // 20 if self.rules.conjugate else room * 5 // 4
        return max(min(_BLOCK, room // values, beliefs), 1)

    def cohort(self, block: Block) -> Cohort:
        rng = Random(child_seed(block.seed, 0))
        truth = self.truth.start(block.size, rng)
        if self.summed:
            return Summaries(self.rules, truth, block.size, rng)
        data = arrivals(self.rules, self.scenario, block.size, rng)
        kind = Staggered if self.schedule.staggered else Patients
        return kind(self.rules, truth, data, self.schedule, child_seed(block.seed, 1))

    def __call__(self, block: Block, report: Report) -> Results:
        cohort, rng, results = self.cohort(block), Random(child_seed(block.seed, 2)), Results(block.size)
        looks, inference = self.design.looks.count, self.design.inference
        scores, number = Scores(self.rules, block.size), 0
        for taken in look_loop(self.rules, cohort, rng):
            dates = (
                cohort.dates(taken.running)
                if isinstance(cohort, Patients) and self.scenario.accrual
                else None
            )
            results.trace(taken, cohort.rows if block.number == 0 else None, dates)
            if inference.rerandomisations:
                scores.record(cohort.rows, taken)
            if len(taken.ending):
                self._finish(results, cohort, taken, rng)
            number += 1
            del taken  # As `look_loop` does.
            report(1 / looks)
        if isinstance(cohort, Patients):
            self._infer(results, cohort, scores, child_seed(block.seed, 3))
        report(1 - number / looks)
        return results

    @property
    def first_endpoint(self) -> str:
        """What the names of its records begin with. It is the one that [inference] concerns."""
        return f"{endpoint_key(0)}/" * bool(self.design.endpoints)

    def is_waiting(self, number: int) -> bool:
        """Whether a trial that ends at this look may have outcomes still to come."""
        schedule, looks = self.schedule, self.design.looks
        return schedule.lags and (schedule.calendar or looks.planned[number] != looks.schedule[number])

    def _finish(self, results: Results, cohort: Cohort, taken: Taken, rng: Random) -> None:
        which, rows, schedule = taken.ending, cohort.rows[taken.ending], self.schedule
        state, waiting = taken.after.take(which), self.is_waiting(number := taken.look.number)
        later = waiting or (schedule.timed and state.closed.any())
        final = cohort.followed_up(which, state.closed) if later else taken.look.posterior.take(which)
        state = concluded(self.rules, state, final, rng)
        truth = partial(cohort.true_values, which=which)
        results.put(rows, **final_records(state, final, truth, number, self.truth.determined))
        if self.scenario.accrual and isinstance(cohort, Patients):
            results.put(rows, duration=cohort.duration(which, state.closed))
        if self.design.allocation.restricted:
            results.put(rows, imbalance=self.rules.allocation.randomisation.imbalance(state))
        if predicts := any(own.design.stopping.predictive for own in self.rules.endpoints):
            results.put(rows, closed_early=state.closed)
        if waiting:
            results.put(rows, reversed=self._reversed(taken, state, final))
        elif schedule.lags or (schedule.timed and predicts):
            results.put(rows, reversed=state.closed & ~state.claims.any(axis=(1, 2)))

    def _reversed(self, taken: Taken, state: TrialState, final: InterimPosterior) -> Bools:
        """Whether the look that ended each trial would have decided otherwise with all outcomes in."""
        again, _ = step(self.rules, taken.look.before.take(taken.ending), taken.look.number, final)
        differs = (again.reason != state.reason) | (again.claims != state.claims).any(axis=(1, 2))
        return np.where(state.closed, ~state.claims.any(axis=(1, 2)), differs)

    def _infer(
        self, results: Results, cohort: Patients, scores: Scores, seed: np.random.SeedSequence
    ) -> None:
        inference, data, runs = self.design.inference, cohort.data, results.runs
        first = self.first_endpoint
        if inference.rerandomisations:
            last = runs["last_look"].astype(np.int64) - 1
            runs[f"{first}p_value"] = rerandomised(
                self.rules, data, self.schedule, scores.values, last, self.block_size, seed
            )
        if inference.weighted:
            among = np.arange(data.size) < runs["size"][:, None]
            runs |= {first + name: x for name, x in weighted_figures(self.rules, data, among).items()}


@dataclass
class Trials:
    """Several as one piece of work, in which a block's `task` says whose it is."""

    trials: list[Trial]

    def __post_init__(self) -> None:
        for trial in self.trials:
            trial.rules.tabulate()

    @property
    def slow(self) -> bool:
        return not all(trial.quick and trial.rules.conjugate for trial in self.trials)

    def __call__(self, block: Block, report: Report) -> Any:
        return self.trials[block.task](block, report)
