"""What stands for many kernels, and passes each use on to the one that the arguments choose."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from sys import modules
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from polyevo._core.errors import ArgumentError
from polyevo._kernel.kernel import Kernel
from polyevo.runtime.call.detection import family_of

if TYPE_CHECKING:
    from rich.text import Text

    from polyevo._kernel.compiled import Built

Description = tuple[Hashable, ...]
_BY_TOKEN: "WeakValueDictionary[str, UnboundKernel]" = WeakValueDictionary()
_serials = count()


@Kernel.register
class UnboundKernel(ABC):
    """It has a kernel's methods. Where those take `sizes=` in the place of arrays, `types=` and `leading=` go too."""

    def __init__(self) -> None:
        self._chosen: dict[Description, Kernel] = {}
        self._token = f"unbound{next(_serials)}"  # a text, so that Dynamo ties a graph to it
        _BY_TOKEN[self._token] = self

    @property
    @abstractmethod
    def source(self) -> str:
        """Its text in the language."""

    @abstractmethod
    def _describe(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Description:
        """All that the choice of a kernel depends on. Every call pays for this, and Dynamo traces it.

        Arguments beyond its own are left out: they are a gradient's, or else for the chosen kernel to refuse.
        """

    @abstractmethod
    def _bind(self, description: Description) -> Kernel: ...

    @abstractmethod
    def _bind_named(self, types: object, leading: object) -> tuple[Kernel, dict[str, Any]]:
        """The kernel, and the sizes that `leading` gives."""

    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any:
        """Run the kernel that fits the arguments."""
        description = self._describe(arguments, named)
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            from polyevo._kernel.binding.traced import found_in_graph

            return found_in_graph(_chosen_by, self._token, description)(*arguments, out=out, **named)
        return (self._chosen.get(description) or self._choose(description))(*arguments, out=out, **named)

    def reference(self, /, *arguments: Any, **named: Any) -> Any:
        """As `Kernel.reference`."""
        return self._choose(self._describe(arguments, named)).reference(*arguments, **named)

    def compile(self, *arguments: Any, types: Any = None, leading: Any = None, **options: Any) -> Any:
        """As `Kernel.compile`, for one binding."""
        return self._forward("compile", arguments, types, leading, options)

    def space(self, *arguments: Any, types: Any = None, leading: Any = None, **options: Any) -> Any:
        """As `Kernel.space`, for one binding."""
        return self._forward("space", arguments, types, leading, options)

    def analyze(self, *arguments: Any, types: Any = None, leading: Any = None, **options: Any) -> Any:
        """As `Kernel.analyze`, for one binding."""
        return self._forward("analyze", arguments, types, leading, options)

    def tune(self, *arguments: Any, types: Any = None, leading: Any = None, **options: Any) -> Any:
        """As `Kernel.tune`, for one binding."""
        return self._forward("tune", arguments, types, leading, options)

    def gradient(
        self,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        types: Any = None,
        leading: Any = None,
    ) -> "Kernel | UnboundKernel":
        """As `Kernel.gradient`. It binds at each use too, unless `types` or `leading` is given."""
        if types is None and leading is None:
            return UnboundGradient(self, inputs, outputs)
        return self._bind_named(types, leading)[0].gradient(inputs=inputs, outputs=outputs)

    def __rich__(self) -> "Text":
        from polyevo._kernel.display import kernel_text

        return kernel_text(self.source, self._builds())

    def _repr_html_(self) -> str:
        from polyevo._kernel.display import kernel_html

        return kernel_html(self.source, self._builds())

    def _builds(self) -> "list[Built]":
        return [each for kernel in dict.fromkeys(list(self._chosen.values())) for each in kernel._compiled.values()]

    def _choose(self, description: Description) -> Kernel:
        return self._chosen.get(description) or self._chosen.setdefault(description, self._bind(description))

    def _forward(self, method: str, arguments: Sequence[Any], types: Any, leading: Any, options: dict[str, Any]) -> Any:
        if arguments:
            if types is not None or leading is not None:
                raise ArgumentError(
                    "types= and leading= stand in for a call's arguments: give those or these, not both"
                )
            return getattr(self._choose(self._describe(arguments, {})), method)(*arguments, **options)
        kernel, sizes = self._bind_named(types, leading)
        given = {} if options.get("sizes") is None else options["sizes"]
        return getattr(kernel, method)(
            **options | {"sizes": {**given, **sizes} if isinstance(given, Mapping) else given}
        )


class UnboundGradient(UnboundKernel):
    def __init__(self, forward: UnboundKernel, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
        super().__init__()
        self._forward_kernel, self._inputs, self._outputs = forward, inputs, outputs

    @property
    def source(self) -> str:
        """Each binding has a text of its own, which `gradient(types=..., leading=...)` gives."""
        return f"# The gradient of:\n{self._forward_kernel.source}"

    def _describe(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Description:
        return self._forward_kernel._describe(arguments, named)

    def _bind(self, description: Description) -> Kernel:
        return self._forward_kernel._choose(description).gradient(inputs=self._inputs, outputs=self._outputs)

    def _bind_named(self, types: object, leading: object) -> tuple[Kernel, dict[str, Any]]:
        kernel, sizes = self._forward_kernel._bind_named(types, leading)
        return kernel.gradient(inputs=self._inputs, outputs=self._outputs), sizes

    def __repr__(self) -> str:
        return f"<gradient of {self._forward_kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _gradient_of, (self._forward_kernel, self._inputs, self._outputs)


def _chosen_by(token: str, description: Description) -> Kernel:
    return _BY_TOKEN[token]._choose(description)


def _gradient_of(forward: UnboundKernel, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Any:
    """Users' pickles name this function."""
    return forward.gradient(inputs=inputs, outputs=outputs)


def type_and_shape(value: Any) -> tuple[Any, tuple[int, ...]]:
    """An array's own library's type, or the class of anything else."""
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return value.dtype, value.shape
    if not isinstance(value, int | float) and (family := family_of(value)):
        return type_and_shape(family.view(value, "an argument"))
    return type(value), ()
