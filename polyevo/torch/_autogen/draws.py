"""Random numbers are inputs of a kernel. PyTorch draws them first, with eager mode's operators and layouts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from polyevo.runtime.torch_private import TorchDispatchMode

aten = torch.ops.aten
# What these draw depends on no tensor's data.
_FROM_NOTHING = {aten.rand, aten.randn, aten.randint, aten.randperm}
_FROM_A_LAYOUT = {aten.rand_like, aten.randn_like, aten.randint_like, aten.native_dropout}
_IN_PLACE = {aten.bernoulli_, aten.uniform_, aten.normal_, aten.exponential_, aten.random_}


class Draw(NamedTuple):
    make: Callable[..., torch.Tensor]
    arguments: Sequence[Any]  # numbers and lists of them, which may be symbolic


class Drawing(TorchDispatchMode):  # type: ignore[misc]
    """Takes each random tensor from `supply`, which is told how to draw it."""

    def __init__(self, supply: Callable[[Draw], torch.Tensor]) -> None:
        super().__init__()
        self.supply = supply

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        family, keywords = operator.overloadpacket, keywords or {}
        if any(isinstance(each, torch.Tensor | torch.Generator) for each in (*arguments[1:], *keywords.values())):
            return operator(*arguments, **keywords)
        if family in _FROM_NOTHING or operator is aten.normal.float_float:
            return self.supply(Draw(partial(operator, **keywords), arguments))
        if family not in _FROM_A_LAYOUT and family not in _IN_PLACE and operator is not aten.bernoulli.p:
            return operator(*arguments, **keywords)
        like, *others = arguments
        allocate = partial(torch.empty_strided, dtype=like.dtype, device=like.device)
        numbers = (list(like.shape), list(like.stride())), *others

        def make(layout: Sequence[Sequence[int]], *given: Any) -> Any:
            return operator(allocate(*layout), *given, **keywords)

        if family is aten.native_dropout:  # a GPU's dropout, which uses the generator in a way of its own
            share, is_training = others
            if is_training is False:
                return operator(*arguments)
            is_kept = self.supply(Draw(lambda *given: make(*given)[1], numbers))
            return like * is_kept * (1 / (1 - share) if share < 1 else 0), is_kept
        drawn = self.supply(Draw(make, numbers))
        return like.copy_(drawn) if family in _IN_PLACE else drawn
