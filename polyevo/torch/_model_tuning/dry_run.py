"""Runs of a model through the backend, which leave the model as it was."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from polyevo._core.errors import ArgumentError
from polyevo._core.notices import warn
from polyevo.runtime.torch_private import dynamo_config, tree_leaves, tree_map_only
from polyevo.torch._backend.entry import backend
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._backend.recording import Recording, now, recording_graphs

_RECOMPILE_LIMIT = 256

Inputs = tuple[Any, ...] | list[tuple[Any, ...]]  # the arguments of one run, or of several


class RunResults(NamedTuple):
    seconds: float
    outputs: list[torch.Tensor]
    gradients: list[torch.Tensor | None]  # of the parameters and the inputs, in each run


class DryRun:
    """Runs the model once on each tuple, backward too if it is being trained, and leaves it as it was.

    It goes through the backend that users name, so that `torch.compile` later finds the very same graphs in its cache.
    """

    def __init__(
        self, model: Callable[..., Any], inputs: Inputs, dynamic: bool | None, options: Mapping[str, Any] | None
    ) -> None:
        if not callable(model):
            raise ArgumentError(f"model must be a torch.nn.Module or a function, but it is a {type(model).__name__}")
        self._runs: list[Any] = inputs if isinstance(inputs, list) and inputs else [inputs]
        if not all(isinstance(each, tuple) for each in self._runs):
            wanted = "a tuple of arguments, such as (x,), or a list of them"
            raise ArgumentError(f"inputs must be {wanted}, but it is a {type(inputs).__name__}")
        if dynamic is not None and not isinstance(dynamic, bool):
            raise ArgumentError(f"dynamic must be True, False or None, as for torch.compile, but it is {dynamic!r}")
        if options is not None and (not isinstance(options, Mapping) or BackendOptions.read(options, None).policy):
            raise ArgumentError(f"options must be the backend's, but for a policy, and they are {options!r}")
        self._model = model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
        self._compiled = torch.compile(model, backend=backend, dynamic=dynamic, options=options and dict(options))
        self._tensors = [value for value in tree_leaves(self._runs) if isinstance(value, torch.Tensor)]
        is_evaluating = isinstance(model, torch.nn.Module) and not model.training
        is_followed = any(value.requires_grad for value in self._tensors)
        self._is_training = torch.is_grad_enabled() and (not is_evaluating or is_followed)

    def record(self) -> Recording:
        with recording_graphs() as recording:
            self.run()
        if not recording.graphs:
            warn(
                "torch.compile found no graph in the model that polyevo can work on. "
                "TORCH_LOGS=graph_breaks may say why."
            )
        return recording

    def run(self, *, is_eager: bool = False) -> RunResults:
        model, results, gradients = self._model if is_eager else self._compiled, [], []
        weights = [*self._model.parameters()] if isinstance(self._model, torch.nn.Module) else []
        with (
            _restoring(self._model, self._tensors),
            torch.set_grad_enabled(self._is_training),
            torch.autograd.set_multithreading_enabled(False),  # a GPU's backward pass would run in another context
            dynamo_config.patch(cache_size_limit=_RECOMPILE_LIMIT),
        ):
            start = now()
            for arguments in self._runs:
                result = model(*tree_map_only(torch.Tensor, _cut_off, arguments))
                results += [value.detach() for value in tree_leaves(result) if isinstance(value, torch.Tensor)]
                found = _run_backward(result)
                gradients += [found.get(id(leaf)) for leaf in (*weights, *self._tensors)]
            return RunResults(now() - start, results, gradients)


def _cut_off(tensor: torch.Tensor) -> torch.Tensor:
    """The backward pass must not reach, and use up, the graph that an input came from."""
    return tensor if tensor.is_leaf else tensor.detach().requires_grad_()


@contextlib.contextmanager
def _restoring(model: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Iterator[None]:
    """Undoes changes to the inputs, the model's buffers and the random generators."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    buffers = [(module, *named) for module in modules for named in module.named_buffers(recurse=False)]
    state = [*inputs, *(buffer for _, _, buffer in buffers)]
    copies = [(tensor, tensor.detach().clone()) for tensor in state if tensor.layout is torch.strided]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        with torch.inference_mode():  # which may write to any tensor
            for tensor, copy in copies:
                if tensor.shape != copy.shape:
                    tensor.data = copy
                elif not torch.isclose(tensor, copy, rtol=0, atol=0, equal_nan=True).all():
                    tensor.data.copy_(copy)


def _run_backward(result: Any) -> dict[int, torch.Tensor | None]:
    """From a scalar among the results, which is the loss, or else from them all. No `.grad` changes.

    Gives each leaf's gradient, by its `id`.
    """
    outputs = [value for value in tree_leaves(result) if isinstance(value, torch.Tensor) and value.grad_fn]
    outputs = [value for value in outputs if value.ndim == 0] or outputs
    leaves, pending, seen = [], [value.grad_fn for value in outputs], set()
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
            leaves += [step.variable] if hasattr(step, "variable") else []
    if not leaves:
        return {}
    tangents = [torch.randn(value.shape, dtype=value.dtype, device=value.device) for value in outputs]
    return dict(zip(map(id, leaves), torch.autograd.grad(outputs, leaves, tangents, allow_unused=True), strict=True))
