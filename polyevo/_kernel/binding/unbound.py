"""What stands for many kernels, and passes each use on to the one that the arguments choose."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from sys import modules
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np

from polyevo._core.errors import ArgumentError
from polyevo._kernel.kernel import Kernel, check_is_kernel
from polyevo.dsl.program import Variable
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

    def __init__(self, declared_types: Mapping[str, str | None]) -> None:
        """`declared_types` names the type of each parameter, or has None where the argument gives it."""
        self._declared_types = dict(declared_types)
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
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            from polyevo._kernel.binding.traced import found_in_graph

            arguments, named = self._autocast(arguments, named)
            description = self._describe(arguments, named)
            return found_in_graph(_chosen_by, self._token, description)(*arguments, out=out, **named)
        if modules.get("torch") and _autocast_test()():
            arguments, named = self._autocast(arguments, named)
        description = self._describe(arguments, named)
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

    def with_gradient(self, backward: Any, *, inputs: Sequence[str] | None = None) -> "UnboundKernel":
        """As `Kernel.with_gradient`. The signature is checked for each binding, as that is made."""
        check_is_kernel(backward)
        return UnboundWithGradient(self, backward, inputs)

    def __rich__(self) -> "Text":
        from polyevo._kernel.display import kernel_text

        return kernel_text(self.source, self._builds())

    def _repr_html_(self) -> str:
        from polyevo._kernel.display import kernel_html

        return kernel_html(self.source, self._builds())

    def _autocast(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        from polyevo.runtime.call.autocast import autocast

        types = self._declared_types
        own = [autocast(arguments[at], types[name]) for at, name in enumerate(types) if at < len(arguments)]
        by_name = {name: autocast(value, types[name]) if name in types else value for name, value in named.items()}
        return (*own, *arguments[len(own) :]), by_name

    def _bound_for(self, parameters: Sequence[Variable]) -> Kernel:
        examples = [np.broadcast_to(np.zeros((), each.dtype.numpy), (2,) * each.rank) for each in parameters]
        return self._choose(self._describe(examples, {}))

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
        super().__init__(forward._declared_types)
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


class UnboundWithGradient(UnboundKernel):
    def __init__(self, forward: UnboundKernel, backward: Any, inputs: Sequence[str] | None) -> None:
        super().__init__(forward._declared_types)
        self._forward_kernel, self._backward, self._inputs = forward, backward, inputs
        self._kernels: dict[Kernel, Kernel] = {}

    @property
    def source(self) -> str:
        return self._forward_kernel.source

    def _describe(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Description:
        return self._forward_kernel._describe(arguments, named)

    def _bind(self, description: Description) -> Kernel:
        return self._joined(self._forward_kernel._choose(description))

    def _bind_named(self, types: object, leading: object) -> tuple[Kernel, dict[str, Any]]:
        kernel, sizes = self._forward_kernel._bind_named(types, leading)
        return self._joined(kernel), sizes

    def _joined(self, kernel: Kernel) -> Kernel:
        if kernel not in self._kernels:
            self._kernels.setdefault(kernel, kernel.with_gradient(self._backward, inputs=self._inputs))
        return self._kernels[kernel]

    def __repr__(self) -> str:
        return repr(self._forward_kernel)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(self._forward_kernel.with_gradient, inputs=self._inputs), (self._backward,)


@cache
def _autocast_test() -> Callable[[], bool]:
    """Every call asks, and an import would take longer than the answer."""
    from polyevo.runtime.torch_private import is_any_autocast_enabled

    return cast(Callable[[], bool], is_any_autocast_enabled)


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
