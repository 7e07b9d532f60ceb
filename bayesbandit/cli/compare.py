"""`bayesbandit compare`: simulate named policies on given means."""

from typing import Annotated, Any

import typer

from bayesbandit.cli.common import (
    CHECKPOINT,
    Out,
    Scheduler,
    Seed,
    Workers,
    read_policy,
    resumable,
)
from bayesbandit.cli.outputs import Force, check_out, write_files

_USUAL_POLICIES = ["Thompson", "BayesUCB", "EpsilonGreedy"]
_REWARDS = ("bernoulli", "normal", "poisson")


def compare(
    means: Annotated[str, typer.Option(help="The arms' true means, as 0.3,0.5 or as old=0.3,new=0.5.")],
    out: Out,
    policies: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POLICY]...",
            help='Such as UCB1, "EpsilonGreedy(epsilon=0.05)" or your own mine.py:Hopeful. '
            f"By default {', '.join(_USUAL_POLICIES)}.",
        ),
    ] = None,
    reward: Annotated[str, typer.Option(help=f"One of {', '.join(_REWARDS)}.")] = "bernoulli",
    sd: Annotated[float | None, typer.Option(help="The noise of normal rewards; by default 1.")] = None,
    better: Annotated[str, typer.Option(help="higher or lower.")] = "higher",
    horizon: Annotated[int, typer.Option(help="Decisions in a run.")] = 1000,
    replicates: Annotated[int, typer.Option(help="Runs of each policy.")] = 1000,
    delay: Annotated[int, typer.Option(help="Further decisions made before a reward is seen.")] = 0,
    batch: Annotated[int, typer.Option(help="Rewards are seen only every so many steps.")] = 1,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Compare bandit policies on arms with given means."""
    truth = _means(means)
    check_out(out, force)

    from bayesbandit.reports.simulation import comparison
    from bayesbandit.reports.toolkit import terminal
    from bayesbandit.simulation import simulate

    named = {text.strip(): read_policy(text) for text in policies or _USUAL_POLICIES}
    model, environment = _problem(truth, reward, sd)
    with resumable(out / CHECKPOINT, workers, scheduler) as options:
        options |= {"better": better, "delay": delay, "batch": batch}
        result = simulate(
            dict.fromkeys(truth, model), named, environment, horizon, replicates, seed, **options
        )
        terminal.show(terminal.table(comparison.standings(result)), comparison.headline(result))
        write_files(out, force, result, comparison.summary(result), comparison.page(result))


def _means(text: str) -> dict[str, float]:
    entries = [entry.rpartition("=") for entry in text.split(",")]
    try:
        means = {name.strip() or f"arm {i}": float(mean) for i, (name, _, mean) in enumerate(entries, 1)}
    except ValueError:
        means = {}
    if len(means) < max(len(entries), 2):
        raise ValueError(
            f"--means needs the means of two or more different arms, as in 0.3,0.5, not {text[:80]!r}."
        )
    return means


def _problem(means: dict[str, float], reward: str, sd: float | None) -> tuple[Any, Any]:
    """The truth, and one weak prior for every arm that is on the truth's scale but favours none."""
    from bayesbandit import arms, environments
    from bayesbandit.checks import positive_number, suggestion

    if reward not in _REWARDS:
        raise ValueError(f"There is no --reward {reward!r}. {suggestion(reward, _REWARDS)}")
    if sd is not None and reward != "normal":
        raise ValueError("--sd is for normal rewards. Add --reward normal.")
    low, high = min(means.values()), max(means.values())
    if reward == "normal":
        sd = positive_number("--sd", 1.0 if sd is None else sd)
        truth = environments.Normal(means, sd)
        return arms.normal((low + high) / 2, max(sd, high - low), sd), truth
    if reward == "poisson":
        counts = environments.Poisson(means)
        return arms.gamma_poisson(1, 2 / (low + high or 2)), counts
    if low < 0 or high > 1:
        raise ValueError(
            f"Bernoulli means lie from 0 to 1, not {low if low < 0 else high:g}. Choose another --reward."
        )
    return arms.beta_bernoulli(), environments.Bernoulli(means)
