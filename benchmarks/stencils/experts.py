"""The same programs in Halide, under an expert's schedule: strips of 64 rows in parallel, vectors of 32 columns, and
each producer in rolling rows.
"""

from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np

x, y, c, strip, row = (hl.Var(name) for name in ("x", "y", "c", "strip", "row"))

_STRIP, _VECTOR = 64, 32


def _scheduled(output: Any, *producers: Any) -> Any:
    output.split(y, strip, row, _STRIP).parallel(strip).vectorize(x, _VECTOR)
    for producer in producers:
        producer.store_at(output, strip).compute_at(output, row).vectorize(x, _VECTOR)
    return output


def _callable(output: Any, parameters: list[Any], shape: Callable[..., tuple[int, ...]]) -> Callable[..., np.ndarray]:
    """Like a kernel, it allocates its result at each call."""
    target = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
    compiled = output.compile_to_callable(parameters, target)

    def call(*inputs: np.ndarray) -> np.ndarray:
        result = np.empty(shape(*inputs), np.float32)
        compiled(*inputs, result)
        return result

    return call


def harris() -> Callable[..., np.ndarray]:
    image, gx, gy, output = hl.ImageParam(hl.Float(32), 2), hl.Func(), hl.Func(), hl.Func()

    def at(right: int, down: int) -> Any:
        return image[x + right, y + down]

    def window(first: Any, second: Any) -> Any:
        return sum(first[x + q, y + p] * second[x + q, y + p] for p in range(3) for q in range(3))

    gx[x, y] = at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)
    gy[x, y] = at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)
    xx, yy, xy = window(gx, gx), window(gy, gy), window(gx, gy)
    output[x, y] = xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy)
    _scheduled(output, gx, gy)
    gx.compute_with(gy, x)
    return _callable(output, [image], lambda image: tuple(size - 4 for size in image.shape))


def separable_blur(taps: int, is_vertical_first: bool) -> Callable[..., np.ndarray]:
    image, weights = hl.ImageParam(hl.Float(32), 3), hl.ImageParam(hl.Float(32), 1)
    half, output = hl.Func(), hl.Func()

    def blurred(source: Any, is_vertical: bool) -> Any:
        return sum((source[x, y + k, c] if is_vertical else source[x + k, y, c]) * weights[k] for k in range(taps))

    half[x, y, c] = blurred(image, is_vertical_first)
    output[x, y, c] = blurred(half, not is_vertical_first)
    _scheduled(output, half).parallel(c)
    return _callable(output, [image, weights], lambda image, _: (len(image), *(n - taps + 1 for n in image.shape[1:])))
