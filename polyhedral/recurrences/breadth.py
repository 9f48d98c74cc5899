"""How much independent work a target wants, which decides whether a recurrence is worth rewriting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Breadth:
    lanes: int  # 32-bit values in a vector, or the threads of a warp
    workers: int  # a CPU's threads, or the warps that keep a GPU busy
    runs_loops_in_lanes: bool  # whether lanes stay in step, so that an inner loop of one worker may run in them

    @property
    def cached_bytes(self) -> int:
        """Roughly what the second level of cache holds."""
        return self.workers << (19 if self.runs_loops_in_lanes else 16)

    @property
    def points(self) -> int:
        return self.lanes * self.workers
