"""A product and attention as a Triton user would write them, compiled ahead of time. Triton is no dependency."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_ELEMENTS = {"float16": "fp16", "bfloat16": "bf16", "int8": "i8", "float32": "fp32", "int32": "i32"}


@triton.jit
def _product(
    a,
    b,
    c,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
):
    m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    n = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    k = tl.arange(0, DEPTH)
    a += m * SIZE + k[None, :]
    b += k[:, None] * SIZE + n if IS_TRANSPOSED else n * SIZE + k[:, None]
    sums = tl.zeros((ROWS, COLUMNS), c.dtype.element_ty)
    for _ in range(SIZE // DEPTH):
        sums = tl.dot(tl.load(a), tl.load(b), sums, out_dtype=c.dtype.element_ty)
        a += DEPTH
        b += DEPTH * SIZE if IS_TRANSPOSED else DEPTH
    tl.store(c + m * SIZE + n, sums)


@triton.jit
def _attention(q, k, v, y, LENGTH: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    d, t = tl.arange(0, WIDTH), tl.arange(0, WIDTH)
    head = tl.program_id(1) * LENGTH * WIDTH
    s = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    own = head + s * WIDTH + d[None, :]
    queries = tl.load(q + own)
    top, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * ROWS, WIDTH):
        scores = tl.dot(queries, tl.load(k + head + (start + t[None, :]) * WIDTH + d[:, None])) / 8
        scores = tl.where(start + t[None, :] <= s, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fall = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        values = tl.load(v + head + (start + t[:, None]) * WIDTH + d[None, :])
        sums = tl.dot(weights.to(tl.float16), values, sums * fall[:, None])
        top, total = higher, total * fall + tl.sum(weights, 1)
    tl.store(y + own, (sums / total[:, None]).to(tl.float16))


def _compiled(function, types: list[str], constants: dict[str, int], architecture: int, warps: int, stages: int):
    pointers = dict(zip(function.arg_names, (f"*{_ELEMENTS[each]}" for each in types), strict=False))
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(len(types))}
    source = ASTSource(function, pointers | dict.fromkeys(constants, "constexpr"), constants, aligned)
    return triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": warps, "num_stages": stages})


def product(types: list[str], size: int, tile: tuple[int, ...], is_transposed: bool, *launch: int):
    """`launch` is the architecture, the warps and the stages."""
    constants = dict(zip(_product.arg_names[3:], (size, *tile, is_transposed), strict=True))
    return _compiled(_product, types, constants, *launch)


def attention(length: int, width: int, architecture: int):
    """Causal, with the tiles, warps and buffers of our default."""
    constants = {"LENGTH": length, "WIDTH": width, "ROWS": 128}
    return _compiled(_attention, ["float16"] * 4, constants, architecture, 4, 2)
