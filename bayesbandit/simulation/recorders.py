"""Putting one policy's decisions to a world, and keeping its score."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesbandit.arms.armset import Chosen
from bayesbandit.arms.axes import held_name
from bayesbandit.beliefs import Feedback
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.environments import JudgedWorld, World
from bayesbandit.environments.outcomes import OutcomesWorld
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.tally import add_counts
from bayesbandit.policies import Agent
from bayesbandit.policies.protocols import Traced
from bayesbandit.simulation.kernels import ALLOCATION, BEST_CHOICES, score_choices, sum_up


@dataclass
class Scores:
    """What one block leaves behind; every array starts with an axis of policies."""

    regret: Floats
    reward: Floats
    pulls: Floats
    curves: Floats
    # Further numbers by name, as (policy, step) and (policy, replicate); NaN where a policy has none.
    traces: dict[str, Floats] = field(default_factory=dict)
    finals: dict[str, Floats] = field(default_factory=dict)

    def trace(self, policy: int, step: int, traced: Traced) -> None:
        for name, values in traced.items():
            if name not in self.traces:
                self.traces[name] = np.full(self.curves.shape[:2], np.nan)
            self.traces[name][policy, step] = np.mean(values) * self.regret.shape[1]


class _Recorder:
    def __init__(
        self,
        agent: Agent,
        scores: Scores,
        number: int,
        truth: Random,
        noise: Random,
        view: Callable[[Floats | None], Floats | None],
    ) -> None:
        self.agent, self.truth_rng, self.noise_rng, self.view = agent, truth, noise, view
        self.rows = np.arange(agent.replicates)
        self.regret, self.reward, self.pulls, self.curves = (
            x[number] for x in (scores.regret, scores.reward, scores.pulls, scores.curves)
        )
        self.context: Floats | None = None
        self.teach: Callable[[Feedback], None] = agent.learn

    def confine(self, offer: Bools | None) -> Bools | None:
        """The arms that the present decision may take, of those on `offer`."""
        raise ValueError(
            "available= needs an environment that reveals every arm's mean, such as Bernoulli or Prior."
        )

    def feedback(self, step: int, chosen: Chosen, outcomes: Floats) -> Feedback:
        decided = np.empty(len(chosen), dtype=np.int64)
        decided.fill(step)
        return Feedback(self.rows, chosen, outcomes, self.context, None, None, decided)

    def check(self, feedback: Feedback) -> None:
        try:
            self.agent.check(feedback)
        except ValueError as error:
            raise ValueError(f"The environment gives rewards that the arms' model cannot. {error}") from None


class MeansRecorder(_Recorder):
    """For a world that reveals every arm's mean: regret is against the best of them at each step."""

    def __init__(self, world: World, *shared: Any) -> None:
        super().__init__(*shared)
        self.world, arms = world, self.agent.arms
        self.varying = arms.features is not None and arms.features.varying
        if world.possible_rewards is not None:
            numbers = np.arange(len(arms)).repeat(len(world.possible_rewards))
            context = None if arms.features is None else np.zeros((len(numbers), arms.features.size))
            rewards = np.tile(world.possible_rewards, len(arms))
            self.check(Feedback(np.zeros_like(numbers), numbers, rewards, context))

    def show(self, step: int) -> Floats | None:
        context, self.means = self.world.reveal(step, self.truth_rng)
        self.context = None if context is None else self.view(context)
        if self.varying:  # An arm that is not on offer cannot be the best.
            self.means = np.where(self.agent.offered(self.context), self.means, -self.agent.sign * np.inf)
        self.all_means = self.means
        return self.context

    def confine(self, offer: Bools | None) -> Bools | None:
        if offer is not None:
            self.means = np.where(offer, self.means, -self.agent.sign * np.inf)
        return offer

    def play(self, step: int, chosen: Ints) -> Feedback:
        curves, means = self.curves[step], np.empty(len(chosen))
        score_choices(self.means, chosen, self.agent.sign, self.regret, self.pulls, curves, means)
        rewards = self.world.pull(chosen, means, self.noise_rng)
        sum_up(self.regret, self.reward, self.worth(chosen, rewards), curves)
        feedback = self.feedback(step, chosen, rewards)
        if self.world.possible_rewards is None:
            self.check(feedback)
        return feedback

    def worth(self, chosen: Ints, rewards: Floats) -> Floats:
        return rewards

    def finals(self, recommended: Ints | None) -> dict[str, Floats]:
        if recommended is None:
            return {}
        means = np.broadcast_to(self.agent.sign * self.all_means, self.pulls.shape)
        shortfall = means.max(axis=1) - means[self.rows, recommended]
        return {"error": (shortfall > 0).astype(float), "simple_regret": shortfall}


class OutcomesRecorder(MeansRecorder):
    """For several outcomes. Under guardrails, regret is against the best arm that truly keeps them.

    A pull of a better arm that breaks one has no regret, and is counted apart.
    """

    world: OutcomesWorld

    def __init__(self, world: OutcomesWorld, *shared: Any) -> None:
        super().__init__(world, *shared)
        assert self.agent.outcomes is not None
        self.outcomes, self.teach = self.agent.outcomes, self._teach
        self.totals = np.zeros((len(self.rows), len(self.outcomes.split.arms.outcomes)))
        self.breaches, self.stuck = np.zeros((2, len(self.rows)))
        self.broken = np.zeros((1, len(self.agent.arms)), dtype=bool)

    def show(self, step: int) -> Floats | None:
        context = super().show(step)
        self.true_means = self.means
        return context

    def confine(self, offer: Bools | None) -> Bools | None:
        super().confine(offer)
        agent, split = self.agent, self.outcomes.split
        if not self.outcomes.guardrails:
            return offer
        truth = self.world.outcome_means()
        each = (x.broken(truth[..., split.place(x.outcome)], split.arms) for x in self.outcomes.guardrails)
        self.broken = np.any(list(each), axis=0)
        self.means, self.all_means = self._capped(self.means), self._capped(self.all_means)
        among = agent.offered(self.context) & (True if offer is None else offer)
        allowed, stuck = self.outcomes.allowed(agent, self.context, among)
        self.stuck += stuck
        return allowed

    def _capped(self, means: Floats) -> Floats:
        gains = self.agent.sign * means
        best = np.where(self.broken, -np.inf, gains).max(axis=1, keepdims=True)
        cap = np.where(best > -np.inf, np.nextafter(best, -np.inf), np.inf)
        return self.agent.sign * np.where(self.broken, np.minimum(gains, cap), gains)

    def worth(self, chosen: Ints, rewards: Floats) -> Floats:
        """The utility of the outcomes if it is linear in them, and otherwise its mean."""
        self.totals += rewards
        if self.outcomes.guardrails:
            self.breaches += self.broken[self.rows % len(self.broken), chosen]
        if (split := self.outcomes.split).weights is None:
            return self.true_means[self.rows % len(self.true_means), chosen]
        return split.weights[:, 0].take(chosen) + np.vecdot(
            split.weights[:, 1:].take(chosen, axis=0), rewards
        )

    def check(self, feedback: Feedback) -> None:
        """That is left until the outcomes arrive."""

    def _teach(self, feedback: Feedback) -> None:
        try:
            blocks = self.outcomes.checked(self.agent, feedback)
        except ValueError as error:
            raise ValueError(f"The environment gives outcomes that the arms' model cannot. {error}") from None
        self.outcomes.update(self.agent, feedback, blocks)
        if len(rewards := self.outcomes.rewards(feedback)):
            self.agent.learn(rewards)

    def finals(self, recommended: Ints | None) -> dict[str, Floats]:
        names = self.outcomes.split.arms.outcomes
        found = {f"total_{held_name(name)}": total for name, total in zip(names, self.totals.T, strict=True)}
        guarded = {"unsafe_pulls": self.breaches, "all_withheld": self.stuck}
        return super().finals(recommended) | found | (guarded if self.outcomes.guardrails else {})


class JudgedRecorder(_Recorder):
    """For a world that works out its own regret."""

    def __init__(self, world: JudgedWorld, *shared: Any) -> None:
        super().__init__(*shared)
        self.world = world

    def show(self, step: int) -> Floats | None:
        self.context = self.view(self.world.show(step, self.truth_rng))
        return self.context

    def play(self, step: int, chosen: Chosen) -> Feedback:
        arms = self.agent.arms
        curves, result = self.curves[step], self.world.play(chosen, self.agent.sign, self.noise_rng)
        self.regret += result.regret
        sum_up(self.regret, self.reward, np.full(len(chosen), result.reward, dtype=float), curves)
        curves[BEST_CHOICES] = np.nan if result.best is None else np.count_nonzero(result.best)
        rows, pulled = arms.pulled(self.rows, chosen, self.context)
        add_counts(self.pulls, rows, pulled, 1.0)
        curves[ALLOCATION:] = np.bincount(pulled, minlength=len(arms))
        outcomes = result.outcomes.reshape(len(chosen), *[arms.outcome_width][: chosen.ndim - 1])
        feedback, answered = self.feedback(step, chosen, outcomes), arms.answered(chosen)
        self.check(feedback := feedback if answered.all() else feedback.take(answered))
        return feedback

    def finals(self, recommended: Ints | None) -> dict[str, Floats]:
        return self.world.finals()


def recorder_of(world: World | JudgedWorld, *shared: Any) -> MeansRecorder | JudgedRecorder:
    if isinstance(world, OutcomesWorld):
        return OutcomesRecorder(world, *shared)
    return MeansRecorder(world, *shared) if isinstance(world, World) else JudgedRecorder(world, *shared)
