"""The Gaussian hidden Markov model, and its Gibbs sampler."""
