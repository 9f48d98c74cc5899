"""What `define` gives: kernels, and each one's builds."""

from polyevo._kernel.definitions import define
from polyevo._kernel.kernel import Kernel
from polyevo.runtime.call.callee import SAVED_PROGRAMS

__all__ = ["Kernel"]

SAVED_PROGRAMS.enable(lambda source, name: define(source, "<saved program>")[name])
