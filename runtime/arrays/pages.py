"""Huge pages for large outputs. NumPy asks for them by itself, and PyTorch does not."""

import ctypes
import mmap

WORTH_HUGE_PAGES = 4 << 20  # bytes

_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


def prefer_huge_pages(address: int, size: int) -> None:
    """Faulting in fresh memory a small page at a time can take longer than the kernel. It is only advice."""
    if _ADVICE is not None:
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE, _ADVICE)
