"""The former names under which pickles of earlier releases refer to the library's classes."""

from dataclasses import fields
from typing import Any

from regimes.pickle_importer import FormerNames
lazy from regimes.chains.patterns import DirectionForecast
lazy from regimes.components.emissions.covariate_dynamics import CovariateDynamics
lazy from regimes.components.emissions.gaussian import NormalReturnDistribution
lazy from regimes.components.emissions.returns import ScaledReturns, SkewedReturnDistribution
lazy from regimes.components.emissions.skewed_t import SkewedT
lazy from regimes.components.emissions.student_t import StudentFeature
lazy from regimes.components.predictive import PredictiveDistribution
lazy from regimes.components.transitions.covariate_dependent import TransitionCoefficients
lazy from regimes.data.basket_index import BasketIndex
lazy from regimes.data.checks import CheckedSeries
lazy from regimes.data.features import Features
lazy from regimes.data.market import Bars, Input, Market
lazy from regimes.estimators.base_hmm import StrictConvergenceMonitor
lazy from regimes.estimators.regression_summary import RegressionSummary
lazy from regimes.evaluation.history import Refit
lazy from regimes.filtering.causal_filter import FitSegment, Track
lazy from regimes.markov.base import StateClass
lazy from regimes.markov.chain import MarkovChain
lazy from regimes.markov.state_reduction import FirstExit, FirstPassage
lazy from regimes.models.estimator_adapter import EstimatorAdapter
lazy from regimes.models.gaussian_hmm.model import GaussianHmmModel
lazy from regimes.models.gaussian_mixture import GaussianMixtureModel
lazy from regimes.models.jump.model import JumpModel
lazy from regimes.models.level_regression import LevelAutoregression, LevelModel
lazy from regimes.models.student_hmm import StudentHmmModel
lazy from regimes.models.switching_regression import SwitchingRegressionModel
lazy from regimes.models.trend_hmm import TrendModel
lazy from regimes.models.volatility_hmm.emissions import VolatilityProxy, _sum_by_level
lazy from regimes.models.volatility_hmm.model import VolatilityHmmModel
lazy from regimes.models.volatility_hmm.returns import ReturnEquation
lazy from regimes.models.volatility_hmm.transitions import VolatilityDriverEffect, VolatilityDynamics
lazy from regimes.portfolio.covariance_filter import CovarianceFilterState, CovarianceMoments
lazy from regimes.portfolio.risk import IndexShocks, JointReturnDistribution
lazy from regimes.portfolio.universes import Universe
lazy from regimes.results.anomalies import Anomaly, AnomalyCheckpoint, AnomalyDetectorState
lazy from regimes.results.comparison import ComparedValue
lazy from regimes.results.filter_state import (
    AssetIndexState,
    BasketIndexState,
    Checkpoint,
    CloseTimingState,
    FeatureState,
    IndexScale,
    InputFeatureState,
    PriceFeatureState,
    StateRun,
)
lazy from regimes.results.recipe_ranking import RankedRecipe, Ranking
lazy from regimes.results.regime_estimate import FeatureContribution, Novelty, RegimeEstimate, Segment
lazy from regimes.results.risk_validation import (
    Breach,
    BreachStatistics,
    Calibration,
    CalibrationBand,
    HorizonValidation,
    HypothesisTest,
    Residuals,
    TailValidation,
    Validation,
)
lazy from regimes.results.what_if import SignalThreshold, WhatIfScenario

FORMER_NAMES: FormerNames = {
    "estimators.regression_summary": lambda: {"Summary": RegressionSummary},
    "results.what_if": lambda: {"Outcome": WhatIfScenario, "Flip": SignalThreshold},
    "results.comparison": lambda: {"Pair": ComparedValue},
    "portfolio.risk": lambda: {"Draws": IndexShocks, "Law": JointReturnDistribution},
    "data.checks": lambda: {"Screened": CheckedSeries},
    "chains.patterns": lambda: {"Call": DirectionForecast},
    "estimators.hmm": lambda: {"HonestMonitor": StrictConvergenceMonitor},
    "chains.chain": lambda: {"MarkovChain": MarkovChain},
    "chains.reduction": lambda: {"Exit": FirstExit, "Passage": FirstPassage},
    "chains.structure": lambda: {"StateClass": StateClass},
    "data.panel": lambda: {"Panel": BasketIndex},
    "data.table": lambda: {"Features": Features},
    "estimators.compiled_hmm": lambda: {"HonestMonitor": StrictConvergenceMonitor},
    "estimators.dynamics": lambda: {"Dynamics": CovariateDynamics},
    "estimators.returns": lambda: {"ReturnLaw": ScaledReturns},
    "estimators.skewed_t": lambda: {"SkewedT": SkewedT},
    "estimators.student": lambda: {"Emission": StudentFeature},
    "evaluation.replay": lambda: {"Refit": Refit},
    "features.market": lambda: {"Market": _ReleasedMarket, "Input": _ReleasedInput, "Bars": Bars},
    "features.table": lambda: {"Features": Features},
    "kinds.gaussian_hmm": lambda: {"GaussianHmmModel": GaussianHmmModel},
    "kinds.gaussian_hmm.model": lambda: {"GaussianHmmModel": GaussianHmmModel},
    "kinds.gaussian_mixture": lambda: {"GaussianMixtureModel": GaussianMixtureModel},
    "kinds.gaussian_mixture.model": lambda: {"GaussianMixtureModel": GaussianMixtureModel},
    "kinds.jump": lambda: {"JumpModel": JumpModel},
    "kinds.jump.model": lambda: {"JumpModel": JumpModel},
    "kinds.model_reader": lambda: {"ModelReader": EstimatorAdapter},
    "kinds.skewed": lambda: {"Estimator": EstimatorAdapter},
    "kinds.student_hmm": lambda: {"StudentHmmModel": StudentHmmModel},
    "kinds.student_hmm.model": lambda: {"StudentHmmModel": StudentHmmModel},
    "kinds.student_hmm.trend": lambda: {"TrendModel": TrendModel},
    "kinds.switching_regression.level": lambda: {"Autoregression": LevelAutoregression, "LevelModel": LevelModel},
    "kinds.switching_regression.model": lambda: {"SwitchingRegressionModel": SwitchingRegressionModel},
    "kinds.volatility_hmm.emissions": lambda: {"Gauge": VolatilityProxy, "_by_level": _sum_by_level},
    "kinds.volatility_hmm.model": lambda: {"VolatilityHmmModel": VolatilityHmmModel},
    "kinds.volatility_hmm.returns": lambda: {"ReturnEquation": ReturnEquation},
    "kinds.volatility_hmm.transitions": lambda: {
        "DriverEffect": VolatilityDriverEffect,
        "Dynamics": VolatilityDynamics,
    },
    "online.following": lambda: {"Leg": FitSegment, "Track": Track},
    "online.predictive": lambda: {"Predictive": PredictiveDistribution},
    "parts.emissions.dynamics": lambda: {"CovariateDynamics": CovariateDynamics},
    "parts.emissions.gaussian": lambda: {"NormalReturn": NormalReturnDistribution},
    "parts.emissions.returns": lambda: {"ScaledReturns": ScaledReturns, "SkewedReturn": SkewedReturnDistribution},
    "parts.emissions.skewed_t": lambda: {"SkewedT": SkewedT},
    "parts.emissions.student_t": lambda: {"StudentFeature": StudentFeature},
    "parts.transitions.driven": lambda: {"DriverEffects": TransitionCoefficients},
    "portfolio.adaptive": lambda: {"Filter": CovarianceMoments, "State": CovarianceFilterState},
    "results.checkpoint": lambda: {
        "Checkpoint": Checkpoint,
        "FeatureMemory": FeatureState,
        "Holding": AssetIndexState,
        "IndexScale": IndexScale,
        "InputMemory": InputFeatureState,
        "PanelMemory": BasketIndexState,
        "PriceMemory": PriceFeatureState,
        "Run": StateRun,
        "Timing": CloseTimingState,
    },
    "results.doubts": lambda: {"ScreenMemory": AnomalyCheckpoint, "Screening": AnomalyDetectorState, "Doubt": Anomaly},
    "results.ranking": lambda: {"Contender": RankedRecipe, "Ranking": Ranking},
    "results.reading": lambda: {
        "Driver": FeatureContribution,
        "Novelty": Novelty,
        "Reading": RegimeEstimate,
        "Segment": Segment,
    },
    "results.validation": lambda: {
        "Band": CalibrationBand,
        "Breach": Breach,
        "Breaches": BreachStatistics,
        "Calibration": Calibration,
        "Horizon": HorizonValidation,
        "Residuals": Residuals,
        "Result": HypothesisTest,
        "Tail": TailValidation,
        "Validation": Validation,
    },
    "universes.replay": lambda: {"Universe": Universe},
}


class _ReleasedMarket:
    """A `Market` of release 0.1. It is rebuilt from its constructor arguments, and its cached features are dropped."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _rebuild_as(Market, self, state)


class _ReleasedInput:
    """An `Input` of release 0.1."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _rebuild_as(Input, self, state)


def _rebuild_as(current_class: Any, instance: object, state: dict[str, Any]) -> None:
    """Initialize `instance` as the dataclass `current_class`. Fields that `state` lacks take their defaults."""
    instance.__class__ = current_class
    names = (field.name for field in fields(current_class) if field.init and field.name in state)
    current_class.__init__(instance, **{name: state[name] for name in names})
