"""What `define` gives: kernels, and each one's builds."""

from polyevo._kernel.kernel import Kernel
from polyevo._kernel.keys import kernel_at
from polyevo.runtime.call.callee import SAVED_PROGRAMS

__all__ = ["Kernel"]

SAVED_PROGRAMS.enable(kernel_at)
