"""What the optimizer hands to the runtime. Importing this does not load isl."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

Extents = tuple[int, int, int]
Number = TypeVar("Number")

CUDA_ALIGNMENT = 16  # bytes; CUDA text assumes it of every tensor of rank 1 and more, and of the workspace

OPERATORS: dict[str, Callable[[int, int], int]] = {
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
    - "size": the value of the open size, or of the step, whose number is `at`.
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
    blocks: str = ""  # their formula, where it depends on a step; `grid` is then the greatest

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        parameters = tuple(Parameter(**parameter) for parameter in data["parameters"])
        grid, block = tuple(data["grid"]), tuple(data["block"])
        return cls(data["kernel"], grid, block, data["shared_bytes"], parameters, data["blocks"])


@dataclass(frozen=True)
class HostLoop:
    """Launches that the caller repeats, once for each value of a step."""

    step: int  # its number, which follows those of the open sizes
    low: str  # formulas, of the open sizes and of the steps around it
    high: str
    swaps: tuple[tuple[int, int], ...]  # "workspace" parameters that exchange their addresses as each step ends
    body: "Order"


Order = tuple[int | HostLoop, ...]  # a number stands for that launch


@dataclass(frozen=True)
class Generated:
    """C or CUDA text. Outputs overlap nothing.

    C has one entry, `int polyevo_kernel(void *const *arguments, int threads, int64_t *fault)`. `arguments` points to
    the inputs and then to the outputs. The entry returns 0; or 1 after a failed check, with the check's number and the
    subscript in `fault`; or 2 when it cannot allocate its workspace.

    CUDA has a kernel for each of `launches`, which the caller puts on one stream, in turn or as `order` says. It
    leaves out a launch whose formula gives it no blocks.

    Where sizes are open, the numbers here are the greatest that they can be, and `at` gives those of one call. C then
    takes one more argument, which points to the sizes as 64-bit integers.

    Where `kept` is set, C takes a last argument, which points to a pointer. If that is null, the call allocates a
    block, fills it from the frozen inputs, and stores its address. Later calls read it, and the caller frees it.
    """

    source: str
    checks: tuple[Check, ...]
    workspace_bytes: int
    launches: tuple[Launch, ...] = ()
    # For the numbers that depend on open sizes, in postfix: "n0 63 add 64 div". `formula_key` names them.
    formulas: tuple[tuple[str, str], ...] = ()
    sizes: tuple[int, ...] = ()  # the values of the open sizes, once `at` has given them
    order: Order = ()  # where some launches are repeated
    kept: str = ""  # the same for all texts that can use each other's blocks

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Of the buffers in a GPU's workspace."""
        used = {each.at for launch in self.launches for each in launch.parameters if each.kind == "workspace"}
        return tuple(sorted(used.union(*(pair for loop in loops_in(self.order) for pair in loop.swaps))))

    def at(self, sizes: Sequence[int]) -> Self:
        formulas = dict(self.formulas)

        def value(greatest: int, *key: str | int) -> int:
            formula = formulas.get(formula_key(*key))
            return greatest if formula is None else evaluated(formula, sizes.__getitem__, int, _applied)

        def moved(each: int | HostLoop) -> int | HostLoop:
            if isinstance(each, int):
                return each
            swaps = tuple((value(one, "start", one), value(other, "start", other)) for one, other in each.swaps)
            return replace(each, swaps=swaps, body=tuple(map(moved, each.body)))

        def placed(parameter: Parameter) -> Parameter:
            is_open = parameter.kind == "workspace"
            return replace(parameter, at=value(parameter.at, "start", parameter.at)) if is_open else parameter

        launches = tuple(
            replace(each, grid=(value(each.grid[0], "blocks", n), 1, 1), parameters=tuple(map(placed, each.parameters)))
            for n, each in enumerate(self.launches)
        )
        checks = tuple(replace(c, extent=value(c.extent, "extent", c.tensor, c.dimension)) for c in self.checks)
        size, order = value(self.workspace_bytes, "workspace"), tuple(map(moved, self.order))
        return replace(self, checks=checks, workspace_bytes=size, launches=launches, sizes=tuple(sizes), order=order)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        checks = tuple(Check(**check) for check in data["checks"])
        launches, formulas = tuple(map(Launch.from_json, data["launches"])), tuple(map(tuple, data["formulas"]))
        order = _order_from(data["order"])
        return cls(data["source"], checks, data["workspace_bytes"], launches, formulas, order=order, kept=data["kept"])


def loops_in(order: Order) -> Iterator[HostLoop]:
    for each in order:
        if isinstance(each, HostLoop):
            yield from (each, *loops_in(each.body))


def _order_from(data: Sequence[Any]) -> Order:
    def loop(step: int, low: str, high: str, swaps: Sequence[Any], body: Sequence[Any]) -> HostLoop:
        return HostLoop(step, low, high, tuple(map(tuple, swaps)), _order_from(body))

    return tuple(each if isinstance(each, int) else loop(**each) for each in data)


def formula_key(*words: str | int) -> str:
    """Names the workspace, the blocks of a launch, the start of a buffer by its greatest, or a dimension's extent."""
    return " ".join(map(str, words))


def _applied(op: str, left: int, right: int) -> int:
    return OPERATORS[op](left, right)


def evaluated(
    formula: str,
    size: Callable[[int], Number],
    number: Callable[[int], Number],
    apply: Callable[[str, Number, Number], Number],
) -> Number:
    """In any kind of number. `size` gives each open size and step by its own."""
    stack: list[Number] = []
    for word in formula.split():
        if word in OPERATORS:
            stack[-2:] = [apply(word, *stack[-2:])]
        else:
            stack.append(size(int(word[1:])) if word.startswith("n") else number(int(word)))
    return stack[0]
