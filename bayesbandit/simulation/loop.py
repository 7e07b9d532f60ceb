"""The one loop in which every policy meets every environment."""

from dataclasses import dataclass

import numpy as np

from bayesbandit.arms import Arms
from bayesbandit.beliefs import SIMULATED_STEPS
from bayesbandit.checks import Ints
from bayesbandit.environments import Environment
from bayesbandit.kernels.random import Random, child_seed
from bayesbandit.parallel.blocks import Block, Report
from bayesbandit.policies.agent import Agent
from bayesbandit.policies.guardrails import Guardrail
from bayesbandit.policies.protocols import Recording, Stopping
from bayesbandit.policies.registry import agent_for
from bayesbandit.policies.view import View
from bayesbandit.simulation.availability import Availability
from bayesbandit.simulation.delays import Delay, TimedQueue
from bayesbandit.simulation.entrants import Entrant
from bayesbandit.simulation.kernels import ALLOCATION
from bayesbandit.simulation.recorders import Scores, recorder_of

_STEPS_BETWEEN_REPORTS = 32


@dataclass
class Experiment:
    """`arms` pose the environment, and each of `entrants` believes in its own.

    If `recommends`, some policy searches for the best arm, and so every policy names one at the end.
    """

    arms: Arms
    entrants: list[Entrant]
    environment: Environment
    horizon: int
    sign: float
    delay: Delay
    available: Availability | None = None
    floor: float = 0.0
    guardrails: tuple[Guardrail, ...] = ()
    recommends: bool = False

    def __call__(self, block: Block, report: Report) -> Scores:
        shape, arms = (len(self.entrants), block.size), len(self.arms)
        curves = np.zeros((len(self.entrants), self.horizon, ALLOCATION + arms))
        scores = Scores(np.zeros(shape), np.zeros(shape), np.zeros((*shape, arms)), curves)
        for number in range(len(self.entrants)):
            self._play(number, block, scores, report)
        return scores

    def agent(self, entrant: Entrant, block: Block) -> Agent:
        return agent_for(
            entrant.arms,
            entrant.policy,
            block.size,
            child_seed(block.seed, 0),
            self.sign,
            self.horizon,
            always_believe=False,
            accuracy=SIMULATED_STEPS,
            delay=(self.delay.fixed or 0) if self.delay.batch == 1 else 0,
            floor=self.floor,
            guardrails=self.guardrails,
        )

    def _play(self, number: int, block: Block, scores: Scores, report: Report) -> None:
        # Every policy starts these streams afresh, so all face the same truths, contexts, noise and delays.
        truth_rng, noise_rng, delay_rng, offer_rng = (Random(child_seed(block.seed, i)) for i in (1, 2, 3, 4))
        world = self.environment.start(self.arms, block.size, self.horizon, truth_rng)
        agent = self.agent(entrant := self.entrants[number], block)
        queue = self.delay.queue(delay_rng, agent.arms.delayed)
        recorder = recorder_of(world, agent, scores, number, truth_rng, noise_rng, entrant.view)
        tracing, timed = True, queue if isinstance(queue, TimedQueue) and agent.policy.uses_belief else None
        for step in range(self.horizon):
            context = recorder.show(step)
            offer = None if self.available is None else self.available.at(step, block.size, offer_rng)
            if offer is not None or self.guardrails:
                offer = recorder.confine(offer)
            chosen = agent.draw(agent.propose(context, offer))
            if tracing and (tracing := (traced := agent.ask(Recording.trace, None)) is not None):
                scores.trace(number, step, traced or {})
            agent.commit(recorder.rows, chosen)
            if (arrived := queue.passed(step, recorder.play(step, chosen))) is not None:
                recorder.teach(arrived)
            if timed is not None:
                agent.wait(timed.unreported(step + 1))
            if (self.horizon - 1 - step) % _STEPS_BETWEEN_REPORTS == 0:
                report(min(_STEPS_BETWEEN_REPORTS, step + 1) / (self.horizon * len(self.entrants)))
        finals, recommended = dict(agent.ask(Recording.finals, {})), None
        if self.recommends:
            view, never = agent.guarded(), np.full(block.size, np.nan)
            verdict = view.ask(Stopping.verdict, None)
            time, recommended = verdict or (never, _leading_arms(view, agent.policy.uses_belief))
            finals |= {"stopping_time": time, "recommended": recommended.astype(float)}
        for name, values in (finals | recorder.finals(recommended)).items():
            scores.finals.setdefault(name, np.full(scores.regret.shape, np.nan))[number] = values


def _leading_arms(agent: View, by_belief: bool) -> Ints:
    """Each replicate's available arm with the best posterior mean, or else the best average reward."""
    means = agent.marginals().mean() if by_belief else np.where(agent.tally.count, agent.tally.mean(), np.nan)
    scores = np.where(np.isnan(means), -np.finfo(float).max, agent.sign * means)
    return np.where(agent.offered(agent.context), scores, -np.inf).argmax(axis=1)
