"""The stock priors of the first release, which its results and stores do not spell out."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesbandit.arms.vectors import OFFERED
from bayesbandit.checks import Floats
from bayesbandit.store.values import unpack_array

_LINKED = ("logistic", "probit", "poisson_regression")
FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "normal": {"mu": 0, "sigma": 1, "noise_sd": 1},
    "normal_gamma": {"mu": 0, "kappa": 0.01, "alpha": 1, "beta": 1},
    "gamma_poisson": {"alpha": 1, "beta": 1},
    "gamma_exponential": {"alpha": 2, "beta": 1},
    "linear": {"prior_sd": 1, "noise_sd": 1},
    **{family: {"prior_sd": 1} for family in _LINKED},
}


def left_out(family: str, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each way to write a call without some arguments that the first release supplied, shortest first."""
    usual = {"prior_sd": 1, "noise_sd": 1, "intercept": False, "alpha": 1, "beta": 1}
    usual |= {"prior_sd": arguments["prior_sd"]} if family == "bounded" else FIRST_DEFAULTS.get(family, {})
    spare = [key for key, value in arguments.items() if usual.get(key, ...) == value]
    for count in range(len(spare), 0, -1):
        for keys in itertools.combinations(spare, count):
            yield {key: value for key, value in arguments.items() if key not in keys}


def stock_calls(fingerprint: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The functions of `bb.arms` that may have given a stored model, each with all of its arguments.

    A fingerprint holds the model's log densities at some points, and those are linear in the natural
    parameters of every stock prior. Only a comparison with the fingerprint shows which call is the one.
    """
    outline, rewards = fingerprint["outline"], np.array(fingerprint["rewards"])
    at, answers = (
        {k: unpack_array(x) for k, x in fingerprint[part].items()} for part in ("parameters", "answers")
    )
    names, whole = set(at), outline["kind of reward"] == "whole"

    def gamma(name: str) -> dict[str, float]:
        shape, rate, _ = _fitted(answers[f"prior of {name}"], np.log(at[name]), -at[name])
        return {"alpha": _rounded(shape + 1), "beta": _rounded(rate)}

    def normal(name: str) -> tuple[float, float]:
        """The mean and the sd, which is in noise sds if those are learned."""
        x, precision = at[name].reshape(len(at[name]), -1), at.get("tau", np.ones(len(at[name])))
        density = answers[f"prior of {name}"] - x.shape[1] * np.log(precision) / 2
        terms = [-precision * (x**2).sum(axis=1) / 2, precision * x.sum(axis=1), *[precision] * ("tau" in at)]
        weight, shift, *_ = _fitted(density, *terms)
        return _rounded(shift / weight, weight**-0.5), _rounded(weight**-0.5)

    def noise() -> dict[str, Any]:
        if "tau" in at:
            return {"noise_sd": None} | gamma("tau")
        gaps = rewards[:, None, None] - answers["mean reward"]
        return {
            "noise_sd": _rounded(_fitted(answers["likelihood"].ravel(), -(gaps**2).ravel() / 2)[0] ** -0.5)
        }

    if names == {"rate"}:
        yield "gamma_poisson" if whole else "gamma_exponential", gamma("rate")
    elif names == {"mu"} and not whole:
        yield "normal", dict(zip(("mu", "sigma"), normal("mu"), strict=True)) | noise()
    elif names == {"mu", "tau"}:
        mu, sd = normal("mu")
        yield "normal_gamma", {"mu": mu, "kappa": _rounded(sd**-2)} | gamma("tau")
    elif outline["context"] and names - {"intercept", "tau"} == {"w"} and not outline["arms"]:
        keys = {"features": outline["features"] or outline["context"][0], "prior_sd": normal("w")[1]}
        if whole:
            yield from ((name, keys | {"intercept": "intercept" in at}) for name in _LINKED)
        else:
            if "intercept" in at:
                middle, half = normal("intercept")
                yield "bounded", keys | {"low": middle - half, "high": middle + half}
            yield "linear", keys | {"intercept": "intercept" in at} | noise()
    elif outline["context"] and outline["arms"] and names in ({"w"}, {"w_shared", "w_own"}):
        keys = {"prior_sd": normal(min(names))[1], "varying": OFFERED in outline["features"]}
        family = "action_vectors" if names == {"w"} else "hybrid"
        features = [name for name in outline["features"][len(outline["arms"]) :] if name != OFFERED]
        shared = at["w" if names == {"w"} else "w_shared"].shape[1]
        parts = (
            {"features": features}
            if names == {"w"}
            else {"shared": features[:shared], "own": features[shared:]}
        )
        numbered = {"arms": outline["arms"]} | parts
        keys = {k: len(x) if all(map(str.isdigit, x)) else x for k, x in numbered.items()} | keys
        links = [{"link": link} for link in ("logit", "probit", "log")] if whole else [noise()]
        yield from ((family, keys | link) for link in links)


def _fitted(target: Floats, *terms: Floats) -> Floats:
    """The coefficients of `terms` and of a constant. Rows are scaled, as their rounding errors are."""
    design = np.column_stack([*terms, np.ones(len(target))])
    usable = np.isfinite(design).all(axis=1) & np.isfinite(target)
    design, target = (x[usable] for x in (design / (1 + abs(target[:, None])), target / (1 + abs(target))))
    sizes = np.abs(design).max(axis=0, initial=1e-300)
    return np.linalg.lstsq(design / sizes, target)[0] / sizes


def _rounded(number: float, beside: float = 0.0) -> float:
    """To ten digits of itself, or of what it stands `beside`."""
    size = max(abs(number), beside)
    return round(float(number), 9 - math.floor(math.log10(size))) + 0.0 if 0 < size < np.inf else np.nan
