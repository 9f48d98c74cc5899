"""Records a function of tensors and its backward pass as one functional ATen graph, on tensors that have no data."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from operator import call
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from polyevo.runtime.torch_private import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    TorchDispatchMode,
    enable_python_dispatcher,
)
from polyevo.torch._autogen.draws import Draw, Drawing
from polyevo.torch._lowering import Unsupported
from polyevo.torch._lowering.decomposing.decompositions import decompositions
from polyevo.torch._lowering.decomposing.layouts import laid_out_as_eager
from polyevo.torch._lowering.decomposing.losses import require
from polyevo.torch._lowering.decomposing.recurrent import NETWORKS
from polyevo.torch._lowering.decomposing.resizing import interpolate
from polyevo.torch._lowering.decomposing.running import cumprod
from polyevo.torch._lowering.operators import check_tensor
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.scope import SizeScope, detach_numbers
from polyevo.torch._lowering.symbols.values import function_of, symbol_of

aten = torch.ops.aten
_READS_VALUES = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "data_ptr"}
_HAS_EFFECTS = {"backward", "retain_grad", "register_hook", "__set__", "grad of a tensor"}
Function = Callable[..., Sequence[Any]]


def _interpolate(*arguments: Any, **keywords: Any) -> Any:
    found = interpolate(*arguments, **keywords, whole=call)
    return found if found is NotImplemented else laid_out_as_eager(functional.interpolate, arguments, keywords, found)


# PyTorch would unroll these, or fix their sizes. Each gives NotImplemented for arguments that it does not serve.
OWN_FUNCTIONS = {
    **NETWORKS,
    **dict.fromkeys((torch.cumprod, torch.Tensor.cumprod), cumprod),
    functional.interpolate: _interpolate,
}


@dataclass(frozen=True)
class Capture:
    """The graph takes the sizes, the tensors, the constants, the draws and a tangent for each differentiable output.

    It gives the outputs, and a gradient or None for each tensor.
    """

    graph: fx.Graph
    constants: list[torch.Tensor]
    draws: list[Draw]
    is_differentiable: list[bool]
    results: list[Any]  # of the function, with `torch.Tensor` in place of each output

    def function_of(self, tree: Any) -> Callable[..., Any]:
        """Takes a call's sizes, and gives the tree with numbers for the graph's symbolic ones."""
        sizes = [node.meta["val"] for node in self.graph.find_nodes(op="placeholder") if is_number(node)]
        return function_of(list(map(symbol_of, sizes)), tree)


class _WithoutValues(TorchFunctionMode):  # type: ignore[misc]
    """Names the function that needs more of a tensor than its type and shape."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", str(function))
        if name == "__get__":
            name = f"{getattr(function.__self__, '__name__', 'an attribute')} of a tensor"
        if name in _HAS_EFFECTS:
            raise Unsupported(f"{name}: it uses autograd's own state, which kernels do not have")
        if name in _READS_VALUES and not (name == "item" and arguments[0].constant is not None):
            how = "`if` or bool() on a tensor (aten._local_scalar_dense, as in item)" if name == "__bool__" else name
            raise Unsupported(f"{how}: it hands a tensor's data to Python")
        try:
            own = OWN_FUNCTIONS.get(function)
            if own and (result := own(*arguments, **keywords or {})) is not NotImplemented:
                return result
            with validation_in(function):
                return function(*arguments, **keywords or {})
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise Unsupported(f"{name} ({error.func}): its result or that result's shape depends on data") from None


class _Validation(TorchDispatchMode):  # type: ignore[misc]
    """For code that tests a tensor only in order to raise an error. The test moves into the kernel."""

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if operator is not aten._local_scalar_dense.default:
            return operator(*arguments, **keywords or {})
        require(~arguments[0], "PyTorch refuses this data")
        return False


def validation_in(function: Any) -> contextlib.AbstractContextManager[Any]:
    return _Validation() if function is functional.gaussian_nll_loss else contextlib.nullcontext()


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


@cache
def keep_device_guard() -> None:
    """Lets a thread that never ends be the first to fake a tensor.

    Before PyTorch 2.12, a CUDA build with no GPU keeps a device guard in that thread, and crashes once it has ended.
    """

    def hold() -> None:
        try:
            with FakeTensorMode():
                pass
        finally:
            is_set.set()
        threading.Event().wait()

    if torch.__version__ < "2.12" and torch.backends.cuda.is_built() and not torch.cuda.is_available():
        is_set = threading.Event()
        threading.Thread(target=hold, name="polyevo-device-guard", daemon=True).start()
        is_set.wait()


@dataclass(frozen=True)
class Modes:
    """Those of a thread that decide what an operator gives."""

    has_gradients: bool
    casts: Sequence[tuple[str, torch.dtype]]
    device: torch.device

    @staticmethod
    def current() -> "Modes":
        casts = [(each, torch.get_autocast_dtype(each)) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)]
        return Modes(torch.is_grad_enabled(), casts, torch.get_default_device())

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.has_gradients))
            for device, dtype in self.casts:
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            if self.device.type != "cpu":
                stack.enter_context(self.device)
            # Attention as its formula, which has second derivatives and runs on any device.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            yield


def capture(
    function: Function, sizes: Sequence[torch.SymInt], tensors: Sequence[torch.Tensor], modes: Modes
) -> Capture:
    """`sizes` holds each symbol of the tensors. The function takes both, in that order.

    FX patches `torch.nn.Module` while it traces, so only one thread at a time may call this.
    """
    for tensor in tensors:
        check_tensor(tensor)
    # A new thread is free of the caller's other modes, such as inference mode or a checkpoint's hooks on saved tensors.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(_capture, function, sizes, tensors, modes).result()
        except Unsupported:
            raise
        except Exception as error:  # if an operator raises it eagerly too, the user will see it
            raise Unsupported(f"Tracing it raised {type(error).__name__}: {first_line(error)}") from error


def _capture(
    function: Function, sizes: Sequence[torch.SymInt], tensors: Sequence[torch.Tensor], modes: Modes
) -> Capture:
    found: dict[str, Any] = {}
    draws: list[Draw] = []
    drawn: list[torch.Tensor] = []

    def supply(draw: Draw) -> torch.Tensor:
        with disable_proxy_modes_tracing():
            like = draw.make(*draw.arguments)
        draws.append(Draw(partial(_drawn_as, draw.make), (like.stride(), draw.arguments)))
        drawn.append(torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device))
        return drawn[-1].clone()  # the code may change it in place

    def joint(*given: Any) -> list[Any]:
        fakes = given[len(sizes) :]
        is_tracked = [each.requires_grad for each in fakes]
        with modes.entered():
            # The CPU's fused operator saves no scores, and its backward operator can be lowered.
            fused = [SDPBackend.FLASH_ATTENTION] * all(each.is_cpu for each in fakes)
            with sdpa_kernel([*fused, SDPBackend.MATH]), _WithoutValues(), Drawing(supply):
                results = function(*given)
            if torch.is_grad_enabled() != modes.has_gradients:
                raise Unsupported("set_grad_enabled: it leaves the gradient mode changed")
        if is_tracked != [each.requires_grad for each in fakes]:
            raise Unsupported("requires_grad_: it changes an argument, parameter or buffer in place")
        outputs = [each for each in results if isinstance(each, torch.Tensor)]
        found["is_differentiable"] = [output.requires_grad for output in outputs]
        found["results"] = [torch.Tensor if isinstance(each, torch.Tensor) else each for each in results]
        roots = [output for output in outputs if output.requires_grad]
        tangents = [torch.empty_like(root, requires_grad=False) for root in roots]
        return [*drawn, *tangents, *outputs, *gradients_of(roots, tangents, fakes)]

    scope = SizeScope(sizes)
    fakes = [scope.like(each).requires_grad_(each.requires_grad and modes.has_gradients) for each in tensors]
    module = scope.traced(joint, [*map(scope.like, sizes), *fakes], decompositions())
    constants = _lift(module, scope, len(draws) + sum(found["is_differentiable"]))
    if any(node.target._schema.is_mutable for node in module.graph.nodes if hasattr(node.target, "_schema")):
        inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        module = scope.traced(
            partial(_functional, module, bool(sizes)), list(map(scope.like, inputs)), decompositions()
        )
    detach_numbers(module.graph)
    return Capture(module.graph, constants, draws, **found)


def _functional(module: fx.GraphModule, is_symbolic: bool, *inputs: Any) -> Any:
    """An operator that works in place has its shapes checked before any mode can switch on the rules for symbols."""
    with enable_python_dispatcher() if is_symbolic else contextlib.nullcontext():
        return torch.func.functionalize(module.forward)(*inputs)


def _drawn_as(make: Callable[..., torch.Tensor], strides: tuple[int, ...], arguments: Sequence[Any]) -> torch.Tensor:
    return laid_out(make(*arguments), strides)


def laid_out(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def gradients_of(
    roots: Sequence[torch.Tensor],
    tangents: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    has_graph: bool = False,
) -> list[torch.Tensor | None]:
    tracked = [each for each in inputs if each.requires_grad]
    found = iter(
        torch.autograd.grad(roots, tracked, tangents, allow_unused=True, create_graph=has_graph) if roots else ()
    )
    return [next(found, None) if each.requires_grad else None for each in inputs]


def _lift(module: fx.GraphModule, scope: SizeScope, count: int) -> list[torch.Tensor]:
    """Make inputs of the graph's constants, which it gives, and then of its first `count` outputs."""
    graph = module.graph
    (output,) = graph.find_nodes(op="output")
    attributes = graph.find_nodes(op="get_attr")
    constants = [getattr(module, node.target).clone() for node in attributes]  # one may share a NumPy array's memory
    for node, fake in zip(attributes, map(scope.like, constants), strict=True):
        node.meta.setdefault("val", fake)  # PyTorch 2.5 notes none
    lifted, output.args = [*attributes, *output.args[0][:count]], (list(output.args[0][count:]),)
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        placeholders = [graph.placeholder(f"lifted_{position}") for position in range(len(lifted))]
    for node, placeholder in zip(lifted, placeholders, strict=True):
        placeholder.meta = node.meta
        node.replace_all_uses_with(placeholder)
        graph.erase_node(node)
    module.recompile()
    return constants
