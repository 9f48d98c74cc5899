"""What the optimizer hands to the runtime. Importing this does not load isl."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

Extents = tuple[int, int, int]

CUDA_ALIGNMENT = 16  # bytes; CUDA text assumes it of every tensor of rank 1 and more, and of the workspace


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
    - "fault": the address of two 64-bit integers, zero at first. The first failed check writes its number plus one,
      and the subscript. The kernels go on without touching memory that is not theirs.
    """

    kind: Literal["tensor", "value", "workspace", "fault"]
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
    """

    source: str
    checks: tuple[Check, ...]
    workspace_bytes: int
    launches: tuple[Launch, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        checks = tuple(Check(**check) for check in data["checks"])
        return cls(data["source"], checks, data["workspace_bytes"], tuple(map(Launch.from_json, data["launches"])))
