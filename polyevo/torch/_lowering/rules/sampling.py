"""Reads and sums at places that data gives, in every channel of an image. A place outside the image counts for nothing.

There is a tensor of places for each dimension of the image. They are broadcast, and have one channel.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.arrays import Element, LazyArray, ResultNode, Rules, Scatter, operand
from polyevo.torch._lowering.rules.primitives import primitive
from polyevo.torch._lowering.subscripts import At, subscript_of
from polyevo.torch._lowering.symbols.lengths import Shape
from polyevo.torch._lowering.terms import both, compare, literal, select


def _places(places: Sequence[LazyArray], extents: Shape, at: At) -> tuple[list[Expr], Expr]:
    values = [operand(each, at, torch.int64) for each in places]
    pairs = zip(values, extents, strict=True)
    return values, both(*(both(compare(">=", each, 0), compare("<", each, extent)) for each, extent in pairs))


def _sampled(result: ResultNode, images: LazyArray, places: Sequence[LazyArray]) -> Element:
    def element(at: At) -> Expr:
        values, is_inside = _places(places, images.shape[2:], at)
        return select(is_inside, images.element((*at[:2], *map(subscript_of, values))), 0)

    return element


def _splatted(result: ResultNode, shares: LazyArray, places: Sequence[LazyArray], _: Shape) -> Scatter:
    def place(at: At) -> At:
        values, is_inside = _places(places, result.shape[2:], at)
        pairs = zip(values, result.shape[2:], strict=True)
        return *at[:2], *(ZERO if extent == 1 else subscript_of(select(is_inside, each, 0)) for each, extent in pairs)

    def term(at: At) -> Expr:
        return select(_places(places, result.shape[2:], at)[1], shares.element(at), 0)

    return Scatter(lambda at: literal(0, result.dtype), shares.shape, place, term)


def _allocated(images: Tensor, places: Sequence[Tensor]) -> Tensor:
    return images.new_empty([*images.shape[:2], *torch.broadcast_shapes(*(each.shape[2:] for each in places))])


sampled = primitive("sampled(Tensor images, Tensor[] places)", _allocated)
splatted = primitive(
    "splatted(Tensor shares, Tensor[] places, SymInt[] shape)", lambda shares, places, shape: shares.new_empty(shape)
)

SAMPLES: Rules = {sampled: _sampled}
SPLATS: Rules = {splatted: _splatted}
