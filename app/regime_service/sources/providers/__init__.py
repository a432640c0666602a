"""Market data providers. Each returns a timestamped table."""
