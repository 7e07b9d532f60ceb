"""A design's rules, which a simulation and a real trial apply alike: take a look, and assign patients."""

import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesbandit.arms.recognition import structure_of
from bayesbandit.arms.structures import Conjugate
from bayesbandit.beliefs import STUDY, Accuracy, build_belief
from bayesbandit.checks import Bools, Floats, Ints, brief, suggestion
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.shares import drawn_arms
from bayesbandit.policies.base import Agent, Policy, checked_policy
from bayesbandit.policies.registry import FAMILIES
from bayesbandit.trials.decisions.allocation import Allocator
from bayesbandit.trials.decisions.evidence import Evidence, Knowledge
from bayesbandit.trials.decisions.outcomes import outcome_kind
from bayesbandit.trials.decisions.predictive import SUMMABLE, predictive_probability
from bayesbandit.trials.decisions.sources import design_arms, feature_names, named_object, named_policy
from bayesbandit.trials.decisions.standing import FUTILE, Standing
from bayesbandit.trials.decisions.stopping import Decision
from bayesbandit.trials.designs.consistency import SLACK
from bayesbandit.trials.designs.design import Design
from bayesbandit.trials.designs.fields import at_look


class Rules:
    """Holds nothing that changes. A trial is `start`, and then `assign` and `look` in turn."""

    def __init__(self, design: Design) -> None:
        self.design, self.arms = design, design_arms(design)
        self.features, self.kind = feature_names(self.arms), outcome_kind(self.arms)
        self.openings = np.array(design.openings)
        self.allocator = Allocator(design, self.arms)
        self.policy = _policy(design) if design.allocation.rule == "policy" else None
        self.own_rule = named_object(design.folder, "stopping.rule", design.stopping.rule)
        if self.own_rule is not None and not callable(self.own_rule):
            raise ValueError(f"stopping.rule must name a function of one look, not {brief(self.own_rule)}.")
        if design.model.time is not None and design.model.time not in self.features:
            hint = (
                suggestion(design.model.time, self.features) if self.features else "The model has no context."
            )
            raise ValueError(f"model.time names {design.model.time!r}, which is not a feature. {hint}")
        if design.stopping.scale == "ratio" and self.kind == "normal":
            raise ValueError(
                'stopping.scale = "ratio" needs means that cannot be negative. Use "difference".'
            )

    @property
    def conjugate(self) -> bool:
        return all(isinstance(structure_of(model), Conjugate) for model in self.arms.groups())

    @cached_property
    def summable(self) -> bool:
        """Whether counts, totals and squares tell the model all that patients would."""
        plain = self.conjugate and not self.features
        return plain and isinstance(build_belief(self.arms, 1, Random(0)), SUMMABLE)

    @property
    def follow_up(self) -> float:
        """When predictions censor the times that they impute."""
        return next((scenario.follow_up for scenario in self.design.scenarios.values()), None) or np.inf

    @property
    def predicts_by_refits(self) -> bool:
        return bool(self.design.stopping.predictive) and (not self.summable or self.follow_up < np.inf)

    def under(self, **keys: Any) -> "Rules":
        """The same rules, with their models and tables, under other scenarios, thresholds or inference."""
        twin = copy.copy(self)
        twin.design = self.design.replace(**keys)
        return twin

    def knowledge(
        self, replicates: int, rng: Random, censored: bool = False, accuracy: Accuracy = STUDY
    ) -> Knowledge:
        return Knowledge(self.design, self.arms, replicates, rng, censored, accuracy)

    def start(self, replicates: int = 1) -> Standing:
        control = -1 if self.design.control is None else self.design.arms.index(self.design.control)
        standing = Standing.at_start(replicates, self.openings == 0, control)
        standing.shares = self.allocator.shares(standing, self.allocator.ratios)
        return standing

    def look(
        self, standing: Standing, number: int, evidence: Evidence, rng: Random | None = None
    ) -> dict[str, Floats]:
        """Apply look `number`, counted from 0, to `standing`. Returns any predictive probabilities, by name.

        `rng` serves those and breaks exact ties between arms, which otherwise go to the first.
        """
        before = standing.active.copy()
        decision = Decision(evidence, number, self.own_rule, partial(self.tie_breaks, rng))
        decision.apply(standing)
        predicted = {}
        if number == self.design.looks.count - 1:
            standing.over[:] = True
        else:
            standing.active |= (self.openings == number + 1) & ~standing.over[:, None]
            weights = self.allocator.weights(standing, number, evidence, decision.prob_best)
            standing.shares = self.allocator.shares(standing, weights)
            if standing.places.size:
                standing.places[(standing.active != before).any(axis=1)] = 0
            predicted = self._predict(standing, number, evidence, rng or Random(0))
        if standing.over.any():
            decision.select(standing)
        return predicted

    def tie_breaks(self, rng: Random | None, shape: tuple[int, ...]) -> Floats | float:
        return 0.0 if rng is None else rng.random(shape)

    def prediction(self, name: str, standing: Standing, evidence: Evidence, rng: Random) -> Floats:
        """The chance of success: "predictive_now" with the patients enrolled, or "predictive_largest"."""
        rule = self.design.stopping.predictive
        assert rule is not None
        return predictive_probability(standing, evidence, name == "predictive_largest", rule.draws, rng)

    def _predict(self, standing: Standing, number: int, evidence: Evidence, rng: Random) -> dict[str, Floats]:
        rule, predicted = self.design.stopping.predictive, {}
        for name in ("success", "futility"):
            threshold, rows = at_look(getattr(rule, name, None), number), np.flatnonzero(~standing.over)
            if rule is None or threshold in (None, name == "success") or not len(rows):
                continue  # A threshold of 1 for success, or 0 for futility, cannot be crossed.
            chances = np.full(len(standing.over), np.nan)
            key = "predictive_now" if name == "success" else "predictive_largest"
            chances[rows] = self.prediction(key, standing.take(rows), evidence.take(rows), rng)
            predicted[key] = chances
            if name == "success":
                standing.closed = chances > threshold + SLACK
                standing.over |= standing.closed
            else:
                futile = chances < threshold - SLACK
                if self.design.control is not None:
                    standing.retire(FUTILE * (futile[:, None] & standing.active & ~standing.is_control))
                standing.stop(futile, FUTILE)
        return predicted

    def conclude(self, standing: Standing, evidence: Evidence, rng: Random | None = None) -> None:
        """The last look of the trials that `closed` on predicted success, once all their outcomes are in."""
        if len(rows := np.flatnonzero(standing.closed)):
            own = standing.take(rows)
            own.over[:] = own.closed[:] = False
            self.look(own, self.design.looks.count - 1, evidence.take(rows), rng)
            own.closed[:] = True
            standing.put(rows, own)

    def assign(
        self, standing: Standing, uniforms: Floats, strata: Ints | None = None, real: Bools | None = None
    ) -> tuple[Ints, Floats]:
        """The arms of the next patients, (replicate, patient), and the chance that each had of that arm.

        Each patient brings a uniform number and a stratum, counted from 0. Only `real` ones use up a place in
        a permuted block.
        """
        if not self.design.allocation.block:
            return drawn_arms(standing.shares, uniforms)
        strata = np.zeros(uniforms.shape, dtype=np.int64) if strata is None else strata
        more = max(int(strata.max(initial=0)) + 1 - standing.places.shape[1], 0)
        standing.places = np.pad(standing.places, ((0, 0), (0, more), (0, 0)))
        ratios, rows = self.allocator.ratios, np.arange(len(uniforms))
        fresh = (
            np.rint(self.design.allocation.block * ratios / ratios.sum()).astype(np.int64) * standing.active
        )
        arms, chances = np.empty(uniforms.shape, dtype=np.int64), np.empty(uniforms.shape)
        for patient in range(uniforms.shape[1]):
            places, one = standing.places[rows, strata[:, patient]], slice(patient, patient + 1)
            places = np.where(places.any(axis=1, keepdims=True), places, fresh)
            arms[:, one], chances[:, one] = drawn_arms(
                places / places.sum(axis=1, keepdims=True), uniforms[:, one]
            )
            places[rows, arms[:, patient]] -= 1 if real is None else real[:, patient]
            standing.places[rows, strata[:, patient]] = places
        return arms, chances

    def agent(
        self,
        replicates: int,
        seed: np.random.SeedSequence,
        censored: bool = False,
        accuracy: Accuracy = STUDY,
    ) -> Agent:
        """What runs the policy, under the rule "policy"."""
        design, policy = self.design, checked_policy(self.policy)
        return Agent(
            self.arms,
            policy,
            replicates,
            seed,
            design.sign,
            design.looks.largest,
            censored,
            False,
            accuracy=accuracy,
        )

    def policy_shares(
        self, standing: Standing, agent: Agent, context: Floats | None, burn_in: bool
    ) -> Floats:
        """Under the rule "policy", the next patient's shares. The `burn_in` lasts until the first look."""
        agent.available = standing.active
        lottery = agent.propose(context)
        if burn_in:
            return standing.shares
        weights = lottery.probabilities(standing.active)
        if not np.isfinite(weights).all():
            raise ValueError(f"allocation.policy: {agent.policy!r} gave no chance to any active arm.")
        return self.allocator.shares(standing, weights)


def _policy(design: Design) -> Policy:
    policy = named_policy(
        design.folder, "allocation.policy", design.allocation.policy, design.allocation.options
    )
    if isinstance(policy, tuple(FAMILIES["Adversarial"])):
        raise ValueError(
            f"allocation.policy: {policy.name} weighs each outcome by the chance that it gave the arm, which "
            "a trial's burn-in, floors and caps change. Under drift, use Forgetful(Thompson(), window=...)."
        )
    return policy
