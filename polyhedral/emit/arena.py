"""Finds room in a workspace, beside the buffers that are still needed."""


def first_gap(taken: list[range], size: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = span.stop
    return range(start, start + size)
