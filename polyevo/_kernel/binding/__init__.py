"""Kernels whose program depends on their arguments: generic defs, and `einsum`."""
