"""A kernel built once for ranges of sizes."""

from collections.abc import Mapping
from typing import Any

from polyevo._core.notices import warn
from polyevo._core.records import GeneValue, Workload
from polyevo._kernel.compiled import Built, Owner
from polyevo._lookup.choice import Choice
from polyevo.dsl.specialize import SizeRange, open_size_values, specialize, specialize_open
from polyevo.runtime.executable import Executable
from polyevo.runtime.targets import find_target


class CompiledForRanges(Built):
    """Callable like its kernel, at any sizes within the ranges that it was compiled for."""

    def __init__(
        self,
        kernel: Owner,
        sizes: Mapping[str, SizeRange],
        constants: Mapping[str, SizeRange],
        target: str | None,
        options: Mapping[str, GeneValue] | None,
    ) -> None:
        self._opened = opened = specialize_open(kernel._program, sizes, constants)
        for message in opened.warnings:
            warn(message)
        self._ranges = dict(sizes), dict(constants)
        ranges = [(name, size.least, size.greatest) for name, size in opened.open_sizes]
        identity = repr((kernel._program.source, ranges, sorted(opened.fixed_sizes.items())))
        choice = Choice("default") if options is None else Choice("given", options)
        super().__init__(kernel, opened, identity, find_target(target), choice)

    def __repr__(self) -> str:
        ranges = [f"{name}={size.least}..{size.greatest}" for name, size in self._opened.open_sizes]
        fixed = [f"{name}={value}" for name, value in self._opened.fixed_sizes.items()]
        return self._described(f"{self._program.name}({', '.join(ranges + fixed)})")

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.options if self.origin == "given" else None
        return self._kernel._rebuild_for_ranges, (*self._ranges, self._target.name, options)

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        self._check_place(gpu)
        values = open_size_values(self._opened, workload.shapes, workload.constants)
        return self._executable.at(specialize(self._program, workload.shapes, workload.constants), values)
