"""Records a call and its backward pass as one functional ATen graph, on tensors that have no data."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from polyevo.torch._lowering import Unsupported, decompositions
from polyevo.torch._lowering.loss_decompositions import require
from polyevo.torch._lowering.operators import check_tensor

aten = torch.ops.aten
_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device)
_READS_VALUES = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "data_ptr"}
_HAS_EFFECTS = {"backward", "retain_grad", "register_hook", "__set__", "grad of a tensor"}
_one_at_a_time = threading.Lock()  # FX patches torch.nn.Module while it traces


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def run(self) -> Any:
        return self.function(*self.arguments, **self.keywords)

    def run_on(self, old: Sequence[torch.Tensor], new: Sequence[torch.Tensor]) -> Any:
        """With other tensors, wherever the code finds the old ones."""
        with _Substitution(old, new) as substitution:
            arguments, keywords = substitution.applied((self.arguments, self.keywords))
            return self.function(*arguments, **keywords)


@dataclass(frozen=True)
class Capture:
    """The graph takes the tensors, the constants and a tangent for each differentiable output.

    It gives the outputs, and a gradient or None for each tensor.
    """

    graph: fx.Graph
    constants: list[torch.Tensor]
    is_differentiable: list[bool]
    leaves: list[Any]  # of the result, with `torch.Tensor` in place of each output
    structure: pytree.TreeSpec


class _Substitution(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, old: Sequence[torch.Tensor], new: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.new = dict(zip(map(id, old), new, strict=True))

    def applied(self, tree: Any) -> Any:
        return pytree.tree_map(lambda leaf: self.new.get(id(leaf), leaf), tree)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return function(*self.applied(arguments), **self.applied(keywords or {}))


class _WithoutValues(TorchFunctionMode):  # type: ignore[misc]
    """Names the function that needs more of a tensor than its type and shape."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", str(function))
        if name == "__get__":
            name = f"{getattr(function.__self__, '__name__', 'an attribute')} of a tensor"
        if name in _HAS_EFFECTS:
            raise Unsupported(f"{name}: it uses autograd's own state, which kernels do not have")
        if name in _READS_VALUES:
            how = "`if` or bool() on a tensor (aten._local_scalar_dense, as in item)" if name == "__bool__" else name
            raise Unsupported(f"{how}: it hands a tensor's data to Python")
        try:
            with _Validation() if function is torch.nn.functional.gaussian_nll_loss else contextlib.nullcontext():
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


def autocasting() -> tuple[tuple[str, torch.dtype], ...]:
    if not torch._C._is_any_autocast_enabled():
        return ()
    return tuple((each, torch.get_autocast_dtype(each)) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each))


def capture(call: Call, tensors: Sequence[torch.Tensor]) -> Capture:
    """`tensors` are all that the call can reach."""
    for tensor in tensors:
        check_tensor(tensor)
    # A new thread is free of the caller's modes, such as inference mode or a checkpoint's hooks on saved tensors.
    with _one_at_a_time, warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as thread:
        try:
            work, context = partial(_capture, call, tensors, torch.is_grad_enabled(), autocasting()), copy_context()
            return thread.submit(lambda: context.run(work)).result()
        except Unsupported:
            raise
        except Exception as error:  # the user's code may raise anything. If it does so eagerly too, they will see it
            reason = str(error).strip().partition("\n")[0][:200]
            raise Unsupported(f"Tracing it raised {type(error).__name__}: {reason}") from error


def _capture(
    call: Call, tensors: Sequence[torch.Tensor], has_gradients: bool, casts: Sequence[tuple[str, torch.dtype]]
) -> Capture:
    found: dict[str, Any] = {}

    def joint(*fakes: torch.Tensor) -> list[Any]:
        is_tracked = [each.requires_grad for each in fakes]
        # Attention as its formula, so that its backward pass is derived from the same operators.
        with torch.set_grad_enabled(has_gradients), autocast_to(casts), sdpa_kernel(SDPBackend.MATH), _WithoutValues():
            leaves, structure = pytree.tree_flatten(call.run_on(tensors, fakes))
        if is_tracked != [each.requires_grad for each in fakes]:
            raise Unsupported("requires_grad_: it changes an argument, parameter or buffer in place")
        if strange := [leaf for leaf in leaves if not isinstance(leaf, (torch.Tensor, *_CONSTANTS))]:
            raise Unsupported(f"It returns a {type(strange[0]).__name__}, and not tensors, tuples, lists or dicts")
        substitutes = dict(zip(map(id, tensors), fakes, strict=True))
        outputs = [substitutes.get(id(leaf), leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        found["is_differentiable"] = [output.requires_grad for output in outputs]
        found["leaves"] = [torch.Tensor if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        found["structure"] = structure
        roots = [output for output in outputs if output.requires_grad]
        tangents = [torch.empty_like(root, requires_grad=False) for root in roots]
        _check_sources(roots, fakes)
        return [*tangents, *outputs, *gradients_of(roots, tangents, fakes)]

    trace = partial(make_fx, decomposition_table=decompositions(), tracing_mode="fake")
    module = trace(joint)(*_fakes(tensors, has_gradients))
    constants = _lift(module, sum(found["is_differentiable"]))
    if any(node.target._schema.is_mutable for node in module.graph.nodes if hasattr(node.target, "_schema")):
        inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        module = trace(torch.func.functionalize(module))(*_fakes(inputs, has_gradients=False))
    return Capture(module.graph, constants, **found)


@contextlib.contextmanager
def autocast_to(casts: Sequence[tuple[str, torch.dtype]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device, dtype in casts:
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        yield


def _fakes(tensors: Sequence[torch.Tensor], has_gradients: bool) -> list[torch.Tensor]:
    facts = [(each.shape, each.stride(), each.dtype, each.device, each.requires_grad) for each in tensors]
    with FakeTensorMode():
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device=device, requires_grad=is_tracked and has_gradients)
            for shape, strides, dtype, device, is_tracked in facts
        ]


def _check_sources(roots: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
    """`autograd.Function.apply` gets a captured tensor as it is, and its gradient would be lost."""
    pending, seen, known = [root.grad_fn for root in roots], {None}, set(map(id, inputs))
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
            if hasattr(step, "variable") and id(step.variable) not in known:
                raise Unsupported("autograd.Function: it is given a tensor that is not an argument of the traced code")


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


def _lift(module: fx.GraphModule, tangents: int) -> list[torch.Tensor]:
    """Make inputs of the graph's constants, which it gives, and then of its first outputs, the tangents."""
    graph = module.graph
    (output,) = graph.find_nodes(op="output")
    attributes = graph.find_nodes(op="get_attr")
    constants = [getattr(module, node.target).clone() for node in attributes]  # one may share a NumPy array's memory
    lifted, output.args = [*attributes, *output.args[0][:tangents]], (list(output.args[0][tangents:]),)
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        placeholders = [graph.placeholder(f"lifted_{position}") for position in range(len(lifted))]
    for node, placeholder in zip(lifted, placeholders, strict=True):
        placeholder.meta = node.meta
        node.replace_all_uses_with(placeholder)
        graph.erase_node(node)
    module.recompile()
    return constants
