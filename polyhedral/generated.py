"""What the optimizer hands to the runtime. Importing this does not load isl."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

Extents = tuple[int, int, int]

CUDA_ALIGNMENT = 16  # bytes; CUDA text assumes it of every tensor of rank 1 and more, and of the workspace

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "mul": operator.mul, "min": min, "max": max},
    **{"div": lambda a, b: a // b if b else 0, "mod": lambda a, b: a % b if b else 0},
}


@dataclass(frozen=True)
class Check:
    """A subscript that the kernel checks as it runs. It goes by positions, so that it fits a renamed program too."""

    statement: int
    tensor: int
    dimension: int
    extent: int


def number_of(check: Check, checks: list[Check]) -> int:
    """The number under which a kernel reports it. A new one is added to the list."""
    if check not in checks:
        checks.append(check)
    return checks.index(check)


@dataclass(frozen=True)
class Parameter:
    """One of a CUDA kernel's parameters, each of which takes eight bytes.

    - "tensor": the address of argument `at`, counting the inputs and then the outputs.
    - "value": follows the "tensor" of each input of rank 0. Where that address is null, the kernel takes the scalar
      from the low bytes of this parameter, so that a number on the host needs no copy to the device.
    - "workspace": the address `at` bytes into the workspace, whose contents may be anything.
    - "size": the value of open size `at`.
    - "fault": the address of two 64-bit integers, zero at first. The first failed check writes its number plus one,
      and the subscript. The kernels go on without touching memory that is not theirs.
    """

    kind: Literal["tensor", "value", "workspace", "size", "fault"]
    at: int = 0


@dataclass(frozen=True)
class Launch:
    kernel: str  # the name of an `extern "C" __global__` function
    grid: Extents
    block: Extents
    shared_bytes: int  # dynamic shared memory
    parameters: tuple[Parameter, ...]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        parameters = tuple(Parameter(**parameter) for parameter in data["parameters"])
        return cls(data["kernel"], tuple(data["grid"]), tuple(data["block"]), data["shared_bytes"], parameters)


@dataclass(frozen=True)
class Generated:
    """C or CUDA text. Outputs overlap nothing.

    C has one entry, `int polyevo_kernel(void *const *arguments, int threads, int64_t *fault)`. `arguments` points to
    the inputs and then to the outputs. The entry returns 0; or 1 after a failed check, with the check's number and the
    subscript in `fault`; or 2 when it cannot allocate its workspace.

    CUDA has a kernel for each of `launches`, which the caller puts on one stream, in order.

    Where sizes are open, the numbers here are the greatest that they can be, and `at` gives those of one call. C then
    takes one more argument, which points to the sizes as 64-bit integers.
    """

    source: str
    checks: tuple[Check, ...]
    workspace_bytes: int
    launches: tuple[Launch, ...] = ()
    # For the numbers that depend on open sizes, in postfix: "n0 63 add 64 div". `formula_key` names them.
    formulas: tuple[tuple[str, str], ...] = ()
    sizes: tuple[int, ...] = ()  # the values of the open sizes, once `at` has given them

    def at(self, sizes: Sequence[int]) -> Self:
        formulas = dict(self.formulas)

        def value(greatest: int, *key: str | int) -> int:
            return _evaluated(formulas[formula_key(*key)], sizes) if formula_key(*key) in formulas else greatest

        def placed(parameter: Parameter) -> Parameter:
            is_open = parameter.kind == "workspace"
            return replace(parameter, at=value(parameter.at, "start", parameter.at)) if is_open else parameter

        launches = tuple(
            replace(each, grid=(value(each.grid[0], "blocks", n), 1, 1), parameters=tuple(map(placed, each.parameters)))
            for n, each in enumerate(self.launches)
        )
        checks = tuple(replace(c, extent=value(c.extent, "extent", c.tensor, c.dimension)) for c in self.checks)
        workspace = value(self.workspace_bytes, "workspace")
        return replace(self, checks=checks, workspace_bytes=workspace, launches=launches, sizes=tuple(sizes))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        checks = tuple(Check(**check) for check in data["checks"])
        launches, formulas = tuple(map(Launch.from_json, data["launches"])), tuple(map(tuple, data["formulas"]))
        return cls(data["source"], checks, data["workspace_bytes"], launches, formulas)


def formula_key(*words: str | int) -> str:
    """Names the workspace, the blocks of a launch, the start of a buffer by its greatest, or a dimension's extent."""
    return " ".join(map(str, words))


def _evaluated(formula: str, sizes: Sequence[int]) -> int:
    stack: list[int] = []
    for word in formula.split():
        if word in _OPERATORS:
            stack[-2:] = [_OPERATORS[word](*stack[-2:])]
        else:
            stack.append(sizes[int(word[1:])] if word.startswith("n") else int(word))
    return stack[0]
