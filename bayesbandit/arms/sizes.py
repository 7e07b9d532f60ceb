"""The limit on the size of all arms' posteriors together, checked before any is made."""

from collections.abc import Container, Mapping

from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.recognition import structure_of
from bayesbandit.arms.structures import Conjugate, General, Regression, Structure
from bayesbandit.checks import Ints

MOST_NUMBERS = 125_000_000  # 1 GB. Updates and readings make copies.
_PARTICLES = 4000  # Of a live bandit; a simulation has fewer.


def closed_form_numbers(model: RewardModel, form: Structure) -> int:
    """What one posterior of `model` holds, apart from any particles and data."""
    own = 16 * model.outputs
    if isinstance(form, Regression):
        return own + (form.size + 1) * (form.size + 3 * model.outputs)
    if isinstance(form, Conjugate) and form.family == "dirichlet_categorical":
        return own + 4 * form.prior["alpha"].size
    if isinstance(form, Conjugate) and "log_weights" in form.prior:
        return own + 16 * form.prior["log_weights"].size
    return own


def check_size(groups: Mapping[RewardModel, Ints], on_particles: Container[RewardModel] = ()) -> None:
    """For each model with the numbers of its arms. Some may be `on_particles` despite a closed form."""

    def needed(model: RewardModel) -> int:
        if model in on_particles or isinstance(form := structure_of(model), General):
            return 3 * _PARTICLES * (model.size + model.outputs)
        return closed_form_numbers(model, form)

    # Recognising a large model takes a while, so the least that each could need is added up first.
    for numbers in (_least_numbers, needed):
        total = {model: len(own) // model.outputs * numbers(model) for model, own in groups.items()}
        if sum(total.values()) > MOST_NUMBERS:
            largest = max(total, key=total.__getitem__)
            raise ValueError(
                f"{sum(map(len, groups.values())):,} arms, whose models have as many as {largest.size:,} "
                f"parameters, need at least {sum(total.values()):,} numbers for their posteriors, above the "
                f"limit of {MOST_NUMBERS:,}. Use fewer arms or parameters."
            )


def check_draws(groups: Mapping[RewardModel, Ints], draws: int) -> None:
    each = sum(len(own) // model.outputs * (model.size + model.outputs) for model, own in groups.items())
    if draws * each > MOST_NUMBERS:
        raise ValueError(
            f"{draws:,} draws of these arms need {draws * each:,} numbers, above the limit of "
            f"{MOST_NUMBERS:,}. Ask for {MOST_NUMBERS // each:,} draws or fewer."
        )


def _least_numbers(model: RewardModel) -> int:
    """Only Dirichlet shares and a joint model's independent arms cost less than a covariance."""
    independent = model.outputs > 1 or model.family == "categorical" or model.size > _PARTICLES
    return model.size if independent else (model.size - 1) ** 2
