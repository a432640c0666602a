"""Regime estimates of served models: loading a model's data, updating and publishing its answer, and its history."""
