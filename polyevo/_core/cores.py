"""How many cores this process may use."""

import os


def usable_cores() -> int:
    # Once asked to bind its threads, OpenMP narrows the main thread's affinity to one processor as it loads.
    binding, places = (os.environ.get(name, "").strip() for name in ("OMP_PROC_BIND", "OMP_PLACES"))
    is_bound = binding.lower() not in ("", "false") or places
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
        if count > 1 or not is_bound:
            return count
    return os.cpu_count() or 1
