"""Where a step only hands one tensor's old value on to another, their buffers rotate and nothing is copied.

N = step(U, P)                      N = step(U, P)
Q = U                       =>      swap P and U
swap P and Q, and U and N           swap U and N
"""

from dataclasses import replace

from polyevo.polyhedral.ir.nodes import Buffer, load
from polyevo.polyhedral.ir.stages import Stage, Stages, with_buffers


def without_copies(body: Stages, program: Stages) -> Stages:
    """`body` is the whole of a block's step."""
    region = body[0].region
    buffers = {buffer.name: buffer for stage in program for buffer in stage.reads | stage.writes}
    sources = dict(region.repeats[-1].swaps)  # for each buffer that a step begins with, where the next finds its value
    written = [buffer for stage in body for buffer in stage.writes]
    renamed: dict[Buffer, Buffer] = {}
    for stage in body:
        source = _copied(stage)
        if not source or source in written or source.name not in sources or source.name in sources.values():
            continue
        (copy,) = stage.writes
        old = next((buffers.get(name) for name, new in sources.items() if new == copy.name), None)
        if old and old != source and old.sizes == source.sizes and written.count(copy) == 1:
            sources[old.name], renamed[copy] = source.name, source
    kept = [stage for stage in body if renamed.keys().isdisjoint(stage.writes)]
    if not renamed or not kept:
        return body

    def rank(name: str) -> int:
        """A buffer gives its value away before it takes another."""
        return rank(sources[name]) - 1 if name in sources else 0

    swaps = tuple((name, sources[name]) for name in sorted(sources, key=rank))
    rotating = replace(region, repeats=(*region.repeats[:-1], replace(region.repeats[-1], swaps=swaps)))
    return tuple(replace(with_buffers(stage, renamed), region=rotating) for stage in kept)


def _copied(stage: Stage) -> Buffer | None:
    """The buffer of which the stage makes a whole copy, if that is all it does."""
    if stage.loops or len(stage.stores) != 1 or len(stage.reads) != 1:
        return None
    (store,), (source,) = stage.stores, stage.reads
    is_alike = (source.dtype, source.sizes) == (store.target.dtype, store.target.buffer.sizes)
    is_whole = is_alike and stage.covers(store.target)
    return source if is_whole and store.value is load(source, store.target.subscripts) else None
