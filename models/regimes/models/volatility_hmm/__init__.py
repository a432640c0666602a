"""The default model type: a factorial HMM of log volatility with a slow and a fast factor. See docs/models.md.

- `model`: the stored parameters and the fit.
- `levels`: the hidden states, and their grouping into regimes.
- `returns`: the conditional mean and the weekday scale, which are removed from returns first.
- `transitions`, `emissions`: the two components.
- `priors`, `posterior`, `optimizer`: the objective and its optimizer.
- `hamiltonian`, `posterior_sampling`: credible intervals.
- `multi_step`: the adjustments of forecasts beyond the next bar.
- `simulation`: forecast paths.
"""
