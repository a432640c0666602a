"""Posterior credible intervals for a fitted model's parameters."""

from pydantic import BaseModel, Field

from regimes.results.bar_time import BarTime


class CredibleInterval(BaseModel, frozen=True):
    """The posterior of one quantity, with its convergence diagnostics."""

    median: float
    low: float = Field(description="Equal posterior mass lies below `low` and above `high`")
    high: float
    r_hat: float = Field(description="Rank-normalized split R-hat: near 1 when the chains agree")
    ess: float = Field(description="Effective sample size")


class Uncertainty(BaseModel, frozen=True):
    """Credible intervals from Markov chain Monte Carlo. They are conditional on the model type and state count."""

    states: list[str]
    level: float = Field(description="The posterior probability within each interval")
    transitions: dict[str, dict[str, CredibleInterval]] = Field(description="By origin, then destination state")
    expected_duration: dict[str, CredibleInterval] = Field(description="Of each state, in bars")
    mean: dict[str, dict[str, CredibleInterval]] = Field(description="By state, then feature, in the data's units")
    variance: dict[str, dict[str, CredibleInterval]] = Field(description="By state, then feature, in the data's units")
    probabilities: dict[str, CredibleInterval] = Field(description="Filtered, at the close of `probabilities_date`")
    probabilities_date: BarTime = Field(description="The last bar when the intervals were computed")
    chains: int
    draws: int = Field(description="Retained draws per chain")
    burn_in: int = Field(description="Discarded from the start of each chain")
    seed: int
    acceptance: float = Field(description="The Metropolis-Hastings acceptance rate of the transition parameters")
    max_r_hat: float
    min_ess: float
    converged: bool = Field(description="Every R-hat is under 1.05 and every effective sample size at least 100")
