"""Holding patients' covariates against what the design's model can read."""

import numpy as np

from bayesbandit.trials.decisions.ledger import Ledger, progress_of
from bayesbandit.trials.decisions.rules import Rules


def check_contexts(rules: Rules, ledger: Ledger) -> None:
    """Refuse covariates that the model would cast, or use as an index out of range."""
    if (features := rules.arms.features) is not None and features.restricted:
        progress = progress_of(rules, np.arange(ledger.arm.shape[1]))
        features.checked(np.asarray(ledger.contexts(rules, np.s_[:], progress)))
