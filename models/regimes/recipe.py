"""The model configuration: everything that determines a fit, apart from its data."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator
from pydantic_core import to_json

from regimes.constants import MAX_PANEL_SERIES, CriterionName, PriceFeature, get_series_name
from regimes.errors import RegimesError, format_names
from regimes.models import MODEL_TYPES, AllModelOptions
from regimes.models.criteria import CRITERIA, RegimeCriterion
from regimes.models.options import MAX_STATES, ColumnName
from regimes.stored import StoredModel
lazy from regimes.models.base import RegimeModel

if TYPE_CHECKING:  # Type checkers reject a computed Literal.
    ModelTypeName = str
else:
    ModelTypeName = Literal[tuple(MODEL_TYPES)]
RefitSchedule = Literal["yearly", "half_yearly", "quarterly", "monthly", "weekly"]

_MODEL_TYPES_BY_FIELD = {
    field: [kind for kind, options in MODEL_TYPES.items() if field in options.model_fields]
    for field in AllModelOptions.model_fields
}
# Stored keys are hashes of these fields, in this order.
_ALWAYS_HASHED_FIELDS = (
    "kind", "states", "features", "covariates", "window", "starts", "seed", "covariance", "jump_penalty", "refit",
    "signal",
)  # fmt: skip


class SignalRule(StoredModel):
    """The hysteresis rule that turns probabilities into a signal, which raises risk at once and lowers it slowly.

    With neither `lower_at` nor `hold`, the signal leaves the worst regime after 10 trading days below one probability,
    or immediately below another. The model sets these, and the other regimes' exits.
    With either, the same threshold and delay apply to every regime, and there is no immediate exit.

    Parameters
    ----------
    raise_at : float
        The entry threshold, as a probability.
    lower_at : float, optional
        The exit threshold, as a probability of at most `raise_at`. With only `hold`, it depends on the model.
    hold : int, optional
        The exit delay, in trading days. With only `lower_at`, it is 10.
    """

    model_config = ConfigDict(extra="forbid")

    raise_at: float = Field(
        default=0.65,
        gt=0,
        le=1,
        description="Entry threshold: the signal moves up to a regime when it or a worse one has this probability",
    )
    lower_at: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Exit threshold: a day counts towards `hold` when the signalled regime or a worse one has a lower "
        "probability. If only `hold` is set, it depends on the model. If neither is, each regime has its own default",
    )
    hold: int | None = Field(
        default=None,
        ge=1,
        le=252,
        description="Exit delay: consecutive trading days below `lower_at` before moving down; scaled to the bar size. "
        "If only `lower_at` is set, it is 10",
    )

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        if self.lower_at is not None and self.lower_at > self.raise_at:
            raise RegimesError(
                f"`lower_at` ({self.lower_at}) is above `raise_at` ({self.raise_at}). Lower it, or swap them.",
                reason="signal_thresholds_reversed",
                lower_at=self.lower_at,
                raise_at=self.raise_at,
            )
        return self


class Recipe(AllModelOptions):
    """A model configuration: how a model is fitted and refitted, and how its signal is derived.

    Every field has a default. Setting a field that the model type does not use is an error.

    Parameters
    ----------
    kind : str
        The model type: ``volatility_hmm``, ``student_hmm``, ``gaussian_hmm``, ``gaussian_mixture``, ``jump`` or
        ``switching_regression``.
    states : int or "auto"
        The number of regimes, from 2 to 10.
    by : {"volatility", "trend", "level", "correlation", "cycle", "quadrant", "cluster"}
        The regime criterion. It sets the defaults of `kind` and `states`.
        The criteria ``cycle``, ``quadrant`` and ``cluster`` are those of a `Panel`, and ``correlation`` of a `Basket`.
    growth, inflation : str or sequence of str, optional
        The series of each axis of a ``quadrant``. The first must rise with the axis.
    names : sequence of str, optional
        Custom regime names, lowest first.
    features, covariates, drivers : sequence of str, optional
        The columns that are observed, that scale the next return, and that change the transition probabilities.
    window : int
        The maximum number of training bars. The default, 5,000, is scaled up for intraday bars.
    refit : {"yearly", "half_yearly", "quarterly", "monthly", "weekly"}
        The schedule of walk-forward fits. For intraday bars, ``yearly`` is scaled to quarters or months.
    signal : SignalRule
        The thresholds and delay of the signal.
    starts : int, optional
        The number of optimizer initializations.
    seed : int
        The random seed of the initializations.
    covariance : {"full", "diag", "tied", "spherical"}
        The covariance structure of a Gaussian model.
    jump_penalty : float
        The jump model's penalty for each change of state.
    order : int
        The autoregressive order of a switching regression.
    switching_ar, switching_variance : bool
        Whether its autoregressive coefficients, and its residual variance, differ between regimes.
    """

    kind: ModelTypeName = Field(default="volatility_hmm", description="The model type")
    window: int = Field(default=5000, ge=36, le=1_000_000, description="A fit uses at most this many of the last bars")
    refit: RefitSchedule = Field(default="yearly", description="Refit at the first bar of each such period")
    signal: SignalRule = Field(default=SignalRule(), description="How the signal is derived from the probabilities")
    growth: tuple[ColumnName, ...] | None = Field(
        default=None,
        max_length=MAX_PANEL_SERIES,
        description="By `quadrant`: the series that measure growth. The first must rise with it, and the others' signs "
        "are fitted. Default: the series named `growth`",
    )
    inflation: tuple[ColumnName, ...] | None = Field(
        default=None,
        max_length=MAX_PANEL_SERIES,
        description="The same for inflation. Default: the series named `inflation`",
    )

    @field_validator("growth", "inflation", mode="before")
    @classmethod
    def _accept_one_name(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _apply_dependent_defaults(cls, fields: Any) -> Any:
        """Fill in the defaults that depend on `by` and on the number of `names`."""
        if not isinstance(fields, dict):
            return fields
        by, names = fields.get("by", "volatility"), fields.get("names")
        defaults = dict(CRITERIA[by].recipe_defaults) if by in get_args(CriterionName) else {}
        if isinstance(names, list | tuple) and 2 <= len(names) <= MAX_STATES:
            defaults["states"] = len(names)
        return defaults | fields

    @field_validator("states", mode="wrap")
    @classmethod
    def _validate_states(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Report one error, rather than one for each member of the union."""
        try:
            return validate(value)
        except ValidationError:
            raise RegimesError(
                f"Use a whole number from 2 to {MAX_STATES}, or auto", reason="invalid_state_count", limit=MAX_STATES
            ) from None

    @model_validator(mode="after")
    def _validate_criterion(self) -> Self:
        declaration = MODEL_TYPES[self.kind].declaration
        if self.by not in declaration.criteria:
            supported = [kind for kind, options in MODEL_TYPES.items() if self.by in options.declaration.criteria]
            raise RegimesError(
                f"A `{self.kind}` model cannot sort by {self.by}. Leave `kind` out, or set it to "
                f"{' or '.join(supported)}.",
                reason="unsupported_criterion",
                kind=self.kind,
                by=self.by,
                supported_kinds=supported,
            )
        variant = declaration.variants.get(self.by)
        for field, value in variant.fixed_fields.items() if variant else ():
            if getattr(self, field) != value:
                raise RegimesError(
                    f"A `{self.kind}` model by {self.by} cannot change `{field}`. Remove it.",
                    reason="field_fixed_by_criterion",
                    kind=self.kind,
                    by=self.by,
                    field=field,
                )
        return self

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.names and len(self.names) != self.states:
            raise RegimesError(
                f"There are {len(self.names)} `names`, but `states` is {self.states}. Leave `states` out.",
                reason="name_count_mismatch",
                name_count=len(self.names),
                states=self.states,
            )
        if self.names and len({name.casefold() for name in self.names}) < len(self.names):
            raise RegimesError(
                "Two of the `names` are the same. Give each regime a different name.",
                reason="duplicate_regime_names",
                names=self.names,
            )
        return self

    @model_validator(mode="after")
    def _reject_unused_fields(self) -> Self:
        for field, supported in _MODEL_TYPES_BY_FIELD.items():
            value = getattr(self, field)
            if (
                self.kind not in supported
                and field not in self.criterion.extra_fields
                and value not in (Recipe.model_fields[field].default, ())
            ):
                raise RegimesError(
                    f"A `{self.kind}` model cannot use `{field}` (got {value!r}). Remove it, or set `kind` to "
                    f"{' or '.join(supported)}.",
                    reason="unsupported_recipe_field",
                    kind=self.kind,
                    field=field,
                    supported_kinds=supported,
                )
        return self

    @model_validator(mode="after")
    def _validate_quadrant_series(self) -> Self:
        names = [*(self.growth or ()), *(self.inflation or ())]
        if names and "growth" not in self.criterion.extra_fields:
            raise RegimesError(
                f"A model by {self.by} cannot use `growth` or `inflation`. Remove them, or set `by` to quadrant.",
                reason="unsupported_recipe_field",
                by=self.by,
                field="growth" if self.growth else "inflation",
            )
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise RegimesError(
                f"`growth` and `inflation` name {format_names(repeated)} twice. Name each series once.",
                reason="repeated_quadrant_series",
                series=repeated,
            )
        return self

    @property
    def criterion(self) -> RegimeCriterion:
        """The definition of the regime criterion `by`."""
        return CRITERIA[self.by]

    @property
    def algorithm_version(self) -> int:
        """The current version of the model type's fitting algorithm."""
        return MODEL_TYPES[self.kind].declaration.get_algorithm_version(self.by)

    def get_model_class(self) -> type[RegimeModel]:
        """Return the model class for `kind` and `by`."""
        return MODEL_TYPES[self.kind].declaration.get_model_class(self.by)

    def to_base_recipe(self) -> Recipe:
        """Return a `Recipe` without the fields that a subclass adds."""
        return Recipe(**{field: getattr(self, field) for field in Recipe.model_fields})

    def validate_columns(self, inputs: Collection[str]) -> None:
        """Raise `RegimesError` if the recipe names a column that is neither a price feature nor one of `inputs`.

        Parameters
        ----------
        inputs : collection of str
            The names of the market's inputs.
        """
        price_features = get_args(PriceFeature) if self.criterion.needs_price else ()
        for field in ("features", "covariates", "drivers"):
            for column in getattr(self, field) or ():
                series = get_series_name(column)
                is_price_feature = series in price_features and column.partition(":lag_")[0] == series
                if not (is_price_feature or series in inputs):
                    available = (*price_features, *inputs)
                    raise RegimesError(
                        f"`{field}` names `{column}`, which the data does not have. Use one of "
                        f"{format_names(available, 30)}; an input may take a transform, as in `ted:level`.",
                        "unknown_column",
                        field=field,
                        column=column,
                        available=available,
                    )

    def to_canonical_json(self, **dump_options: Any) -> bytes:
        """Return the JSON that keys are hashed from, given options for `model_dump`.

        A field that was added after the first release is included only if it differs from its default, so adding a
        field does not change stored keys.

        Parameters
        ----------
        **dump_options
            Keyword arguments of `model_dump`.
        """
        values, fields = self.model_dump(mode="json", **dump_options), Recipe.model_fields
        changed = [
            name for name in fields.keys() - _ALWAYS_HASHED_FIELDS if getattr(self, name) != fields[name].default
        ]
        order = (*_ALWAYS_HASHED_FIELDS, *sorted(changed), *(name for name in values if name not in fields))
        return to_json({name: values[name] for name in order if name in values})
