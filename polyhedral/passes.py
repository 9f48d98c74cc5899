"""Runs the optimizer's passes, and shows each one's result and time to whoever asks."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from polyevo.polyhedral.describe import describe
from polyevo.polyhedral.ir.invariants import check_stages
from polyevo.polyhedral.ir.stages import Stages

Dump = Callable[[str, str], None]  # takes a pass's name, and its result as text under a line with its time
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Passes:
    """Runs passes, and shows each one's result to `dump`."""

    dump: Dump | None = None
    for_target: Callable[[object], str | None] = lambda _: None  # describes the results of a back end's passes

    def run(
        self, name: str, step: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        start = time.perf_counter()
        result = step(*args, **kwargs)
        if self.dump:
            self.dump(
                name, f"# {name}: {1e3 * (time.perf_counter() - start):.1f} ms\n{describe(result, self.for_target)}"
            )
        return result

    def rewrite(
        self, name: str, step: Callable[Arguments, Stages], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Stages:
        stages = self.run(name, step, *args, **kwargs)
        check_stages(stages, after=name)
        return stages
