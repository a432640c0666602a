"""Markov chain algebra that the hidden Markov models and `regimes.chains` share."""
