"""The declaration and the recipe fields of each model type.

The model classes are imported lazily, so that a client can validate recipes without Numba.
"""

from typing import Self

from pydantic import Field, model_validator

from regimes.errors import RegimesError
from regimes.models.options import (
    CovarianceOptions,
    CovariateOptions,
    DriverOptions,
    ModelDeclaration,
    ModelOptions,
    ModelVariant,
)
lazy from regimes.models.correlation_hmm import CorrelationModel
lazy from regimes.models.gaussian_hmm.model import GaussianHmmModel
lazy from regimes.models.gaussian_mixture import GaussianMixtureModel
lazy from regimes.models.jump.model import JumpModel
lazy from regimes.models.level_regression import LevelModel
lazy from regimes.models.panel.cluster import ClusterModel, MixtureClusterModel
lazy from regimes.models.panel.cycle import CycleModel
lazy from regimes.models.panel.quadrant import QuadrantModel
lazy from regimes.models.student_hmm import StudentHmmModel
lazy from regimes.models.switching_regression import SwitchingRegressionModel
lazy from regimes.models.trend_hmm import TrendModel
lazy from regimes.models.volatility_hmm.model import VolatilityHmmModel

MAX_HISTORIES = 256  # A switching regression has one hidden state for each sequence of `order + 1` regimes.


class VolatilityHmmOptions(DriverOptions):
    declaration = ModelDeclaration(
        "volatility_hmm", "Volatility HMM", lambda: VolatilityHmmModel, algorithm_version=2, criteria=("volatility",)
    )


class StudentHmmOptions(CovariateOptions):
    declaration = ModelDeclaration(
        "student_hmm",
        "Student-t hidden Markov model",
        lambda: StudentHmmModel,
        algorithm_version=1,
        criteria=("volatility", "trend", "correlation", "cycle", "quadrant"),
        variants={
            "cycle": ModelVariant(lambda: CycleModel, {"states": 2, "covariates": None, "starts": None}),
            "quadrant": ModelVariant(
                lambda: QuadrantModel, {"states": 4, "features": None, "covariates": None, "starts": None}
            ),
            "trend": ModelVariant(lambda: TrendModel, {"features": None}, revision=1),
            "correlation": ModelVariant(lambda: CorrelationModel, {"features": None, "states": 3}),
        },
    )


class GaussianHmmOptions(CovarianceOptions, DriverOptions):
    declaration = ModelDeclaration(
        "gaussian_hmm",
        "Gaussian hidden Markov model",
        lambda: GaussianHmmModel,
        algorithm_version=1,
        criteria=("volatility", "trend", "cluster"),
        variants={"cluster": ModelVariant(lambda: ClusterModel, {})},
    )


class GaussianMixtureOptions(CovarianceOptions):
    declaration = ModelDeclaration(
        "gaussian_mixture",
        "Gaussian mixture",
        lambda: GaussianMixtureModel,
        algorithm_version=1,
        criteria=("volatility", "trend", "cluster"),
        variants={"cluster": ModelVariant(lambda: MixtureClusterModel, {})},
    )


class JumpOptions(CovariateOptions):
    declaration = ModelDeclaration("jump", "Jump model", lambda: JumpModel, algorithm_version=1)

    jump_penalty: float = Field(
        default=50.0, ge=0, le=1e6, description="The jump model's penalty for each change of state"
    )


class SwitchingRegressionOptions(DriverOptions):
    declaration = ModelDeclaration(
        "switching_regression",
        "Switching regression",
        lambda: SwitchingRegressionModel,
        algorithm_version=1,
        criteria=("volatility", "trend", "level"),
        variants={
            "level": ModelVariant(
                lambda: LevelModel,
                {"features": None, "drivers": None, "switching_ar": False, "switching_variance": True},
            )
        },
    )

    order: int = Field(default=0, ge=0, le=7, description="The autoregressive order of a switching regression")
    switching_ar: bool = Field(
        default=True, description="Whether a switching regression's autoregressive coefficients differ between regimes"
    )
    switching_variance: bool = Field(
        default=True, description="Whether a switching regression's residual variance differs between regimes"
    )

    @model_validator(mode="after")
    def _validate_history_count(self) -> Self:
        if self.by != "level" and self.states != "auto":
            validate_history_count(self.states, self.order)
        return self


def validate_history_count(states: int, order: int) -> None:
    """Raise `RegimesError` if a switching regression would have more than `MAX_HISTORIES` hidden states."""
    if (history_count := states ** (order + 1)) > MAX_HISTORIES:
        raise RegimesError(
            f"{states} regimes with an `order` of {order} need {history_count:,} hidden states, and the limit is "
            f"{MAX_HISTORIES}. Lower `states` or `order`.",
            "too_many_states",
            states=states,
            order=order,
            hidden_state_count=history_count,
            limit=MAX_HISTORIES,
        )


class AllModelOptions(
    VolatilityHmmOptions,
    StudentHmmOptions,
    GaussianHmmOptions,
    GaussianMixtureOptions,
    JumpOptions,
    SwitchingRegressionOptions,
):
    """The recipe fields of every model type. A model type is registered by adding its options class as a base."""


MODEL_TYPES: dict[str, type[ModelOptions]] = {
    options.declaration.name: options for options in AllModelOptions.__bases__ if issubclass(options, ModelOptions)
}
