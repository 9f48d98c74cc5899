"""Copies between views of any strides on a GPU, for those that a kernel cannot use as they are."""

import math
from functools import cache, lru_cache
from itertools import chain

from polyevo._core.records import Shape
from polyevo._core.settings import settings
from polyevo.polyhedral.cuda.machine import MOST_BLOCKS
from polyevo.polyhedral.generated import Generated, Launch, Parameter, formula_key
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.gpu import LocalGpu
from polyevo.runtime.cuda.module import Module, load_module
from polyevo.runtime.cuda.nvrtc import load_cubin

_THREADS = 256
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}
_TEXT = """extern "C" __global__ void __launch_bounds__({threads})
copy(char *to, const char *from, unsigned long long value, unsigned long long count{parameters}) {{
  unsigned long long rest = blockIdx.x * {threads}ull + threadIdx.x;
  if (rest >= count) return;
  long long written = 0, read = 0, at;
{steps}  *({word} *)(to + written) = from ? *(const {word} *)(from + read) : ({word})value;
}}
"""
_AXIS = ", unsigned long long extent{0}, long long to{0}, long long from{0}"
_STEP = "  at = {1}, written += at * to{0}, read += at * from{0}, rest /= extent{0};\n"


def copy_on_gpu(gpu: LocalGpu, to: Array, source: Array | int, stream: int) -> None:
    """`source` is a view of the same shape, or the bits of a value for every element of an aligned `to`."""
    if to.size == 0:
        return
    if isinstance(source, int):
        address, value, strides = 0, source, (0,) * to.ndim
    else:
        address, value, strides = source.ctypes.data, 0, source.strides
    word = math.gcd(to.itemsize, to.ctypes.data, address, *to.strides, *strides)
    axes = [*zip(to.shape, to.strides, strides, strict=True), (to.itemsize // word, word, word)]
    # Neighbouring threads write neighbouring words.
    module = _module(gpu, tuple(sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: abs(axis[1]))), word)
    with gpu.current():
        module.launch_on(module.parameters.words([to.ctypes.data, address], [0, value], 0, 0), stream)


@lru_cache(maxsize=1024)
def _module(gpu: LocalGpu, axes: tuple[Shape, ...], word: int) -> Module:
    generated, module = _for_rank(gpu, len(axes), word)
    return module.at(generated.at([math.prod(axis[0] for axis in axes), *chain(*axes)]))


@cache
def _for_rank(gpu: LocalGpu, rank: int, word: int) -> tuple[Generated, Module]:
    """Extents and strides are its arguments, so that a view of a new shape does not wait for the compiler."""
    steps = "".join(_STEP.format(axis, f"rest % extent{axis}" if axis < rank - 1 else "rest") for axis in range(rank))
    axes = "".join(map(_AXIS.format, range(rank)))
    source = _TEXT.format(threads=_THREADS, parameters=axes, steps=steps, word=_WORDS[word])
    sizes = [Parameter("size", number) for number in range(1 + 3 * rank)]
    parameters = Parameter("tensor", 0), Parameter("tensor", 1), Parameter("value"), *sizes
    launch = Launch("copy", (MOST_BLOCKS, 1, 1), (_THREADS, 1, 1), 0, parameters)
    blocks = formula_key("blocks", 0), f"n0 {_THREADS - 1} add {_THREADS} div"
    generated = Generated(source, (), 0, (launch,), (blocks,))
    cubin = load_cubin(source, gpu.device.isa, DiskCache(settings().cache_dir))
    return generated, load_module(gpu, generated, cubin.image, 2)
