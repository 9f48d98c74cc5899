"""What the optimizer hands to the runtime. Importing this does not load isl."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Check:
    """A subscript that the kernel checks as it runs. It goes by positions, so that it fits a renamed program too."""

    statement: int
    tensor: int
    dimension: int
    extent: int


@dataclass(frozen=True)
class Generated:
    """C text whose one entry is `int polyevo_kernel(void *const *arguments, int threads, int64_t *fault)`.

    `arguments` points to the inputs and then to the outputs, which overlap nothing. The entry returns 0; or 1 after a
    failed check, with the check's number and the subscript in `fault`; or 2 when it cannot allocate its workspace.
    """

    source: str
    checks: tuple[Check, ...]
    workspace_bytes: int

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["source"], tuple(Check(**check) for check in data["checks"]), data["workspace_bytes"])
