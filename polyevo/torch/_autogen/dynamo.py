"""One call as Dynamo captures it: a graph, and the guards under which that graph is what the code would do.

Each capture has a code object of its own, so it shares no cache and no recompile limit with the user's `torch.compile`.
"""

import builtins
import contextlib
import copy
import re
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx

from polyevo.runtime.torch_private import (
    InstructionTranslator,
    cache_entries,
    dynamo_config,
    dynamo_guards,
    maybe_mark_dynamic,
    optimize,
    reset_code,
    set_eval_frame,
    set_grad_enabled,
)
from polyevo.torch._autogen.capture import first_line, keep_device_guard
from polyevo.torch._autogen.dynamo_settings import SCOPE, strictly
from polyevo.torch._autogen.watch import ExtraGuards, Reading
from polyevo.torch._lowering import Unsupported
from polyevo.torch._lowering.symbols.values import is_symbolic

Varying = Sequence[tuple[torch.Tensor, Sequence[int]]]  # tensors, each with some of its dimensions

MISS = object()
_GUARDS_PARAMETERS = hasattr(dynamo_config, "skip_tensor_guards_with_matching_dict_tags")  # not in PyTorch 2.5
_GLOBALS = re.compile(rf"G\['(__import_|{SCOPE})[^]]*]")  # a function's, as a whole
_capturing: ContextVar["DynamoFrame"] = ContextVar("capturing")
_is_probing = ContextVar("is_probing", default=False)


@dataclass(slots=True)
class FunctionCall:
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def run(self) -> Any:
        return self.function(*self.arguments, **self.keywords)


def _entry(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """Runs as written only where the guards fail."""
    if not torch.compiler.is_dynamo_compiling():
        return MISS
    torch.empty(0)  # Dynamo shows a backend no empty graph
    return function(*arguments, **keywords)


class _Stop(Exception):
    """Leaves Dynamo's code at its graph, before which that code has no effect. It carries the graph's inputs."""


class _Served(Exception):
    """Leaves it there too, once all guards have passed."""


def _stop(*inputs: Any) -> NoReturn:
    raise _Stop(*inputs)


class DynamoFrame:
    """Dynamo's code hands the graph's inputs to `compute`, and builds the call's result from its outputs."""

    graph: fx.GraphModule
    _watch: ExtraGuards

    def __init__(self) -> None:
        self.compute: Callable[..., Sequence[Any]] = _stop
        self.is_open = False  # whether `compute` is for symbolic sizes
        self.accepts: Callable[[Sequence[Any]], bool] | None = None  # a guard on the graph's inputs
        scope = {"__name__": __name__, "__builtins__": vars(builtins), "torch": torch, "MISS": MISS}
        self._entry = types.FunctionType(_entry.__code__.replace(), scope)
        weakref.finalize(self, reset_code, self._entry.__code__).atexit = False

    def capture(self, call: FunctionCall, varying: Varying) -> Sequence[Any]:
        """Gives the graph's inputs, and has none of the call's effects. `varying` is left open, where it can be."""
        keep_device_guard()
        token = _capturing.set(self)
        try:
            with strictly(), _marked(varying):
                self._evaluate(getattr(optimize(_backend, nopython=True), "callback", None), call)
        except _Stop as stop:
            return stop.args
        except Exception as error:  # the user's code may raise anything. If it does so eagerly too, they will see it
            raise _explained(error) from None
        finally:
            _capturing.reset(token)
        raise Unsupported("Dynamo, which captures the code, is switched off")

    @property
    def likes(self) -> list[Any]:
        """The graph's inputs as Dynamo has them: without data, and with symbols for the sizes that it left open."""
        return [node.meta.get("example_value") for node in self.graph.graph.find_nodes(op="placeholder")]

    def guard(self, inputs: Sequence[Any], likes: Sequence[Any], serves: Callable[[Sequence[Any]], bool]) -> None:
        """Hold later calls to these inputs where `likes` has no symbol, and elsewhere to what the kernels assume."""
        if _GUARDS_PARAMETERS and not is_symbolic(self.likes):
            return
        is_loose = (not _GUARDS_PARAMETERS or is_symbolic(each) for each in self.likes)
        fixed = [
            at for at, (like, flag) in enumerate(zip(likes, is_loose, strict=True)) if flag and not is_symbolic(like)
        ]
        layouts = [_layout(inputs[at]) for at in fixed]
        self.accepts = lambda given: [_layout(given[at]) for at in fixed] == layouts and serves(given)

    def run(self, call: FunctionCall) -> Any:
        """The call's result, or MISS if the graph is not for this call."""
        if not self._watch.holds(call):
            return MISS
        try:
            return self._evaluate(False, call)  # False looks up, and never compiles
        except _Stop:
            return MISS

    def serves(self, call: FunctionCall) -> bool:
        """Whether `run` would get to the graph."""
        token = _is_probing.set(True)
        try:
            return self.run(call) is not MISS
        except _Served:
            return True
        finally:
            _is_probing.reset(token)

    @property
    def is_forgotten(self) -> bool:
        """As after `torch.compiler.reset()`."""
        return not cache_entries(self._entry.__code__)

    def _evaluate(self, callback: Any, call: FunctionCall) -> Any:
        prior = set_eval_frame(callback)
        try:
            return self._entry(call.function, call.arguments, call.keywords)
        finally:
            set_eval_frame(prior)


def _backend(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Sequence[Any]]:
    frame, output = _capturing.get(), InstructionTranslator.current_tx().output
    for variable in output.side_effects._get_modified_vars():
        if "New" not in type(getattr(variable, "mutation_type", None) or variable.mutable_local).__name__:
            raise Unsupported("assignment: it changes a Python object, which a kernel would not")
    _follow_the_gradient_mode(graph)
    fx.GraphModule.recompile(graph)  # a lazy graph's first `forward` may call it as a module, and run global hooks
    frame.graph, frame._watch = graph, ExtraGuards(_readings(output), graph)
    weak = weakref.proxy(frame)  # the garbage collector cannot see through Dynamo's cache

    def compute(*inputs: Any) -> Sequence[Any]:
        if weak.accepts and not weak.accepts(inputs):
            raise _Stop
        if _is_probing.get():
            raise _Served
        return weak.compute(*inputs)  # type: ignore[no-any-return]

    return compute


def _follow_the_gradient_mode(graph: fx.GraphModule) -> None:
    """Dynamo switches gradients off around an `autograd.Function`'s backward, which would lose second derivatives."""
    for part in graph.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            if getattr(node.target, "__name__", "") == "autograd_function_apply":
                backward = part.get_submodule(node.args[1].target)
                switches = backward.graph.find_nodes(op="call_function", target=set_grad_enabled)
                if switches and switches[0].args == (False,):
                    backward.graph.erase_node(switches[0])
                    backward.graph.erase_node(switches[-1])
                    backward.recompile()


@contextlib.contextmanager
def _marked(varying: Varying) -> Iterator[None]:
    """A mark is an attribute of the user's tensor, which their own `torch.compile` must not find later."""
    before = [
        (tensor, {name: copy.copy(v) if type(v) is set else v for name, v in vars(tensor).items()})
        for tensor, _ in varying
    ]
    try:
        for tensor, dimensions in varying:
            maybe_mark_dynamic(tensor, list(dimensions))
        yield
    finally:
        for tensor, attributes in before:
            vars(tensor).clear()
            vars(tensor).update(attributes)


def _layout(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.shape, value.stride(), value.dtype, value.device, value.requires_grad


def _readings(output: Any) -> Iterator[Reading]:
    """What the guards are about, and each object on the way there."""
    helpers = (
        dynamo_guards._get_closure_vars() if hasattr(dynamo_guards, "_get_closure_vars") else dynamo_guards.CLOSURE_VARS
    )
    scope, paths = {**helpers, "G": output.global_scope}, set()
    for guard in output.guards:
        source = guard.originating_source
        while source is not None:
            paths.add(source.name() if callable(source.name) else source.name)
            source = getattr(source, "base", None)
    for path in paths:
        with contextlib.suppress(Exception):  # some guards are about no object, or about an absent one
            read = eval(f"lambda L: {path}", scope)  # as Dynamo itself does
            if not _GLOBALS.fullmatch(path):
                yield Reading(read(output.local_scope), partial(_read, read))


def _read(read: Callable[[dict[str, Any]], Any], call: FunctionCall) -> Any:
    return read({"function": call.function, "arguments": call.arguments, "keywords": call.keywords})


def _explained(error: Exception) -> Unsupported:
    if isinstance(inner := getattr(error, "inner_exception", None), Unsupported):
        return inner
    places = [each for each in getattr(error, "real_stack", None) or () if each.filename != __file__ and each.line]
    return Unsupported(f"Dynamo cannot follow {f'`{places[-1].line}`' if places else 'it'}: {first_line(error)}")
