"""Test inputs. The tuner makes its own, so it never touches the user's arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from polyevo._core.dtypes import DType
from polyevo.dsl.sized import Tensor
from polyevo.tuner.verify.offsets import ragged_values
from polyevo.tuner.verify.stability import gain_values
from polyevo.tuner.verify.usage import Usage

# "restricted" styles change only the inputs that reach a function such as log: the others keep both signs.
FloatStyle = Literal["signed", "restricted_unit", "restricted_large", "small", "unit", "large"]
IntegerStyle = Literal["around_landmarks", "landmarks", "plain", "least", "zeros", "ones"]
# "values" leaves the inputs alone from which subscripts are computed.
WholeRange = Literal["all", "values"]

_SEARCHING = ("around_landmarks", "landmarks")
_CHUNK = 1 << 18
_LANDMARK_SHARE = 0.25
_PLAIN_INTEGERS = (-100, 100)
_HUGE = 64  # times the usual values
_SPIKE = 64  # times the number of elements
_LARGEST = {DType.FLOAT16: 65504.0}  # no spike comes near the other types' limits


@dataclass(frozen=True)
class Wholes:
    """Small whole numbers, whose sums no order rounds. Inputs take turns at the two sets of sizes."""

    sizes: tuple[Sequence[int], Sequence[int]]
    density: float = 1.0  # the share of the elements that are not 0
    is_signed: bool = True


# From the most varied to those with the least sums. While the two sets differ, no product or difference is 0.
WHOLES = (
    Wholes((range(1, 128, 2), range(2, 128, 2))),
    Wholes(((1, 3, 5, 7), (2, 4, 6))),
    Wholes(((1, 2), (3,))),
    Wholes(((1,), (2,))),
    Wholes(((1, 3), (2,)), is_signed=False),
    *(Wholes(((1,), (1,)), 1 / sparsity) for sparsity in (1, 2, 4, 8, 32, 256, 4096)),
)


@dataclass(frozen=True)
class Recipe:
    """The styles are listed from the most searching to the most cautious, and are tried in that order."""

    floats: FloatStyle = "signed"
    integers: IntegerStyle = "around_landmarks"
    classes: int | None = None  # of the palette
    wholes: Wholes | None = None
    whole_range: WholeRange | None = None  # integers take any value of their type
    # At 1 the last float outweighs all others, so that any sum shows whether it got there. Less takes a root of it.
    spike: float = 0.0
    is_uneven: bool = False  # the rows of ragged ranges differ widely in length
    is_lasting: bool = False  # recurrences forget slowly
    is_huge: bool = False  # the floats are so large that their exponentials overflow
    infinite: str = ""  # the input that ends in an infinity, and whose first row is half masked by the other


def fill(flat: NDArray[Any], tensor: Tensor, usage: Usage, recipe: Recipe, seed: int) -> None:
    """The same arguments give the same values. `seed` is the tensor's place among the program's."""
    rng = np.random.default_rng(seed)
    if usage.ragged:
        flat[:] = np.resize(ragged_values(tensor, usage.ragged, recipe.is_uneven).transpose(tensor.layout), flat.size)
        return
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if tensor.dtype is DType.BOOL:
            chunk[:] = rng.random(chunk.size) < 0.5
        elif recipe.wholes and not (usage.subscript or usage.compared):
            chunk[:] = _wholes(rng, chunk.size, tensor, usage, recipe.wholes, seed)
        elif usage.gain and recipe.floats not in ("small", "unit", "large"):
            chunk[:] = gain_values(rng, chunk.size, usage.gain, recipe.is_lasting)
        elif tensor.dtype.is_float:
            chunk[:] = _floats(rng, chunk.size, tensor, usage, recipe.floats)
        else:
            chunk[:] = _integers(rng, chunk.size, tensor.dtype, usage, recipe.integers)
            if (recipe.whole_range == "all" and not usage.is_length) or (recipe.whole_range and not usage.subscript):
                _widen(rng, chunk, tensor.dtype)
            elif usage.is_packed and not (usage.subscript or usage.compared) and recipe.integers in _SEARCHING:
                chunk[:] = rng.integers(*tensor.dtype.limits, chunk.size, tensor.dtype.numpy, endpoint=True)
    if usage.gain and usage.gain.has_pivots and flat.size == math.prod(tensor.shape):
        stored = flat.reshape([tensor.shape[axis] for axis in tensor.layout]).transpose(np.argsort(tensor.layout))
        diagonal = np.arange(tensor.shape[-1])
        stored[..., diagonal, diagonal] = rng.uniform(1.5, 2.5, tensor.shape[:-1])
    if recipe.spike and tensor.dtype.is_float and flat.size > 1 and not usage.subscript:
        height = min((_SPIKE * math.prod(tensor.shape)) ** recipe.spike, _LARGEST.get(tensor.dtype, math.inf))
        flat[-1] = height / (seed + 1)  # no two are alike, or their difference would vanish
    if recipe.is_huge and tensor.dtype.is_float and tensor.shape and not (usage.subscript or usage.is_multiplied):
        flat *= _HUGE
    if recipe.infinite == tensor.name and flat.size:
        flat[: min(tensor.shape[-1], flat.size) // 2 * (len(tensor.shape) > 1)], flat[-1] = -math.inf, math.inf


def _wholes(
    rng: np.random.Generator, size: int, tensor: Tensor, usage: Usage, wholes: Wholes, place: int
) -> NDArray[Any]:
    if not tensor.shape or usage.is_multiplied:
        return np.ones(size)
    sizes = np.array(wholes.sizes[place % 2], np.int8)
    is_signed = wholes.is_signed and not usage.is_restricted and tensor.dtype.numpy.kind != "u"
    values = rng.choice(np.r_[sizes, -sizes] if is_signed else sizes, size)
    return np.asarray(values if wholes.density == 1 else values * (rng.random(size, np.float32) < wholes.density))


def _widen(rng: np.random.Generator, values: NDArray[Any], dtype: DType) -> None:
    """Give three quarters of the integers any number of digits. Among them are the ends of this and narrower types."""
    least, most = dtype.limits
    wide = rng.integers(least, most, values.size, dtype.numpy, endpoint=True)
    wide >>= np.maximum(rng.integers(-4 * dtype.itemsize, 8 * dtype.itemsize, values.size), 0).astype(dtype.numpy)
    powers = [sign * 2**digits for digits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63) for sign in (1, -1)]
    edges = [power + step for power in powers for step in (-1, 0, 1) if least <= power + step <= most]
    wide = _sprinkled(rng, wide, edges + [least, most] * (len(edges) // 4))
    np.copyto(values, wide, where=rng.random(values.size) >= _LANDMARK_SHARE)


def _floats(rng: np.random.Generator, size: int, tensor: Tensor, usage: Usage, style: FloatStyle) -> NDArray[Any]:
    if style == "unit" or (style == "restricted_unit" and usage.is_restricted):
        return rng.uniform(0.1, 0.9, size)
    if style == "large" or (style == "restricted_large" and usage.is_restricted):
        return rng.uniform(1.1, 3, size)
    if not tensor.shape:  # a scalar is most often a rate, a scale or an epsilon
        return rng.uniform(0.25, 0.75, size) / (8 if style == "small" else 1)
    if usage.is_multiplied and style != "small":  # long products neither vanish nor overflow
        return np.asarray(np.copysign(np.exp(rng.uniform(-0.05, 0.05, size)), rng.standard_normal(size)))
    values = rng.standard_normal(size, np.float64 if tensor.dtype is DType.FLOAT64 else np.float32)
    if style == "small":
        return values / 32
    # Normal values fall on both sides of 0 and 1 as they are.
    distant = [value for value in usage.landmarks if 1 < abs(value) < 1e4]
    return _sprinkled(rng, values, [value * scale for value in distant for scale in (0.75, 1, 1.25)])


def _integers(rng: np.random.Generator, size: int, dtype: DType, usage: Usage, style: IntegerStyle) -> NDArray[Any]:
    least, most = dtype.limits
    low, high = (min(max(end, least), most) for end in usage.subscript or usage.compared or _PLAIN_INTEGERS)
    if style in ("zeros", "ones") and usage.subscript:
        low = high = int(style == "ones")
    elif style == "least" and usage.subscript:
        high = min(high, low + 1)
    values = rng.integers(low, max(low, high), size, dtype.numpy, endpoint=True)
    if style not in _SEARCHING:
        return values
    # With a few values common, two tensors are sometimes equal, and a mask is sometimes off.
    common = usage.landmarks or (() if usage.subscript or usage.compared else (0,))
    steps = (-1, 0, 1) if style == "around_landmarks" else (0,)
    return _sprinkled(rng, values, [int(at) + step for at in common for step in steps if least <= at + step <= most])


def _sprinkled(rng: np.random.Generator, values: NDArray[Any], extras: Sequence[float]) -> NDArray[Any]:
    if extras:
        chosen = rng.random(values.size) < _LANDMARK_SHARE
        values[chosen] = rng.choice(np.array(sorted(extras), values.dtype), np.count_nonzero(chosen))
    return values
