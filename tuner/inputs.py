"""Test inputs. The tuner makes its own, so it never touches the user's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from polyevo._core.dtypes import DType
from polyevo.dsl.sized import Tensor
from polyevo.tuner.usage import Usage

# "restricted" styles change only the inputs that reach a function such as log: the others keep both signs.
FloatStyle = Literal["signed", "restricted_unit", "restricted_large", "small", "unit", "large"]
IntegerStyle = Literal["around_landmarks", "landmarks", "plain", "least", "zeros", "ones"]

_CHUNK = 1 << 18
_LANDMARK_SHARE = 0.25
_PLAIN_INTEGERS = (-100, 100)


@dataclass(frozen=True)
class Recipe:
    """The styles are listed from the most searching to the most cautious, and are tried in that order."""

    floats: FloatStyle = "signed"
    integers: IntegerStyle = "around_landmarks"


def fill(flat: NDArray[Any], tensor: Tensor, usage: Usage, recipe: Recipe, seed: int) -> None:
    """The same arguments give the same values."""
    rng = np.random.default_rng(seed)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if tensor.dtype is DType.BOOL:
            chunk[:] = rng.random(chunk.size) < 0.5
        elif tensor.dtype.is_float:
            chunk[:] = _floats(rng, chunk.size, tensor, usage, recipe.floats)
        else:
            chunk[:] = _integers(rng, chunk.size, tensor.dtype, usage, recipe.integers)


def _floats(rng: np.random.Generator, size: int, tensor: Tensor, usage: Usage, style: FloatStyle) -> NDArray[Any]:
    if style == "unit" or (style == "restricted_unit" and usage.is_restricted):
        return rng.uniform(0.1, 0.9, size)
    if style == "large" or (style == "restricted_large" and usage.is_restricted):
        return rng.uniform(1.1, 3, size)
    if not tensor.shape:  # a scalar is most often a rate, a scale or an epsilon
        return rng.uniform(0.25, 0.75, size)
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
    if style not in ("around_landmarks", "landmarks"):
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
