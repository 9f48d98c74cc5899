"""From a program's text to its kernels."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from polyevo._core.errors import ArgumentError
from polyevo._kernel.binding.generic import GenericKernel
from polyevo._kernel.kernel import Kernel
from polyevo._lookup.shipped import Results, ShippedResults, read_results
from polyevo.dsl.limits import MAX_SOURCE_LENGTH
from polyevo.dsl.load import GenericDef, load_definitions
from polyevo.dsl.syntax.near_misses import suggestion

if TYPE_CHECKING:
    from rich.text import Text

_MOST_BYTES_READ = 4 * MAX_SOURCE_LENGTH + 8  # past the limit in any encoding, so a longer file is refused, not cut


class _UnknownKernel(ArgumentError, AttributeError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would quote it


class Definitions:
    """The kernels of one text, as `ops.name` or `ops["name"]`. Iterating gives their names.

    It is no Mapping, since a def may be called `keys` or `get`.
    """

    def __init__(
        self,
        source: str | bytes,
        filename: str | None,
        stored: bool = False,
        shipped: ShippedResults | None = None,
        defer_checks: bool = False,
    ) -> None:
        if not isinstance(defer_checks, bool):
            raise ArgumentError(f"defer_checks must be True or False, but it is {defer_checks!r:.100}")
        options: dict[str, Any] = {"results": shipped, "defer_checks": defer_checks}
        self.__arguments, self.__options = (source, filename), {name: each for name, each in options.items() if each}
        self.__kernels: Mapping[str, Kernel] = {
            name: cast(Kernel, GenericKernel(each, self, shipped, defer_checks))
            if isinstance(each, GenericDef)
            else Kernel(each, self, shipped, defer_checks)
            for name, each in load_definitions(source, filename, stored).items()
        }
        # Set now, since code that changes an object on its first call cannot be traced.
        vars(self).update({name: each for name, each in self.__kernels.items() if not name.startswith("_")})

    def __getitem__(self, name: str) -> Kernel:
        if name in self.__kernels:
            return self.__kernels[name]
        hint = suggestion(str(name), self.__kernels) or f"The text defines: {', '.join(self) or 'nothing'}."
        raise _UnknownKernel(f"There is no def named `{name}`. {hint}")

    def __getattr__(self, name: str) -> Kernel:
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__kernels)

    def __len__(self) -> int:
        return len(self.__kernels)

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<polyevo definitions: {', '.join(self) or 'none'}>"

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text("\n\n").join(kernel.__rich__() for kernel in self.__kernels.values())

    def _repr_html_(self) -> str | None:
        return "".join(kernel._repr_html_() for kernel in self.__kernels.values()) or None

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(define, **self.__options) if self.__options else define, self.__arguments


def define(
    source: str | bytes,
    *pickled_filename: str | None,
    filename: str | None = None,
    results: Results = None,
    defer_checks: bool = False,
) -> Definitions:
    """The kernels that `source` defines. Raises ProgramError for a fault of syntax, names, rank or type.

    `results` names a file that `polyevo db export` wrote, whose tuned options the kernels then use.
    With `defer_checks`, a call on a GPU does not wait for its bounds checks, and a later call reports a bad index.
    `filename` is only shown in messages. Pickles give it by position, and must open even if a later rule refuses one
    of their defs. So then such a def raises when it is used.
    """
    if not isinstance(source, str | bytes):
        hint = " To read a file, use polyevo.load()." if isinstance(source, os.PathLike) else ""
        raise ArgumentError(f"define() takes a program's text, but got a {type(source).__name__}.{hint}")
    if len(pickled_filename) > 1:
        raise ArgumentError("define() takes one text. Join several, or define each apart.")
    filename = next(iter(pickled_filename), filename)
    return Definitions(source, filename, bool(pickled_filename), read_results(results), defer_checks)


def load(path: str | os.PathLike[str], *, results: Results = None, defer_checks: bool = False) -> Definitions:
    """The kernels that a file defines. The options are those of `define`; `results` is first sought beside it."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load() takes a file's path, but got a {type(path).__name__}.")
    name = os.fsdecode(path)
    try:
        with Path(name).open("rb") as file:
            source = file.read(_MOST_BYTES_READ)
    except (OSError, ValueError) as error:
        hint = " To give a program's text, use polyevo.define()." if "{" in name else ""
        raise ArgumentError(f"{name!r:.200} cannot be read: {getattr(error, 'strerror', error)}.{hint}") from None
    return Definitions(source, name, shipped=read_results(results, Path(name).parent), defer_checks=defer_checks)
