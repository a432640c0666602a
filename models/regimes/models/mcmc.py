"""The inputs and outputs of a model's posterior sampler."""

from dataclasses import dataclass
from typing import NamedTuple

from regimes.arrays import Matrix


class SamplerProfile(NamedTuple):
    """A sampler's default chain lengths and its cost."""

    default_draws: int
    default_burn_in: int
    is_fast: bool  # whether it is fast enough to run within a request


class McmcSettings(NamedTuple):
    """The size and seed of one MCMC run."""

    chains: int
    draws: int  # retained in each chain
    burn_in: int  # discarded at the start of each chain
    seed: int


@dataclass(frozen=True)
class PosteriorDraws:
    """Each array's first axes are (chains, draws). Regime k of every draw corresponds to the fit's regime k."""

    feature_names: list[str]  # the D features of `means` and `variances`
    transitions: Matrix  # (..., K, K)
    means: Matrix  # (..., K, D)
    variances: Matrix  # (..., K, D)
    filtered: Matrix  # (..., K), at the last row
    acceptance: float  # the share of accepted proposals
