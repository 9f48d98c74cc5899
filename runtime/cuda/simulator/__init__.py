"""Runs unchanged CUDA text on the CPU, and checks every access that it makes. It says nothing of speed."""
