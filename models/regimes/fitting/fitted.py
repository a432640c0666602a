"""The fitted model, as it is stored and exported."""

import operator
from typing import Any

import numpy as np
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from regimes.arrays import Vector
from regimes.constants import DEFAULT_EXIT_DELAY
from regimes.data import Market
from regimes.errors import Note, RegimesError
from regimes.fitting.keys import compute_fit_key
from regimes.fitting.regime_transitions import compute_regime_transitions
from regimes.fitting.signal_thresholds import SignalThresholds
from regimes.models.base import RegimeModel
from regimes.models.estimator_adapter import EstimatorAdapter
from regimes.notes import NoteModel
from regimes.recipe import Recipe, SignalRule
from regimes.reporting.reportable import Reportable
from regimes.results import Checkpoint
from regimes.results.bar_time import BarTime
from regimes.results.description import Diagnostics, InputUse, StateSummary, Transitions
from regimes.stored import StoredModel
lazy from regimes.fitting.fit_report import build_fit_report, plot_fit_regimes, plot_in_sample_history
lazy from regimes.reporting.report import Report


class Fit(StoredModel, NoteModel, Reportable):
    """A fitted regime model, as returned by `regimes.fit`.

    `model_dump_json` serializes it without loss, and `Fit.model_validate_json` loads it.
    """

    recipe: Recipe
    states: list[str] = Field(description="The regime names, in ascending order of the recipe's criterion `by`")
    features: list[str] = Field(description="The observed columns: the return, other price features, then inputs")
    covariates: list[str] = Field(description="Columns whose last value affects the next bar's return or regime")
    closing: dict[str, float | None] = Field(default={}, description="Each covariate at the last training close")
    inputs: dict[str, InputUse] = Field(description="The inputs that `features` and `covariates` are derived from")
    basket_assets: list[str] = Field(default=[], description="The assets, if the market is a basket")
    bar: str | None = Field(default=None, exclude_if=operator.not_, description="The length of intraday bars")
    timezone: str | None = Field(default=None, exclude_if=operator.not_, description="The zone of their time of day")
    periods_per_year: float = Field(description="252 for daily bars, 365 for a 24/7 market, 52 weekly, 12 monthly")
    # Release 0.1 used 0.75 on every market, and did not store it.
    leverage: float = Field(
        default=0.75, description="The response of `fast_range` to negative returns; negative if it responds to rises"
    )
    skips_zero_returns: bool = Field(description="Whether an unchanged close is treated as a bar without trading")
    trained_from: BarTime = Field(description="The first bar whose return was fitted")
    trained_through: BarTime = Field(description="The last training bar")
    periods: int = Field(description="The number of training bars")
    fingerprint: str = Field(description="Hash of the training dates and features")
    algorithm_version: int | None = Field(
        default=None, description="The version of the fitting algorithm; null if the fit predates these versions"
    )
    parameters: SerializeAsAny[RegimeModel] = Field(
        description="The fitted parameters, in the data's units. Their fields depend on the model type"
    )
    diagnostics: Diagnostics
    summaries: list[StateSummary]
    label_transitions: list[list[float]] | None = Field(
        description="Transition frequencies of the training labels, for a model type with independent states"
    )
    familiar: dict[str, tuple[float, float]] = Field(
        description="Each feature's training mean, and its largest smoothed deviation from that mean"
    )
    deviations: dict[str, float] = Field(
        default={}, description="Each feature's and covariate's training standard deviation; empty from release 0.2.0"
    )
    longest_unchanged: int = Field(description="The longest run of unchanged closes in training")
    problems: list[Note] = Field(description="The fit checks that failed; empty if the fit is sound")
    notes: list[Note] = Field(description="Data that was excluded from the fit, and warnings")

    @field_validator("parameters", mode="before")
    @classmethod
    def _parse_parameters(cls, value: Any, info: ValidationInfo) -> Any:
        if "recipe" not in info.data:
            raise ValueError("`parameters` cannot be read without a valid recipe")
        return info.data["recipe"].get_model_class().model_validate(value)

    @property
    def key(self) -> str:
        """The identifier of this fit, derived from its recipe, training data and algorithm version."""
        return compute_fit_key(self.recipe, self.fingerprint, self.algorithm_version)

    @property
    def risk_order(self) -> list[int]:
        """The regime indices, from the lowest risk to the highest."""
        criterion = self.recipe.criterion
        return list(criterion.risk_order or sorted(range(len(self.states)), reverse=criterion.lowest_is_worst))

    @property
    def worst_index(self) -> int:
        """The index of the regime with the highest risk: `stress`, `bear` or `high`."""
        return self.risk_order[-1]

    def get_covariates(self, checkpoint: Checkpoint | None) -> Vector:
        """Return the values of `covariates` at a close.

        Parameters
        ----------
        checkpoint : Checkpoint or None
            A filter state of this fit. None selects the last training close.

        Returns
        -------
        (C,) array
            NaN where a value is missing.
        """
        if checkpoint and checkpoint.fit_key != self.key:
            raise RegimesError(
                f"`checkpoint.fit_key` is {checkpoint.fit_key!r}, but this fit's key is {self.key!r}. "
                "Filter the market with this fit to get its checkpoint.",
                "checkpoint_mismatch",
                checkpoint_key=checkpoint.fit_key,
                fit_key=self.key,
            )
        values = checkpoint.features.values if checkpoint else self.closing
        return np.array([values.get(name) for name in self.covariates], np.float64)

    def transitions(self, steps: int = 1, checkpoint: Checkpoint | None = None) -> Transitions:
        """Return the transition probabilities between regimes.

        Parameters
        ----------
        steps : int
            The horizon, in bars.
        checkpoint : Checkpoint, optional
            The close from which `current_matrix` starts, and at which time-varying probabilities are evaluated. Without
            it, `current_matrix` is None and they are evaluated at the last training close.

        Returns
        -------
        Transitions
            The current and long-run matrices, the stationary distribution and the expected durations in bars.
        """
        covariates = dict(zip(self.covariates, self.get_covariates(checkpoint).tolist(), strict=True))
        day, filter_state = (checkpoint.day, checkpoint.carried) if checkpoint else (self.trained_through, None)
        return compute_regime_transitions(
            self.parameters, self.states, steps, day, covariates, self.label_transitions, filter_state, self.deviations
        )

    def get_signal_thresholds(self) -> SignalThresholds:
        """Return the signal's thresholds and delays for each regime.

        Returns
        -------
        SignalThresholds
            The recipe's `signal`, with the model's defaults filled in.
        """
        return SignalThresholds.from_rule(self.recipe.signal, self.parameters, len(self.states), self.periods_per_year)

    def signal_rule(self) -> SignalRule:
        """Return the entry threshold, exit threshold and exit delay in effect for the worst regime.

        Returns
        -------
        SignalRule
            The recipe's rule, with its defaults filled in. `get_signal_thresholds` has the complete rule.
        """
        rule, exit_threshold = self.recipe.signal, self.get_signal_thresholds().exit[-1]
        return rule.model_copy(update={"lower_at": exit_threshold, "hold": rule.hold or DEFAULT_EXIT_DELAY})

    def build_report(self) -> Report:
        """Return the summary and the tables, independent of the output format."""
        return build_fit_report(self)

    def plot(self, market: Market | None = None) -> Any:
        """Plot the regimes.

        Parameters
        ----------
        market : Market, optional
            A market whose closes are coloured by regime. Without it, the figure compares the regimes' statistics.

        Returns
        -------
        plotly.graph_objects.Figure
        """
        return plot_fit_regimes(self) if market is None else plot_in_sample_history(self, market)

    def estimator(self) -> Any:
        """Return the fit as a scikit-learn-style estimator.

        Returns
        -------
        estimator
            An object with `predict`, `predict_proba` and `filter_proba`, which take the rows of `feature_frame`. For
            a Gaussian model without drivers, it is a `regimes.GaussianHMM` or `regimes.GaussianMixture`.
        """
        return self.parameters.to_estimator() or EstimatorAdapter(
            self.parameters, tuple(self.features), tuple(self.covariates)
        )
