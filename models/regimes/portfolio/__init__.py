"""Many assets together: baskets (joint covariance and portfolio risk) and universes (one model for each asset)."""
