"""Posteriors as arrays, with a leading axis of replicates."""

from bayesbandit.beliefs.base import (
    SIMULATED_LOOKS,
    SIMULATED_STEPS,
    STUDY,
    Accuracy,
    Belief,
    Draws,
    Feedback,
    FitError,
    Inference,
)
from bayesbandit.beliefs.building import block_limit, build_belief
from bayesbandit.beliefs.tally import Tally

__all__ = [
    "SIMULATED_LOOKS",
    "SIMULATED_STEPS",
    "STUDY",
    "Accuracy",
    "Belief",
    "Draws",
    "Feedback",
    "FitError",
    "Inference",
    "Tally",
    "block_limit",
    "build_belief",
]
