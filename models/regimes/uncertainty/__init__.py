"""Credible intervals for a hidden Markov model's regimes, by Markov chain Monte Carlo."""

from regimes.results.uncertainty import CredibleInterval, Uncertainty
from regimes.uncertainty.intervals import credible_intervals, has_fast_sampler, has_sampler, require_sampler

__all__ = [
    "CredibleInterval",
    "Uncertainty",
    "credible_intervals",
    "has_fast_sampler",
    "has_sampler",
    "require_sampler",
]
