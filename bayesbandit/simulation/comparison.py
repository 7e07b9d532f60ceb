"""`simulate`: its arguments checked, its blocks run, and their scores gathered into a DataTree."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.arms import Arms
from bayesbandit.beliefs import block_limit
from bayesbandit.checks import Floats, brief, direction, whole_number
from bayesbandit.environments import Environment, Prior, World
from bayesbandit.environments.outcomes import OutcomesWorld
from bayesbandit.kernels.random import Random
from bayesbandit.parallel import blocks
from bayesbandit.policies import Agent, Policy
from bayesbandit.policies.guardrails import checked_better, checked_guardrails
from bayesbandit.policies.protocols import Stopping, floats_of
from bayesbandit.results.files import provenance
from bayesbandit.simulation import loop, recorders
from bayesbandit.simulation.availability import Availability
from bayesbandit.simulation.bounds import lai_robbins, least_stopping_time
from bayesbandit.simulation.delays import Delay
from bayesbandit.simulation.entrants import Entrant, entrants, named_policies, read_models, widest
from bayesbandit.simulation.kernels import ALLOCATION, BEST_CHOICES, REGRET, REGRET_SQUARES, REWARD

MOST_VALUES = 250_000_000
_MOST_WAITING, _MOST_HELD = 2**22, 2**25  # Numbers in one block: of rewards on their way, and of a policy.
_WORTH_SHARING = 5_000_000  # Plain decisions.

type _Variables = dict[str, tuple[Any, ...]]


def simulate(
    arms: Any,
    policies: Mapping[str, Policy] | Sequence[Policy] | Policy,
    environment: Environment,
    horizon: int,
    replicates: int = 1000,
    seed: int | None = None,
    *,
    better: str | Mapping[str, str] = "higher",
    delay: Any = 0,
    batch: int = 1,
    available: Any = None,
    floor: float = 0.0,
    guardrails: Any = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: blocks.Folder = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Run policies many times against an environment, on the same truths, contexts, noise and delays.

    Parameters
    ----------
    arms
        What a bandit takes. To compare models, a mapping from names to such arms; every policy then runs
        under each. The result's `policy` is then the model's name, or "policy, model" where there are several
        policies, and its coordinate `model` says which model each had.
    policies
        A mapping from names to policies, a list, or one. A list's are named by class, or by `repr` where a
        class repeats.
    environment
        The truth, from `bb.environments`.
    horizon, replicates
        The steps of a run, and the number of runs.
    seed
        Repeats a run exactly. Without one, a fresh seed is drawn and recorded.
    better
        "higher" or "lower".
    delay
        Further decisions made before a reward is seen: a whole number, a SciPy or PyMC distribution, a
        function of (rng, count), or a mapping from each reward, or "other", to one of these. An infinite
        delay never ends. With several outcomes, a mapping gives each its own by name.
    batch
        Rewards are seen only every so many steps.
    available
        The arms that decisions may take, and that regret is against: a list, a row for each step, a function
        of (rng, count) that gives rows, or a mapping from arms to their probabilities of being there. The
        environment must reveal its means.
    floor, guardrails
        As for a bandit, except that a step at which all arms are withheld takes the least risky one.
    workers, executor
        Cores of this machine, by default all; or a `concurrent.futures` executor or Dask client. Neither
        changes the result.
    checkpoint
        A folder that keeps finished blocks of replicates, so that the same call resumes.
    progress
        True or False forces the progress bar on or off.

    Returns
    -------
    DataTree
        `runs` holds each replicate's final `regret`, `reward` and `pulls`, and `curves` their means by step.
        The attribute `regret_against` names the benchmark.
    """
    models, policies = read_models(arms), named_policies(policies)
    horizon = whole_number("horizon", horizon, 1)
    replicates = whole_number("replicates", replicates, 1, blocks.MOST_REPLICATES)
    if not isinstance(environment, Environment):
        raise ValueError(
            "environment must be one such as bb.environments.Bernoulli([0.3, 0.5]), not "
            f"{brief(environment)}."
        )
    models = {name: environment.posed(own) for name, own in models.items()}
    arms, named = models[widest(models)], entrants(models, policies)
    kept = len(named) * (horizon + replicates) * (len(arms) + ALLOCATION)
    if kept > MOST_VALUES:
        raise ValueError(
            f"The result would hold {kept:,} numbers, above the limit of {MOST_VALUES:,}. "
            "Use fewer policies, steps or replicates in one run."
        )
    seed, waits = blocks.resolved_seed(seed, checkpoint), Delay(delay, batch, horizon, arms.outcomes)
    better, guardrails = checked_better(better, arms)[0] or "higher", checked_guardrails(guardrails, arms)
    offers = None if available is None else Availability(available, arms, horizon)
    experiment = loop.Experiment(
        arms, list(named.values()), environment, horizon, direction(better), waits, offers, floor, guardrails
    )
    trial_block = blocks.split(2, 2, seed)[0]
    _check_world(environment, arms, horizon, delay)
    # A policy that cannot run is refused before any other has.
    agents = [_started(experiment, entrant, trial_block) for entrant in experiment.entrants]
    experiment.recommends = any(agent.ask(Stopping.verdict, None) is not None for agent in agents)

    parts = blocks.split(replicates, _block_size(experiment, replicates), seed)
    scores = blocks.run_blocks(
        experiment, parts, "Simulating", workers, executor, progress, checkpoint, recorders.Scores
    )
    specification = {
        "arms": arms.describe(),
        "policies": {name: repr(entrant.policy) for name, entrant in named.items()},
        "environment": environment.describe(),
        "horizon": horizon,
        "replicates": replicates,
        "better": better,
        "delay": waits.describe(),
        "batch": batch,
    }
    limits = {
        "actions": arms.structure(),
        "floor": floor,
        "guardrails": list(map(repr, guardrails)),
        "available": offers and brief(available),
    }
    specification |= {name: value for name, value in limits.items() if value}
    labels: dict[str, Any] = {"policy": list(named), "arm": arms.coordinate()}
    if "" not in models:
        labels["model"] = ("policy", [entrant.model for entrant in experiment.entrants])
        specification["models"] = {name: own.describe() for name, own in models.items()}
        if type(environment) is Prior:
            specification["truth_from"] = widest(models)
    (runs, curves), steps = _gathered(scores, labels), np.arange(1, horizon + 1)
    plain = not (arms.outcomes or offers)
    if plain and (constant := lai_robbins(environment, arms, experiment.sign)) is not None:
        curves["lai_robbins"] = "step", constant * np.log(steps)
    if experiment.recommends and plain:
        bounds = [
            least_stopping_time(environment, x.arms, x.policy, experiment.sign) for x in experiment.entrants
        ]
        if any(bound is not None for bound in bounds):
            runs["least_stopping_time"] = "policy", np.array(bounds, dtype=float)
    among = " that is available" * bool(offers) + (" and" if offers else " that") * bool(guardrails)
    against = environment.regret_against + among + " keeps the guardrails" * bool(guardrails)
    for group in (runs, curves):
        group["regret"] += ({"against": against},)
    result = xr.DataTree.from_dict(
        {
            "runs": xr.Dataset(runs, labels | {"replicate": np.arange(replicates)}),
            "curves": xr.Dataset(curves, labels | {"step": steps}),
        }
    )
    result.attrs = provenance("simulation", seed, specification) | {"regret_against": against}
    return result


def _started(experiment: loop.Experiment, entrant: Entrant, block: blocks.Block) -> Agent:
    try:
        return experiment.agent(entrant, block)
    except ValueError as error:
        if not entrant.model:
            raise
        raise ValueError(f"Model {entrant.model!r}: {error}") from None


def _block_size(experiment: loop.Experiment, replicates: int) -> int:
    """Large enough to spread the cost of each step's calls, and small enough for memory and for sharing."""
    arms, horizon = experiment.arms, experiment.horizon
    width = 2 + arms.width + max(arms.outcome_width, len(arms.outcomes))
    width += arms.features.size if arms.features else 0
    waiting = width * (
        horizon if any(x.arms.delayed for x in experiment.entrants) else experiment.delay.typical_wait()
    )
    held = max(floats_of(x.policy, x.arms, horizon) for x in experiment.entrants)
    plain = not (arms.structured or arms.features)
    size = min(
        int(np.clip(replicates // 4, 2000 if plain else 1000, 4000)),
        *(block_limit(own, horizon) for own in {id(x.arms): x.arms for x in experiment.entrants}.values()),
        max(int(min(_MOST_WAITING / waiting, _MOST_HELD / max(held, 1))), 1),
    )
    long = replicates >= 100 and replicates * horizon * (1 if plain else 20) >= _WORTH_SHARING
    count = -(-replicates // size)
    return -(-replicates // (count + count % 2 if count > 1 or long else 1))


def _check_world(environment: Environment, arms: Arms, horizon: int, delay: Any) -> None:
    world = environment.start(arms, 2, horizon, Random(0))
    if arms.outcomes and not isinstance(world, OutcomesWorld):
        raise ValueError(
            f"{type(environment).__name__} gives one reward, but a pull has {list(arms.outcomes)}. "
            "Use Prior, FromModel, or bb.environments.Outcomes with an environment for each."
        )
    if arms.structured and isinstance(world, World):
        raise ValueError(
            f"{type(environment).__name__} rewards one plain arm, so it cannot answer "
            f"{type(arms).__name__}. Use the environment made for those actions."
        )
    if isinstance(delay, Mapping) and arms.outcome_width > 1:
        raise ValueError(f"An outcome of {type(arms).__name__} is several numbers, so delay cannot map it.")


def _gathered(scores: Iterable[recorders.Scores], labels: dict[str, Any]) -> tuple[_Variables, _Variables]:
    runs, sums, count = [], np.zeros(()), 0
    traces: dict[str, Any] = {}
    extras: dict[str, list[Floats]] = {}
    for block in scores:
        for name, values in block.finals.items():
            extras.setdefault(name, []).append(values)
        size = block.regret.shape[1]
        traces |= {name: traces.get(name, 0) + values for name, values in block.traces.items()}
        if count:
            gap = sums[..., REGRET] / count - block.curves[..., REGRET] / size
            block.curves[..., REGRET_SQUARES] += gap**2 * count * size / (count + size)
        sums, count = np.add(block.curves, sums, out=block.curves), count + size
        runs.append((block.regret, block.reward, block.pulls.astype(np.int64)))
    regret, reward, pulls = (np.concatenate(column, axis=1) for column in zip(*runs, strict=True))
    sd = np.sqrt(sums[..., REGRET_SQUARES] / (count - 1 or np.nan))
    means = np.divide(sums, count, out=sums)
    mean, margin = means[..., REGRET], 1.96 * sd / np.sqrt(count)
    by_run, by_step = ("policy", "replicate"), ("policy", "step")
    curves = {
        "regret": (by_step, mean),
        "regret_lower": (by_step, mean - margin),
        "regret_upper": (by_step, mean + margin),
        "regret_sd": (by_step, sd),
        "reward": (by_step, means[..., REWARD]),
        "best_share": (by_step, means[..., BEST_CHOICES]),
        "allocation": ((*by_step, "arm"), means[..., ALLOCATION:]),
    }
    if taken := traces.keys() & {*curves, *labels, "step", "lai_robbins"}:
        raise ValueError(f"A policy traces {min(taken)!r}, a name that the result uses. Choose another.")
    curves |= {name: (by_step, total / count) for name, total in traces.items()}
    finals = {"regret": (by_run, regret), "reward": (by_run, reward), "pulls": ((*by_run, "arm"), pulls)}
    if taken := extras.keys() & {*finals, *labels, "replicate"}:
        raise ValueError(f"A policy reports {min(taken)!r}, a name that the result uses. Choose another.")
    finals |= {name: (by_run, np.concatenate(parts, axis=1)) for name, parts in extras.items()}
    if "recommended" in finals:
        finals["recommended"] = (by_run, labels["arm"][finals["recommended"][1].astype(np.int64)])
    return finals, curves
