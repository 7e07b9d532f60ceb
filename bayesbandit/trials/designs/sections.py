"""The tables of a design file, each with the checks that need no other table."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import ConfigDict, PlainValidator, model_validator

from bayesbandit.checks import brief
from bayesbandit.trials.designs import fields as f
from bayesbandit.trials.designs.fields import KEY, Section

RULES = ("equal", "fixed", "thompson", "flgi", "controlled_flgi", "crdp", "play_the_winner", "dbcd", "policy")
# A key that only these rules read would otherwise be ignored in silence.
_RULE_KEYS = {
    "ratios": ("fixed",),
    "block": ("equal", "fixed"),
    "strata": ("equal", "fixed"),
    "target": ("dbcd",),
    "gamma": ("dbcd",),
    "urn": ("play_the_winner",),
    "randomisation": ("crdp",),
    "least": ("crdp",),
    "policy": ("policy",),
    "options": ("policy",),
}
_NEVER_CROSSED = {f"{KEY}.superiority": 1.0, f"{KEY}.inferiority": 0.0}


class Model(Section):
    """A stock `family` with its parameters as further keys, or a `source`: "file.py:name" or PyMC models."""

    model_config = ConfigDict(extra="allow")

    family: f.Text | None = None
    """A stock model of `bb.arms`, with its parameters as further keys. Regressions get an intercept."""
    source: Any = None
    """ "file.py:name": one arm's PyMC model, a mapping of the arms to models, a joint model with the arms in
    the same order, or a function that returns one of these."""
    time: f.Text | None = None
    """The feature of the model's context that holds time: 0 at the first patient and 1 at the last possible
    one."""
    scaled: f.Texts | None = None
    """Filled in for you: the parameters that were taken from the scenarios."""

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.family is None:
            for key in self.parameters:
                raise ValueError(f"{KEY}.{key} is not a known key without a family. {self.hint(key)}")
        for key, value in self.parameters.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                f.named(f.number())({key: value})
        if (self.family is None) == (self.source is None):
            raise ValueError(f'{KEY} needs either family = "beta_bernoulli" or source = "file.py:name".')
        return self


def _counts(value: Any) -> list[int]:
    if isinstance(value, Mapping):
        if not {"every", "to"} <= set(value) <= {"start", "every", "to"}:
            raise ValueError(f"{KEY} must be a list, or {{ start = 50, every = 10, to = 200 }}.")
        every, last = (f.whole()(value[key]) for key in ("every", "to"))
        steps = range(f.whole(most=last)(value.get("start", every)), last, every)
        return [*(f.listed(int)(steps) if steps else []), last]
    return f.listed(f.whole())(value if f.is_list(value) else [value])


Counts = Annotated[list[int], PlainValidator(_counts)]


class Looks(Section):
    outcomes: Counts | None = None
    """Patients with an outcome, or lost, at each look."""
    dates: Annotated[list[float], PlainValidator(f.listed(f.positive))] | None = None
    """In the unit of `accrual`, from the start of enrolment."""
    events: Counts | None = None
    """Uncensored times, or binary outcomes of 1. If too few ever come, the look follows the last outcome."""
    randomised: Counts | None = None
    """Patients enrolled by each look of `outcomes`. By default the same, or what a scenario's `accrual` and
    `delay` make it."""
    size: f.Count | None = None
    """The most patients to enrol; needed with `dates` and `events`."""

    @property
    def by(self) -> str:
        return next(key for key in ("outcomes", "dates", "events") if getattr(self, key))

    @property
    def schedule(self) -> list[Any]:
        return getattr(self, self.by)

    @property
    def count(self) -> int:
        return len(self.schedule)

    @property
    def largest(self) -> int:
        """The most patients that the trial can enrol."""
        return self.size or (self.randomised or self.schedule)[-1]

    @property
    def planned(self) -> list[int]:
        """The patients enrolled by each look; where the calendar decides that, a guide to them."""
        if self.outcomes:
            return self.randomised or self.outcomes
        return [max(round(self.largest * step / self.schedule[-1]), 1) for step in self.schedule]

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if sum(bool(times) for times in (self.outcomes, self.dates, self.events)) != 1:
            raise ValueError(f"{KEY} needs exactly one of outcomes, dates and events.")
        for earlier, later in pairwise(self.schedule):
            if later <= earlier:
                raise ValueError(
                    f"{KEY}.{self.by} must rise from look to look, but {later:g} follows {earlier:g}. "
                    "Give running totals."
                )
        if not self.outcomes and (self.size is None or self.randomised):
            raise ValueError(f"{KEY}.{self.by} needs size, the most patients to enrol, and no randomised.")
        if self.randomised and self.outcomes:
            if len(self.randomised) != self.count:
                raise ValueError(
                    f"{KEY}.randomised has {len(self.randomised)} values, but there are {self.count} looks."
                )
            for look, (enrolled, seen) in enumerate(zip(self.randomised, self.outcomes, strict=True)):
                least = max(seen, self.randomised[look - 1] if look else 0)
                if enrolled < least:
                    raise ValueError(
                        f"{KEY}.randomised is {enrolled} at look {look + 1}, but must be at least {least}: "
                        "it never falls, and includes every patient with an outcome."
                    )
        if self.size and self.outcomes and self.size != (self.randomised or self.outcomes)[-1]:
            raise ValueError(f"{KEY}.size is {self.size}, but the last look sets the size. Remove size.")
        if self.events and self.events[-1] > self.largest:
            raise ValueError(f"{KEY}.events reaches {self.events[-1]}, above size = {self.size}.")
        return self


class Allocation(Section):
    rule: Annotated[str, PlainValidator(f.one_of(*RULES))] = "equal"
    """What sets the arms' weights at each look."""
    power: Annotated[Any, PlainValidator(f.one_of("n/2N", otherwise=f.one_or_listed(f.number(0, 50))))] = 1.0
    """For "thompson": the power of P(best). With "n/2N", it is the outcomes so far over twice the largest
    size."""
    floor: f.Chance = 0.0
    """The least share of an open arm. Limits that cannot be met are refused."""
    cap: f.Chance = 1.0
    """The greatest share of an open arm."""
    control_share: Annotated[Any, PlainValidator(f.one_of("sqrt", "match", otherwise=f.chance))] = None
    """A number; "sqrt", for √k / (√k + k) with k other open arms; or "match", for the largest weight of the
    others."""
    discount: Annotated[float, PlainValidator(f.number(0, 0.9999))] = 0.99
    """For "flgi" and "controlled_flgi": that of the Gittins index."""
    ratios: Annotated[list[float], PlainValidator(f.listed(f.positive))] | None = None
    """For "fixed": a weight for each arm."""
    block: f.Count | None = None
    """For "equal" and "fixed": the length of permuted blocks while all arms are open. A new block starts
    whenever an arm leaves or opens."""
    strata: f.Texts | None = None
    """With `block`: a list of covariates. Each combination of their values has its own blocks."""
    target: Annotated[str, PlainValidator(f.one_of("neyman", "rsihr"))] = "rsihr"
    """For "dbcd": "rsihr" (√success rate) or "neyman" (standard deviation)."""
    gamma: Annotated[float, PlainValidator(f.number(0, 20))] = 2.0
    """For "dbcd": how hard the shares are pulled towards the target."""
    urn: f.Positive = 1.0
    """For "play_the_winner": the balls of each arm at first."""
    randomisation: Annotated[float, PlainValidator(f.number(0.5, 1))] = 0.9
    """For "crdp": the chance of the favoured arm."""
    least: Annotated[int, PlainValidator(f.whole(0))] | None = None
    """For "crdp": the patients that each arm should reach; by default 15% of the size."""
    policy: Any = None
    """For "policy": a name such as "UCB1" or "EpsilonGreedy(epsilon=0.2)", or "file.py:name"."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """For "policy": a table of its arguments, which a class in "file.py:name" gets too."""

    @property
    def adaptive(self) -> bool:
        """Whether outcomes move the shares."""
        return self.rule not in ("equal", "fixed")

    @model_validator(mode="after")
    def _fits_its_rule(self) -> Self:
        for key, rules in _RULE_KEYS.items():
            if key in self.model_fields_set and self.rule not in rules:
                raise ValueError(f'{KEY}.{key} does nothing under "{self.rule}". Set rule = "{rules[0]}".')
        if "rule" not in self.model_fields_set and (keys := {"power", "discount"} & self.model_fields_set):
            raise ValueError(f'{KEY}.{keys.pop()} needs a rule. Add, for example, rule = "thompson".')
        for rule, key in (("fixed", "ratios"), ("policy", "policy")):
            if self.rule == rule and getattr(self, key) is None:
                raise ValueError(f'{KEY}.{key} is missing, and rule = "{rule}" needs it.')
        if self.floor > self.cap:
            raise ValueError(f"{KEY}.floor is {self.floor:g}, above the cap of {self.cap:g}. Lower it.")
        if self.control_share in (0, 1):
            raise ValueError(f"{KEY}.control_share must be above 0 and below 1, not {self.control_share:g}.")
        if self.control_share is not None and self.rule in ("controlled_flgi", "fixed"):
            raise ValueError(f'{KEY}.control_share is already set by rule = "{self.rule}". Remove it.')
        if self.strata and not self.block:
            raise ValueError(f"{KEY}.strata needs block, the length of each stratum's permuted blocks.")
        if self.block and (self.floor or self.cap < 1 or self.control_share):
            raise ValueError(f"{KEY}.block fixes the shares. Remove floor, cap and control_share.")
        return self


class Equivalence(Section):
    margin: f.Positives
    """The largest difference, either way, that counts as none."""
    probability: f.Chances
    """What the chance of a difference within the margin must exceed."""


class Futility(Section):
    margin: f.Numbers
    """The least benefit that is worth having."""
    probability: f.Chances
    """What the chance of a smaller benefit must exceed."""
    binding: f.Flag = False
    """Whether calibration may count on the stop being obeyed."""


class Predictive(Section):
    """Thresholds on the chance that the last look's test would be passed."""

    success: f.Chances | None = None
    """Enrolment closes if the chance, for the patients enrolled so far, is above this."""
    futility: f.Chances | None = None
    """The trial stops if the chance, at the largest size under the present shares, is below this."""
    binding: f.Flag = False
    """Whether calibration may count on the stop for futility being obeyed."""
    draws: Annotated[int, PlainValidator(f.whole(20, 100_000))] = 200
    """The futures drawn at each look of a simulated trial."""


class Stopping(Section):
    superiority: f.Chances | None = None
    """A claim is made above this P(better than control) or, with no control, P(best). `{ final = 0.975 }`
    tests at the last look only."""
    inferiority: f.Chances | None = None
    """An arm is dropped below this value of the same. With no control, it is at most 1/K for K arms."""
    equivalence: Equivalence | None = None
    """Drops an arm that is like the control or, with no control, stops once all arms are alike."""
    futility: Futility | None = None
    """Drops an arm that is unlikely to gain enough. It needs a control."""
    on_superiority: Annotated[str, PlainValidator(f.one_of("stop", "continue", "promote"))] = "stop"
    """ "stop", "continue" or "promote"."""
    margin: Annotated[float, PlainValidator(f.number())] | None = None
    """What "better than control" must exceed. A benefit of -0.1 tests non-inferiority."""
    scale: Annotated[str, PlainValidator(f.one_of("difference", "ratio"))] = "difference"
    """ "difference", or "ratio": all margins are then ratios of an arm's mean to the control's. With `better
    = "lower"`, 1.25 tests non-inferiority. Equivalence is from 1/margin to margin."""
    predictive: Predictive | None = None
    """Thresholds on the chance that some arm will pass the last look's `superiority`."""
    keep: Annotated[Any, PlainValidator(f.one_or_listed(f.whole()))] = None
    """At most this many arms besides the control go on, ranked by P(best)."""
    select: Annotated[
        Any, PlainValidator(f.one_of("winner", "best", "control", otherwise=f.listed(f.text)))
    ] = "winner"
    """The choice of a trial with no winner: "winner" (none), "best", "control", or a list of arms in order of
    preference."""
    rule: Any = None
    """A rule of your own: "file.py:name", or in Python the function itself."""

    @property
    def no_effect(self) -> float:
        """The margin at which two arms are alike."""
        return 1.0 if self.scale == "ratio" else 0.0

    @property
    def claim_margin(self) -> float:
        return self.no_effect if self.margin is None else self.margin

    def bar(self, control: Any, sign: float) -> Any:
        """The mean that an arm must pass for a claim against a control with this mean to be true."""
        return control * self.claim_margin if self.scale == "ratio" else control + sign * self.claim_margin

    def by_look(self) -> dict[str, Any]:
        """Every setting that may have one value for each look, by its key."""
        settings = {key: getattr(self, key) for key in ("superiority", "inferiority", "keep")}
        for name in ("equivalence", "futility", "predictive"):
            settings |= {f"{name}.{key}": value for key, value in getattr(self, name) or ()}
        return settings


def listed_by_look(table: Any, looks: int, key: str = KEY) -> Any:
    """The stopping rules, with a list in place of each `{ interim, final }`."""
    if not isinstance(table, Mapping):
        return table
    if key == KEY or not {"interim", "final"} & set(table):
        return {name: listed_by_look(value, looks, f"{key}.{name}") for name, value in table.items()}
    values = ({"interim": _NEVER_CROSSED[key]} if key in _NEVER_CROSSED else {}) | dict(table)
    if set(values) != {"interim", "final"}:
        raise ValueError(f"{key} must be written {{ interim = ..., final = ... }}, not {brief(table)}.")
    return [values["interim"]] * (looks - 1) + [values["final"]]


class Platform(Section):
    opens: Annotated[dict[str, int], PlainValidator(f.named(f.whole()))]
    """`{ "new arm" = 2 }`: the arm takes patients after that look. Until it does, the trial goes on, if need
    be with the control alone."""
    controls: Annotated[str, PlainValidator(f.one_of("concurrent", "all"))] = "concurrent"
    """ "concurrent" compares two arms on the patients enrolled since both were open; "all" uses every
    patient."""


class Inference(Section):
    rerandomisations: Annotated[int, PlainValidator(f.whole(19, 100_000))] | None = None
    """Runs each trial again this often on the same outcomes in the same order, for a one-sided test of each
    arm against the control. It gives the metric `rerandomisation_rejected`, and `p_value` in `analyze`."""
    level: f.Chance = 0.025
    """The level of that test."""
    weighted: f.Flag = False
    """Adds means weighted by 1 / chance (`ipw_bias`, `ipw_coverage`, ...) and by 1 / √chance
    (`stabilised_bias`, ...), with sandwich intervals."""


def _outcome(value: Any) -> float:
    return float(value) if isinstance(value, bool) else f.number()(value)


OutcomeValues = Annotated[dict[str, float], PlainValidator(f.named(_outcome))]
_Spellings = Annotated[
    dict[str, Any], PlainValidator(f.named(f.one_of("lost", "pending", otherwise=_outcome)))
]


def _columns(value: Any) -> Any:
    if isinstance(value, Mapping):
        return f.named(f.text)(value)
    if not f.is_list(value):
        raise ValueError(f"{KEY} must list columns, or map features to columns, not {brief(value)}.")
    return f.listed(f.text)(value) if len(value) else None


class Data(Section):
    """The names of a data file's columns, and what settles its ambiguities."""

    arm: f.Text = "arm"
    """The column of arms."""
    outcome: f.Text = "outcome"
    """The column of outcomes. A blank one is pending."""
    values: _Spellings | None = None
    """A map from the outcome's spellings to numbers, or to "lost" or "pending"."""
    id: f.Text | None = None
    """A column in which each patient may appear once. By default any with a name such as id or subject."""
    enrolled: f.Text | None = None
    """A date or number that puts patients in order; by default the rows' order."""
    covariates: Annotated[Any, PlainValidator(_columns)] = None
    """A column for each feature, as a list or `{ feature = "column" }`; by default the features' names. It is
    refused if the model has no features."""
    event: f.Text | None = None
    """Yes where the outcome is the time of an event, and no where it is censored. By default a column called
    event, if there is one and the times are exponential or Weibull."""
    censored: f.Text | None = None
    """Yes where the outcome is a time at which the event had not yet happened. By default a column called
    censored, if there is one and the outcome is not binary or ordinal."""
    lost: f.Text | None = None
    """Yes where the patient has no outcome, and none is awaited. By default a column called lost, if there is
    one."""
    probability: f.Text | None = None
    """The chance that the patient had of the arm given, for weighted estimates."""
    ignore: f.Texts | None = None
    """Columns that are no id, count or flag of events, though they look like one, such as a body's weight."""
    decimal: f.Text | None = None
    """ "." or ",", where the file leaves that ambiguous."""
    dates: f.Text | None = None
    """ "day-first", "month-first" or "year-first", likewise."""
    sheet: f.Text | None = None
    """The sheet of a workbook, where several have the columns."""

    @property
    def numbers(self) -> dict[str, float | None]:
        """`values`, with None for the spellings that stand for no outcome."""
        return {word: None if isinstance(x, str) else x for word, x in (self.values or {}).items()}

    def spelling(self, outcome: float) -> str | float:
        return next((word for word, x in self.numbers.items() if x == outcome), outcome)
