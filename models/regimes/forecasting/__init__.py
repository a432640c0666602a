"""Multi-step forecasts and what-if scenarios from a filter checkpoint."""
