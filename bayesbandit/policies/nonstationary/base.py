"""What the policies that forget share: a memory, which keeps the agent's belief."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.arms import Arms
from bayesbandit.beliefs import Belief, Feedback
from bayesbandit.beliefs.forgetting import Memory
from bayesbandit.checks import Ints, positive_number, whole_number
from bayesbandit.policies.base import USUAL_HORIZON, Agent, Policy

MOST_REMEMBERED = 10_000_000


def checked_discount(discount: Any) -> float:
    return positive_number("discount", discount, most=1)


def checked_window(window: Any, most: int = MOST_REMEMBERED) -> int:
    return whole_number("window", window, 1, most)


def span_of(horizon: int | None) -> int:
    """The horizon that a default memory suits. One made for a shorter run would hold too few rewards."""
    return max(horizon or USUAL_HORIZON, 2000)


def slot_floats(arms: Arms, slots: int) -> int:
    return slots * (3 + (arms.features.size if arms.features else 0))


class Remembering(Policy):
    """The agent's belief is that of `memory`, so every reading of the posterior forgets too."""

    memory: Memory

    @abstractmethod
    def memory_of(self, agent: Agent, belief: Belief, believes: bool) -> Memory: ...

    def batches(self, agent: Agent) -> bool:
        """Each decision ages the data, in a batch as in a simulation."""
        return False

    def start(self, agent: Agent) -> None:
        self.memory = agent.memory = self.memory_of(agent, agent.belief, agent.hand_over_belief())

    def arms_added(self, agent: Agent) -> None:
        self.memory.widen(agent.belief)
        agent.memory = self.memory

    def chose(self, agent: Agent, rows: Ints, arms: Ints) -> None:
        # A copy of an agent, with its own copy of the policy, parts here from the original's belief.
        agent.memory, agent.belief = self.memory, self.memory.belief
        self.memory.chose(rows, arms)

    def before_learning(self, agent: Agent, feedback: Feedback, awaited: bool) -> None:
        self.awaited = awaited
        if feedback.censored is not None:
            for arm in np.unique(feedback.arms[feedback.censored]).tolist():
                if not self.memory.belief.takes_censored(arm):
                    fault = "a censored reward ends the closed form that holds its past"
                    mend = "Use a model of times, such as an exponential or a Weibull."
                    raise self.unsuited(agent, arm, "does not keep every reward", fault, mend)

    def summary(self, agent: Agent) -> dict[str, Any]:
        """The weighted `counts` and `means` of each arm's rewards."""
        tally, names = self.memory.tally, pd.Index(agent.arms.names, name="arm", tupleize_cols=False)
        means = np.where(tally.count > 0, tally.mean(), np.nan)
        return {"counts": pd.Series(tally.count[0], names), "means": pd.Series(means[0], names)}
