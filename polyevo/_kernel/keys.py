"""From the key by which a PyTorch graph names a kernel, to that kernel. Saved programs hold these keys."""

import json
from functools import cache
from typing import Any

from polyevo._kernel.definitions import define
from polyevo.runtime.call.callee import CALLEES


@cache  # which also keeps a kernel alive for the graphs that name it
def kernel_at(key: str, source: str) -> Any:
    """`source` is the text of the def that the key starts from, for a process that has no such kernel."""
    if found := CALLEES.get(key):
        return found
    parent, _, step = key.rpartition("/")
    if not parent:
        return _defined(source, key.partition(":")[0])
    kernel = kernel_at(parent, source)
    match json.loads(step):
        case ["vmap", positions]:
            return kernel._batched_for(tuple(positions))
        case ["with_gradient", other_key, other_source, inputs]:
            return kernel._with_gradient(kernel_at(other_key, other_source), tuple(inputs))
        case [list(inputs), list(outputs)]:
            return kernel._gradient_for(tuple(inputs), tuple(outputs))
    return kernel  # in the place of one of its builds, which only the process that made it has


@cache
def _defined(source: str, name: str) -> Any:
    return define(source, "<saved program>")[name]
