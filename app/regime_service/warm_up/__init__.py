"""Compilation of the numerical kernels ahead of their first use."""
