"""A whole design: read from a file or built in Python, and checked across its tables."""

import contextlib
import os
import statistics
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bayesbandit.checks import brief, direction, suggestion, whole_number
from bayesbandit.trials.designs import fields as f
from bayesbandit.trials.designs.consistency import check_design
from bayesbandit.trials.designs.scenarios import Scenario, expanded
from bayesbandit.trials.designs.sections import (
    Allocation,
    Data,
    Inference,
    Looks,
    Model,
    Platform,
    Stopping,
    listed_by_look,
)

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
_LARGEST_FILE = 2**22
_WITH_UNITS = ("normal", "normal_gamma", "gamma_poisson", "gamma_exponential", "linear")


def _model(given: Any) -> Any:
    """PyMC models may stand in place of the table."""
    models = list(given.values()) if isinstance(given, Mapping) and "source" not in given else [given]
    return {"source": given} if models and all(hasattr(m, "named_vars") for m in models) else given


class Design(f.Section):
    """An adaptive trial. Its keywords are the keys of a design file, with mappings for the tables.

    Building one runs no code of the user's: a `source` is first read by `check`, `simulate` or `analyze`.
    """

    name: f.Text = "design"
    """The report's title; by default the file's name."""
    arms: f.Texts
    """From 2 to 100 names."""
    control: f.Text | None = None
    """One of the arms. Without it, all arms are compared with each other."""
    better: Annotated[str, PlainValidator(f.one_of("higher", "lower"))]
    """ "higher" or "lower". It has no default, because a wrong guess would reverse the trial."""
    model: Annotated[Model, BeforeValidator(_model)]
    """The outcome and its prior. In Python, also a PyMC model or a mapping of the arms to models."""
    looks: Looks
    """When the data are analysed."""
    allocation: Allocation = Allocation()
    """Who is randomised to what."""
    stopping: Stopping = Stopping()
    """What a look may decide."""
    platform: Platform | None = None
    """Arms that open late."""
    inference: Inference = Inference()
    """Tests and estimates that allow for the adaptation."""
    scenarios: Annotated[dict[f.Text, Scenario], BeforeValidator(expanded)] = {}  # noqa: RUF012
    """The truths to simulate, by name; up to 1,000."""
    data: Data = Data()
    """The columns that `analyze` reads."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def __init__(self, /, **keys: Any) -> None:
        if whole_number("format", keys.pop("format", 1), 1) > FORMAT_VERSION:
            raise ValueError(
                f"format is above {FORMAT_VERSION}, the latest that this release reads. Upgrade bayesbandit."
            )
        try:
            super().__init__(**keys)
            if scaled := _scaled_prior(self):
                names = [*(self.model.scaled or ()), *scaled]
                super().__init__(**keys | {"model": self.model.given() | scaled | {"scaled": names}})
        except ValidationError as error:
            raise ValueError(f.explained(error)) from None

    @classmethod
    def hint(cls, key: str) -> str:
        for table in (Looks, Allocation, Stopping):
            if key in table.model_fields and key not in cls.model_fields:
                return f"Put it under [{table.__name__.lower()}]."
        return super().hint(key)

    @field_validator("stopping", mode="before")
    @classmethod
    def _by_look(cls, given: Any, info: ValidationInfo) -> Any:
        return listed_by_look(given, info.data["looks"].count) if "looks" in info.data else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_design(self)
        return self

    @property
    def folder(self) -> Path:
        """What the design's relative paths start from."""
        return self._folder

    @property
    def sign(self) -> float:
        return direction(self.better)

    @property
    def openings(self) -> list[int]:
        """For each arm, how many looks are over when it opens."""
        return [self.platform.opens.get(arm, 0) if self.platform else 0 for arm in self.arms]

    def replace(self, **keys: Any) -> "Design":
        """A checked copy with these top-level keys in place of its own; None removes one."""
        twin = Design(**self.given() | keys)
        twin._folder = self._folder
        return twin

    def changed(self, **tables: Mapping[str, Any]) -> "Design":
        """A checked copy with some keys of some tables changed: `changed(allocation={"floor": 0.1})`."""
        own = self.given()
        return self.replace(**{name: own.get(name, {}) | dict(keys) for name, keys in tables.items()})

    def check(self) -> None:
        """Read the model, and refuse any rule or scenario that does not suit it."""
        from bayesbandit.trials.decisions.rules import Rules
        from bayesbandit.trials.simulation.engine import Trial

        rules = Rules(self)
        for name in self.scenarios:
            Trial(rules, name)

    def simulate(
        self,
        replicates: int | None = None,
        seed: int | None = None,
        *,
        scenarios: Sequence[str] | None = None,
        workers: int | None = None,
        executor: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> "xr.DataTree":
        """Run `replicates` trials under each scenario, or those named. `bb.trials.summary` tabulates them.

        With a `checkpoint` folder, finished blocks are kept there, and the same call resumes from them.
        """
        from bayesbandit.trials.simulation.runs import simulate

        options = {"scenarios": scenarios, "workers": workers, "executor": executor, "progress": progress}
        return simulate({self.name: self}, replicates, seed, checkpoint=checkpoint, **options)

    def exact(self, *, scenarios: Sequence[str] | None = None, progress: bool | None = None) -> "xr.DataTree":
        """For two arms with a binary outcome: the metrics of `simulate`, with no Monte Carlo error."""
        from bayesbandit.trials.enumeration.exact import exact

        return exact(self, scenarios, progress)

    def analyze(
        self, data: Any, look: int | None = None, seed: int = 0, *, audit: bool | None = None
    ) -> "xr.DataTree":
        """A look at real data: a DataFrame or the path of a table. `look` counts from 1.

        An approximate posterior is audited by a refit unless that would take long. `audit` overrides this.
        """
        from bayesbandit.trials.observed.analysis import analyze

        return analyze(self, data, look, seed, audit)

    def arm_number(self, name: str, key: str) -> int:
        if name not in self.arms:
            raise ValueError(f"{key} names {brief(name)}, which is not an arm. {suggestion(name, self.arms)}")
        return self.arms.index(name)


def unstated_scales(model: Model) -> list[str]:
    """Where a stock prior is stated in part: the parameters with the outcome's units that it still needs."""
    given = {key for key, value in model.parameters.items() if value is not None}
    needs = {"beta": {"alpha"}, "mu": {"sigma", "kappa"}} if model.family in _WITH_UNITS else {}
    return [key for key, partners in needs.items() if partners & given and key not in given]


def _scaled_prior(design: Design) -> dict[str, Any]:
    """What a stock prior that is stated in part takes from the scenarios. One that is left out is flat."""
    family = design.model.family
    given = {key: value for key, value in design.model.parameters.items() if value is not None}
    stated = [scenario for scenario in design.scenarios.values() if scenario.fixed_means]
    alpha = given.get("alpha", 1)
    if not stated or not isinstance(alpha, int | float) or alpha <= 0:  # The family refuses that by name.
        return {}
    centre = statistics.fmean(stated[0].fixed_means or ())
    sds = [sd for scenario in stated for sd in np.ravel(scenario.sds or []).tolist() if sd > 0]
    planned: dict[str, Any] = {"mu": centre}
    if family == "gamma_poisson" and centre > 0:
        planned["beta"] = alpha / centre
    elif family == "gamma_exponential" and centre > 0:
        planned["beta"] = max(alpha - 1, alpha / 2) * centre
    elif sds:
        planned |= {"beta": alpha * min(sds) ** 2, "planned_sd": sds[0]}
    wanted = unstated_scales(design.model)
    if isinstance(mu := given.get("mu"), int | float) and sds and not given.keys() & {"sigma", "kappa"}:
        # A centre alone must be weak for every arm of every scenario: the least noisy, and the farthest out.
        reach = max(*sds, *(abs(mean - mu) for scenario in stated for mean in scenario.fixed_means or ()))
        weak = {"sigma": 100 * reach} if family == "normal" else {"kappa": min((min(sds) / reach) ** 2, 0.01)}
        planned, given, wanted = planned | weak, given | weak, [*wanted, *weak]
    if {"normal": "sigma", "linear": "prior_sd"}.get(family or "") in given and "noise_sd" not in given:
        wanted += ["planned_sd"] * ("planned_sd" not in given and "noise_sd" not in design.model.parameters)
    return {key: float(f"{planned[key]:.12g}") for key in wanted if key in planned}


def design_text(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise ValueError("it is over 4 MB, so it is not a design file.")
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return content.decode(encoding)


def load(path: str | os.PathLike[str], *, check: bool = True) -> Design:
    """Read and check a design file. This runs the Python files that it names as a `source` or `rule`."""
    file = Path(path)
    try:
        design = Design(**{"name": file.stem} | tomllib.loads(design_text(file)))
        design._folder = file.absolute().parent
        if check:
            with contextlib.suppress(f.AnalysisOnlyError):
                design.check()
    except OSError as error:
        raise ValueError(
            f"Cannot read {file}: {error.strerror}. `bayesbandit new` writes a design."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        order = "" if file.suffix.lower() == ".toml" else " The design file comes before any data or store."
        raise ValueError(f"{file} is not valid TOML in UTF-8: {error}.{order}") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error.__cause__
    return design
