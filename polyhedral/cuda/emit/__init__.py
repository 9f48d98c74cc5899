"""Turns the GPU's schedule trees into loop IR, and that into CUDA."""
