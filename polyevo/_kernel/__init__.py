"""What `define` gives: kernels, and each one's builds."""

from polyevo._kernel.kernel import Kernel

__all__ = ["Kernel"]
