"""A design's model of the outcome, and patients as that model reads them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandit.arms import Arms
from bayesbandit.arms.categories import how_to_declare
from bayesbandit.arms.factorial import by_cell
from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.multiple.split import split_of
from bayesbandit.arms.quantities import MEAN, Quantity, measuring, probes
from bayesbandit.arms.recognition import structure_of
from bayesbandit.arms.structures import Conjugate
from bayesbandit.beliefs import Accuracy, Belief, Feedback, block_limit, build_belief
from bayesbandit.beliefs.conjugate import BetaBinomial, GammaExponential, GammaPoisson, KnownVariance
from bayesbandit.beliefs.registry import quick_at_looks
from bayesbandit.checks import Floats, Ints, suggestion
from bayesbandit.kernels.random import Random
from bayesbandit.outcomes import Binary, Outcome, TimeToEvent, outcome_of
from bayesbandit.outcomes.scales import DIFFERENCE, HAZARD_RATIO, RATIO, RMST_DIFFERENCE, SCALES
from bayesbandit.trials.data import PRIMARY, Observed, PatientData
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.design.scenarios import Scenario, drawn, labels, levels
from bayesbandit.trials.design.sources import design_arms, feature_names
from bayesbandit.trials.joint import Joint
from bayesbandit.trials.schedule import Schedule

SUMMABLE = (BetaBinomial, GammaPoisson, GammaExponential, KnownVariance)
"""The beliefs for which counts, totals and squares are sufficient."""
_OF_TIMES = ("log_hazard", "rmst")


class TrialModel:
    """Building one runs the design's `source`, and refuses a model that does not suit the design.

    Its `design` has the `defaults` of [stopping] filled in. `censored` says that times are, where the
    design does not. Rules decide on each arm's `quantity`, and results report its `summary`.
    A master protocol gives the `arms`, whose first features may be `indicators` of a patient's regimen.
    Where they have several outcomes, they are kept as `joint`, and `arms` are those of this `name` alone.
    """

    def __init__(
        self, design: Plan, censored: bool = False, arms: Arms | None = None, indicators: int = 0
    ) -> None:
        self.design, self.arms, self.indicators = design, arms or design_arms(design), indicators
        role = design.role
        self.name, self.is_visit = (role.name, role.visit) if role else (PRIMARY, False)
        self.joint = Joint.of(self.arms, role)
        self.arms = self.joint.alone if self.joint else self.arms
        self.features, self.outcome = feature_names(self.arms)[indicators:], outcome_of(self.arms)
        if (time := design.model.time) is not None and time not in self.features:
            hint = suggestion(time, self.features) if self.features else "The model has no context."
            raise ValueError(f"model.time names {time!r}, which is not a feature. {hint}")
        self.covariates = [name for name in self.features if name != time]
        # Patient data hold a category's code, and users give its label.
        self.categories = {} if self.arms.features is None else self.arms.features.categories
        self.censored = self.outcome.censorable and (censored or censors(design, self.outcome))
        self.defaults: dict[str, Any] = {}
        self.settle(**self._default_scale())
        self._read_direction()

    def _default_scale(self) -> dict[str, str]:
        """The mean of censored times would extrapolate. A utility of the model's own is the user's choice."""
        keys, utility = self.design.stopping, self.outcome.utility
        if keys.scale or self.design.estimand.scale != DIFFERENCE or not self.censored:
            return {}
        own = any(model.has_utility for model in self.arms.groups())
        if own and not keys.horizon and (utility is None or utility[0].any() or (utility[1] != 1).any()):
            return {}
        if self.design.sign < 0 and (keys.margin or keys.futility or keys.relevance):
            raise ValueError(
                'stopping.scale is missing. With better = "lower", a margin is a benefit on the scale '
                '"difference", but an effect on "rmst_difference", which suits censored times. State one.'
            )
        return {"scale": RMST_DIFFERENCE.name}

    def settle(self, **defaults: Any) -> None:
        """Fill in more of the defaults, and find the estimand's quantities in the model."""
        if defaults:
            self.defaults, self.design = self.defaults | defaults, self.design.changed(stopping=defaults)
        self.estimand = estimand = self.design.estimand
        scale, horizon = estimand.scale, estimand.horizon
        if scale.name in SCALES and scale not in self.outcome.scales:
            names = " or ".join(f'"{own.name}"' for own in self.outcome.scales)
            why = (
                "needs means that cannot be negative"
                if scale == RATIO
                else f"is not for a {self.outcome.name} outcome"
            )
            raise ValueError(f'stopping.scale = "{scale.name}" {why}. Use {names}.')
        if horizon and not self.outcome.censorable:
            raise ValueError(
                f"stopping.horizon is for a time to an event, but the outcome is {self.outcome.name}."
            )
        self.summary = MEAN if horizon is None else Quantity("rmst", horizon)
        name = scale.name if scale.quantity == "variable" else None
        name = by_cell(name) if name and by_cell(name) in self.arms.models[0].named_graphs else name
        self.quantity = Quantity(scale.quantity, horizon or 1.0 if scale == RMST_DIFFERENCE else None, name)
        try:
            self._measure()
        except ValueError as error:
            if scale != HAZARD_RATIO or horizon is None:
                stock = f" {suggestion(name, SCALES)}" if name else ""
                raise ValueError(f"stopping.scale: {error}{stock * ('Did you' not in str(error))}") from None
            self.quantity = Quantity("log_hazard", horizon)
        self._check_benchmark()

    def _measure(self) -> None:
        for model in self.arms.groups():
            measuring(model, self.quantity)

    def _check_benchmark(self) -> None:
        estimand, binary = self.estimand, isinstance(self.outcome, Binary)
        if estimand.benchmark is None or self.is_visit:
            return
        if estimand.scale.logged and not binary:
            raise ValueError(
                f"benchmark is a mean, which gives no {estimand.scale.words} for this outcome. Set "
                'stopping.scale to "difference" or, for times, to "rmst_difference".'
            )
        plain = estimand.scale.name in SCALES and not any(model.has_utility for model in self.arms.groups())
        low, high = estimand.benchmark_range
        if binary and (plain or estimand.scale.logged) and not 0 < low <= high < 1:
            raise ValueError(
                f"benchmark is a rate, so it must lie between 0 and 1, not {estimand.benchmark}."
            )
        if estimand.scale == RATIO and low <= 0:
            raise ValueError(f"benchmark must be above 0 for a ratio, not {estimand.benchmark}.")
        if estimand.scale == RMST_DIFFERENCE and low >= (estimand.horizon or np.inf):
            raise ValueError(f"benchmark is a {estimand.summary}, so it must be less than that time.")

    def _read_direction(self) -> None:
        """`better` describes the outcome, and the model says which way the quantity moves with that."""
        scale, models = self.estimand.scale, self.arms.groups()
        if self.design.stopping.benefit:
            if scale.quantity == "mean":
                raise ValueError(
                    "stopping.benefit does nothing for means, where `better` says it. Remove it."
                )
        elif scale.quantity == "variable":
            sign = self.design.sign * (_association(next(iter(models)), self.quantity) or 1)
            self.settle(benefit="higher" if sign > 0 else "lower")
        elif scale.quantity != "mean" and any(
            model.has_utility and _association(model, self.quantity) == -scale.direction for model in models
        ):
            raise ValueError(
                "stopping.benefit is missing. The model's mean_reward falls as its outcome rises, so say "
                f'whether a "higher" or a "lower" {scale.words} is the benefit.'
            )

    @property
    def has_times(self) -> bool:
        return self.censored or isinstance(self.outcome, TimeToEvent) or self.quantity.kind in _OF_TIMES

    @property
    def lacks_horizon(self) -> bool:
        return self.has_times and self.quantity != MEAN and self.estimand.horizon is None

    @property
    def linked(self) -> Joint | None:
        """The joint model, if other measurements tell of this one."""
        return self.joint if self.joint and self.joint.linked else None

    @property
    def conjugate(self) -> bool:
        return not self.linked and all(isinstance(structure_of(own), Conjugate) for own in self.arms.groups())

    def quick(self, censored: bool) -> bool:
        """Whether a simulated look's fit takes about a millisecond or less."""
        split = self.linked and split_of(self.linked.arms)
        fitted = [split.fitted(block) for block in range(len(split.blocks))] if split else [self.arms]
        return all(quick_at_looks(model, censored) for arms in fitted for model in arms.groups())

    def most_trials(self, patients: int, censored: bool, accuracy: Accuracy) -> int:
        """How many trials' beliefs may be held at once."""
        if self.linked:
            return block_limit(self.linked.arms, patients, False, accuracy)
        return block_limit(self.arms, patients, censored, accuracy)

    def schedule(self, scenario: str | None = None) -> Schedule:
        """That of a scenario's trials, or else of a real one."""
        if scenario is None:
            return Schedule.real(self.design, self.outcome)
        return Schedule.simulated(self.design, self.outcome, self.design.scenarios[scenario])

    @cached_property
    def summable(self) -> bool:
        """Whether counts, totals and squares tell the model all that patients would."""
        plain = self.conjugate and self.arms.features is None
        return plain and isinstance(build_belief(self.arms, 1, Random(0)), SUMMABLE)

    def belief(self, trials: int, rng: Random, censored: bool, accuracy: Accuracy) -> Belief:
        if self.linked:
            return self.linked.belief(trials, rng, accuracy)
        return build_belief(self.arms, trials, rng, censored, accuracy)

    def reader(self, covariate: str) -> "TrialModel":
        """The model, of those that serve the trial, whose feature it is."""
        return self

    def progress(self, patients: Any) -> Floats:
        """0 for the first patient, and 1 for the last that the design can enrol."""
        return np.divide(patients, max(self.design.looks.largest - 1, 1))

    def contexts(self, data: PatientData, at: Any, patients: Any) -> Floats | None:
        """The features of the patients at index `at`, on a new last axis, at the time of `patients`."""
        if (features := self.arms.features) is None:
            return None
        columns = [
            data.covariates[x][at] if x in self.covariates else self.progress(patients) for x in self.features
        ]
        shape, columns = data.period[at].shape, self.indicators_at(data, at) + columns
        return features.expanded(np.stack([np.broadcast_to(column, shape) for column in columns], axis=-1))

    def indicators_at(self, data: PatientData, at: Any) -> list[Floats]:
        return []

    def blank(self, entry: Floats, covariates: dict[str, Floats]) -> PatientData:
        return PatientData.blank(entry, covariates, self.name)

    def coded(self, covariates: Mapping[str, Any]) -> dict[str, Any]:
        return {x: self.categories[x].coded(y) if x in self.categories else y for x, y in covariates.items()}

    def codes(self, name: str, given: Any, arms: Arms | None = None) -> Floats:
        """The numbers that stand for the levels of a scenario's covariate, in patient data or for `arms`."""
        arms, texts = arms or self.reader(name).arms, labels(given)
        try:
            if texts and arms.features is not None and name in arms.features.categories:
                return arms.features.categories[name].coded(texts)
        except ValueError as error:
            raise ValueError(f"covariates.{name}: {error}") from None
        try:
            numeric = name in feature_names(arms) or name in (self.design.allocation.cuts or ())
            return np.array(texts, float) if texts and numeric else np.asarray(levels(given))
        except ValueError:
            fix = how_to_declare(name, texts or ()) * (name in feature_names(arms))
            raise ValueError(f"covariates.{name} is text, but is read as a number. {fix}".strip()) from None

    def drawn_covariates(self, scenario: Scenario, rng: Random, shape: Any) -> dict[str, Floats]:
        found = {name: drawn(given, rng, shape) for name, given in scenario.covariates.items()}
        texts = {name: given for name, given in scenario.covariates.items() if labels(given)}
        return found | {name: self.codes(name, x)[found[name].astype(np.int64)] for name, x in texts.items()}

    def check_covariates(self, data: PatientData) -> None:
        """Refuse those that the model would cast, or use as an index out of range."""
        for name in self.categories.keys() & data.covariates.keys():
            self.categories[name].check(data.covariates[name])
        if (features := self.arms.features) is not None and features.restricted:
            features.checked(np.asarray(self.contexts(data, np.s_[:], np.arange(data.size))))

    def feedback(self, data: PatientData, seen: Observed, rows: Ints | None = None) -> Feedback:
        """What beliefs learn of the trials in `rows`, of whose patients the lost tell nothing."""
        if (lost := np.isnan(seen.values)).any():
            seen = Observed._make(column[~lost] for column in seen)
        trials = seen.owners if rows is None or self.arms.features is None else rows[seen.owners]
        contexts = self.contexts(data, (trials, seen.patients), seen.patients)
        flags = seen.censored if seen.censored.any() else None
        return Feedback(seen.owners, seen.arms, seen.values, contexts, flags, decided=seen.patients)

    def population(
        self, data: PatientData, rows: Ints, enrolled: Ints
    ) -> tuple[Floats | None, Floats | None]:
        """The contexts of the patients enrolled, all at the time of the latest, and their weights."""
        if self.arms.features is None:
            return None, None
        count = np.maximum(enrolled, 1) if self.covariates else np.ones_like(enrolled)
        latest = np.maximum(enrolled - 1, 0)[:, None]
        contexts: Any = self.contexts(data, (rows, slice(count.max())), latest)
        contexts[..., : self.indicators] = 0.0  # Then each of the model's arms is itself.
        return contexts, equal_weights(count)


def censors(design: Plan, outcome: Outcome) -> bool:
    """Whether the design says that its outcomes may be censored."""
    if design.data.event or design.data.censored or design.stopping.horizon:
        return True
    each = [Schedule.simulated(design, outcome, scenario) for scenario in design.scenarios.values()]
    return any(schedule.censoring for schedule in each or [Schedule.real(design, outcome)])


def _association(model: RewardModel, quantity: Quantity) -> int:
    """1 if the quantity rises with the mean reward, between arms or draws; -1 if it falls; else 0."""
    values, context = probes(model, 200)
    with np.errstate(all="ignore"):
        own, mean = (
            np.diff(x.mean(values, context), axis=int(model.outputs > 1))
            for x in (measuring(model, quantity), model)
        )
        signs = np.nan_to_num(np.sign(own) * np.sign(mean))
    return int(np.sign(signs.sum())) if abs(signs.sum()) > 0.3 * np.abs(signs).sum() else 0


def equal_weights(counts: Ints) -> Floats:
    """(row, patient): equal for each row's first `counts` patients."""
    return (np.arange(counts.max()) < counts[:, None]) / counts[:, None]
