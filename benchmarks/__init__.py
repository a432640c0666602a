"""Benchmarks, which print Markdown tables. `timing`, `isolated` and the `*_peers` modules are shared helpers."""
