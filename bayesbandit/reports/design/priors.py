"""A stock model and its prior in words."""

from collections.abc import Callable, Iterator
from typing import Any

from bayesbandit.arms.stock import KAPPA, LOG_SD_SPREAD, WEAK_MEANS, WEAK_SDS

_LINKS = {"logistic": "logit", "probit": "probit", "poisson_regression": "log"}


def stock_model(family: str, parameters: dict[str, Any], plain: Callable[[Any], str]) -> Iterator[str]:
    """`parameters` are all of the family's, with None for those left out."""
    given = {key: plain(value) for key, value in parameters.items() if value is not None}
    match family:
        case "beta_bernoulli" | "beta_binomial":
            outcome = f"the successes out of {given['n']}" if "n" in given else "binary"
            prior = f"Beta({given['alpha']}, {given['beta']})"
            yield f"The outcome is {outcome}, with an independent {prior} prior on each arm's rate."
        case "gamma_poisson":
            yield f"The outcome is a Poisson count, with {_rate_prior(given, 1)} on each arm's mean."
        case "gamma_exponential":
            yield f"The outcome is an exponential time, with {_rate_prior(given, 2)} on each arm's hazard."
        case "dirichlet_categorical":
            worth = f", worth {given['values']}" if "values" in given else ""
            yield f"The outcome is a category{worth}, with a Dirichlet({given['alpha']}) prior in each arm."
        case "normal" | "normal_gamma":
            yield f"The outcome is normal, {_noise(given)}."
            yield f"Each arm's mean has {_mean_prior(given)}."
        case "linear":
            yield f"Each arm has a linear regression on {_terms(parameters, given)}, {_noise(given)}."
            width = _width(given["prior_sd"], given) if "prior_sd" in given else None
            priors = f"normal priors with mean 0 and {width}" if width else "flat priors"
            yield f"Its coefficients have {priors}."
        case _ if family in _LINKS:
            yield f"Each arm has a regression on {_terms(parameters, given)}, with a {_LINKS[family]} link."
            yield _linked_priors(family, parameters, given)


def _rate_prior(given: dict[str, str], usual_shape: int) -> str:
    if given.keys() & {"alpha", "beta"}:
        return f"a Gamma({given.get('alpha', usual_shape)}, {given.get('beta', 1)}) prior"
    return "the Gamma(0.5, 0) prior, which has no unit,"


def _noise(given: dict[str, str]) -> str:
    if "noise_sd" in given:
        return f"with a known standard deviation of {given['noise_sd']}"
    if given.keys() & {"alpha", "beta"}:
        prior = f"a Gamma({given.get('alpha', 1)}, {given.get('beta', 1)}) prior on its precision"
    elif "sigma" in given and "planned_sd" not in given:
        prior = f"a log-normal prior with median {given['sigma']} and a log sd of {LOG_SD_SPREAD:g}"
    else:
        prior = "a prior that is flat on the log scale"
    return f"with a standard deviation that is learned in each arm, under {prior}"


def _mean_prior(given: dict[str, str]) -> str:
    if not given.keys() & {"mu", "sigma", "kappa"}:
        return "a flat prior"
    centre = f"a normal prior with mean {given.get('mu', 0)}"
    if "sigma" in given:
        return f"{centre} and {_width(given['sigma'], given)}"
    return f"{centre}, worth {given.get('kappa', KAPPA)} patients"


def _width(sd: str, given: dict[str, str]) -> str:
    if "noise_sd" in given or "planned_sd" not in given:
        return f"standard deviation {sd}"
    return f"standard deviation {sd} where the outcome's is {given['planned_sd']}, and in proportion to that"


def _terms(parameters: dict[str, Any], given: dict[str, str]) -> str:
    features = parameters["features"]
    named = given["features"] if isinstance(features, list) else f"{features} feature{'s' * (features != 1)}"
    return f"{named} and an intercept" if parameters["intercept"] else named


def _linked_priors(family: str, parameters: dict[str, Any], given: dict[str, str]) -> str:
    if "prior_sd" in given:
        return f"Its coefficients have normal priors with mean 0 and standard deviation {given['prior_sd']}."
    features, (level, effect) = parameters["features"], WEAK_SDS[_LINKS[family]]
    slope = effect / (len(features) if isinstance(features, list) else features) ** 0.5
    mean = WEAK_MEANS[_LINKS[family]]
    average = f" The predictor of the average patient has mean {mean:g} and standard deviation {level:g}."
    return (
        "Its priors are normal, for features standardised over the patients analysed. Each slope has mean 0 "
        f"and standard deviation {slope:.3g}.{average * bool(parameters['intercept'])}"
    )
