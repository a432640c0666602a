"""Numba compilation, and the SIMD and linear algebra primitives that kernels use."""
