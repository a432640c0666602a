"""Estimation of the components' parameters: EM and its steps, multi-start search, and standard errors."""
