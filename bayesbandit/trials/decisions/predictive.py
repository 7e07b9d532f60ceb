"""The chance that a trial will pass its last look's test, with unseen outcomes drawn from the posterior."""

import numpy as np

from bayesbandit.beliefs import SIMULATED_LOOKS, Belief, Feedback, block_limit
from bayesbandit.beliefs.conjugate import BetaBinomial, GammaExponential, GammaPoisson, KnownVariance
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.trials.decisions.evidence import Evidence, Knowledge, Roster
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.designs.consistency import SLACK
from bayesbandit.trials.designs.fields import at_look

SUMMABLE = (BetaBinomial, GammaPoisson, GammaExponential, KnownVariance)
"""The beliefs for which counts, totals and squares are sufficient."""

_MOST_IMAGINED, _MOST_IMAGINED_PATIENTS = 2**16, 2**18


def predictive_probability(
    standing: Standing, evidence: Evidence, largest: bool, draws: int, rng: Random
) -> Floats:
    """For each row, once the pending outcomes are in and, if `largest`, all remaining patients' too.

    Lost patients stay lost. The remaining patients follow the present shares, and no arm leaves meanwhile.
    """
    design, rows = evidence.design, np.arange(len(evidence.rows))
    if (roster := evidence.roster) is not None:
        return np.array(
            [_by_refits(standing, evidence, roster, row, largest, draws, rng) for row in rows.tolist()]
        )
    chances = []
    for part in np.array_split(rows, min(-(-len(rows) * draws // _MOST_IMAGINED), len(rows))):
        each = part.repeat(draws)
        imagined = evidence.knowledge.take(evidence.rows[each])
        count = imagined.pending
        if largest:
            to_come = np.maximum(design.looks.largest - imagined.patients.sum(axis=1), 0)
            count = count + rng.multinomial(to_come, standing.shares[each])
        imagined.add_summaries(count, *_imagined_outcomes(imagined.belief, count, rng))
        chances.append(_passes(imagined.evidence(), standing, each).reshape(len(part), draws).mean(axis=1))
    return np.concatenate(chances)


def _passes(final: Evidence, standing: Standing, rows: Ints) -> Bools:
    design, active = final.design, standing.active[rows]
    test = (
        final.prob_best(active)
        if design.control is None
        else final.prob_better(standing.control[rows], active)
    )
    return (test > at_look(design.stopping.superiority, -1) + SLACK).any(axis=1)


def _by_refits(
    standing: Standing, evidence: Evidence, roster: Roster, row: int, largest: bool, draws: int, rng: Random
) -> float:
    """For any model: imagine each unseen patient's outcome, and fit the whole trial again."""
    design, own, belief = evidence.design, evidence.rows[row], evidence.knowledge.belief
    belief = belief.take(np.array([own])) if belief.replicates > 1 else belief
    enrolled = int(roster.enrolled[own])
    size = max(enrolled, design.looks.largest if largest else 0)
    unseen = np.concatenate([np.flatnonzero(roster.pending[own]), np.arange(enrolled, size)])
    if not len(unseen):
        return float(_passes(evidence.take(np.array([row])), standing, np.array([row]))[0])
    censoring = bool(roster.follow_up < np.inf or roster.censored[own].any())
    most, passed = (
        max(
            min(_MOST_IMAGINED_PATIENTS // size, block_limit(roster.arms, size, censoring, SIMULATED_LOOKS)),
            1,
        ),
        0,
    )
    for count in map(len, np.array_split(np.arange(draws), -(-draws // most))):
        # A patient who is yet to come has the covariates of one who has.
        like = rng.integers(max(enrolled, 1), size=(count, size))
        like[:, :enrolled] = np.arange(enrolled)
        arms, outcomes = np.empty((count, size), dtype=np.int64), np.full((count, size), np.nan)
        arms[:, :enrolled], outcomes[:, :enrolled] = (
            roster.arm[own, :enrolled],
            roster.outcome[own, :enrolled],
        )
        arms[:, enrolled:] = rng.choice(len(roster.arms), (count, size - enrolled), p=standing.shares[row])
        contexts = None if roster.contexts is None else roster.contexts[own, like]
        if contexts is not None and roster.time is not None:
            contexts[..., roster.time] = np.arange(size) / max(design.looks.largest - 1, 1)
        cases = None if contexts is None else contexts[:, unseen]
        drawn, censored = _imagined_patients(belief, arms[:, unseen], cases, rng), np.zeros(arms.shape, bool)
        censored[:, :enrolled] = roster.censored[own, :enrolled]
        outcomes[:, unseen], censored[:, unseen] = (
            np.minimum(drawn, roster.follow_up),
            drawn > roster.follow_up,
        )
        imagined = Knowledge(design, roster.arms, count, rng, censoring, SIMULATED_LOOKS)
        at = np.nonzero(~np.isnan(outcomes))
        cases = None if contexts is None else contexts[at]
        imagined.add(Feedback(at[0], arms[at], outcomes[at], cases, censored[at] if censoring else None))
        if contexts is not None and roster.time is not None:
            contexts[..., roster.time] = contexts[0, -1, roster.time]
        passed += int(_passes(imagined.evidence(contexts), standing, np.full(count, row)).sum())
    return passed / draws


def _imagined_patients(belief: Belief, arms: Ints, contexts: Floats | None, rng: Random) -> Floats:
    """Outcomes as (draw, patient), each row under its own draw from the posterior of a lone replicate."""
    outcomes = np.empty(arms.shape)
    for drawn in belief.draws(rng, len(arms)):
        at, model = np.nonzero(np.isin(arms, drawn.arms)), drawn.model
        if len(at[0]):
            copies, outputs = np.divmod(np.searchsorted(drawn.arms, arms[at]), model.outputs)
            # Particles come in order, which would tie one arm's draw to another's.
            order = rng.permuted(np.tile(np.arange(len(arms)), (copies.max() + 1, 1)), axis=1)
            values = {name: x[0, copies, order[copies, at[0]]] for name, x in drawn.values.items()}
            plain = contexts is None or model.context_example is None
            context = np.zeros((len(copies), 0)) if contexts is None or plain else contexts[at]
            outcomes[at] = model.simulate(values, context, rng)[np.arange(len(outputs)), outputs]
    return outcomes


def _imagined_outcomes(belief: Belief, count: Ints, rng: Random) -> tuple[Floats, Floats | float]:
    assert isinstance(belief, SUMMABLE)
    drawn = belief.family_draws(rng)
    if isinstance(belief, BetaBinomial):
        return rng.binomial(count * belief.prior["trials"].astype(np.int64), drawn["rate"]).astype(float), 0.0
    if isinstance(belief, GammaPoisson):
        return rng.poisson(np.minimum(count * drawn["rate"], 1e18)).astype(float), 0.0
    if isinstance(belief, GammaExponential):
        return rng.gamma(count, 1 / drawn["rate"]), 0.0
    variance = 1 / drawn["precision"] if "precision" in drawn else belief.prior["sd"] ** 2
    total = rng.normal(count * drawn["mean"], np.sqrt(count * variance))
    return total, rng.gamma(np.maximum(count - 1, 0) / 2, 2 * variance)
