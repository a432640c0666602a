"""Regime estimates from fitted models: the causal filter, its signal, and in-sample views."""

from regimes.filtering.causal_filter import Track, follow
from regimes.filtering.in_sample_views import feature_frame, find_segments, in_sample

__all__ = ["Track", "feature_frame", "find_segments", "follow", "in_sample"]
