"""The GPU's instructions, as tables. The planner, the printer, the race proof and the simulator all read them."""

from dataclasses import dataclass
from typing import Literal

from polyevo._core.dtypes import DType

FRAGMENT = 16  # the rows or columns of an operand that a warp loads at a time: two halves of 8
FRAGMENT_BYTES = 32  # its depth


@dataclass(frozen=True)
class MatrixProduct:
    """One `mma.sync`: a left fragment times half of a right one, added to 16 by 8 sums.

    All have one layout in words of 4 bytes. Lane `4 * g + t` has words `t` and `t + 4` of each half's line `g`, and the
    sums of each half's row `g` in columns `2 * t` and `2 * t + 1`.
    """

    left: DType
    right: DType
    sums: DType
    types: str  # PTX's names of the operands'
    loses_digits: bool = False
    pieces: int = 0  # of TF32 that each left factor is cut into, where the right one is widened to meet them

    @property
    def depth(self) -> int:
        """Of a fragment. Where it is widened, each half of that takes instructions of its own."""
        return FRAGMENT_BYTES // self.right.itemsize

    @property
    def opcode(self) -> str:
        sums = "f32" if self.sums.is_float else "s32"
        return f"mma.sync.aligned.m16n8k{FRAGMENT_BYTES // self.left.itemsize}.row.col.{sums}.{self.types}.{sums}"

    @property
    def name(self) -> str:
        return f"mma_{self.types.replace('.', '_')}"


_SHORT_FLOATS = DType.FLOAT16, DType.BFLOAT16
_BYTES = {DType.INT8: "s8", DType.UINT8: "u8"}

MATRIX_PRODUCTS = (  # the first that fits is taken
    MatrixProduct(DType.FLOAT16, DType.FLOAT16, DType.FLOAT32, "f16.f16"),
    MatrixProduct(DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT32, "bf16.bf16"),
    *(MatrixProduct(a, b, DType.INT32, f"{_BYTES[a]}.{_BYTES[b]}") for a in _BYTES for b in _BYTES),
    MatrixProduct(DType.FLOAT32, DType.FLOAT32, DType.FLOAT32, "tf32.tf32", loses_digits=True),
)
# TF32 holds any 16-bit float, and two hold a float32 but for its last bit. An infinite factor may then give NaN.
WIDENING_PRODUCTS = tuple(
    MatrixProduct(DType.FLOAT32, right, DType.FLOAT32, "tf32.tf32", loses_digits=pieces == 1, pieces=pieces)
    for pieces in (1, 2)
    for right in _SHORT_FLOATS
)


@dataclass(frozen=True)
class Intrinsic:
    """An instruction that touches memory or other threads. Plain arithmetic is the printer's alone."""

    text: str  # its fields are the operands, each an `emit.printer.Printed`
    memory: tuple[Literal["read", "write"], ...] = ()  # what it does to its leading operands, unless in registers
    together: Literal["thread", "warp", "block"] = "thread"  # the threads that must all reach it
    is_atomic: bool = False
    is_asynchronous: bool = False  # its write lands at some time before the wait for its commit
    reads_if: int | None = None  # the position of an operand without which it reads nothing


INTRINSICS = {
    "declare": Intrinsic("{0.value_type} {0.array} = {{}};"),
    "load": Intrinsic("{0.place}", ("read",)),
    "load_if": Intrinsic("{1.term} ? {0.place} : {0.value_type}{{}}", ("read",)),
    "store": Intrinsic("{0.place} = {1.text};", ("write",)),
    "set_lane": Intrinsic("{0.text}.at[{1.text}] = {2.text};"),
    **{
        f"atomic_{op}": Intrinsic(f"pv_atomic_{op}(&{{0.text}}, {{1.text}});", ("write",), is_atomic=True)
        for op in ("add", "mul", "min", "max")
    },
    "copy": Intrinsic(
        "pv_copy<{0.bytes}>(&{0.text}, {1.address}, {2.text});", ("write", "read"), is_asynchronous=True, reads_if=2
    ),
    "commit": Intrinsic("pv_commit();", together="block"),
    "wait": Intrinsic("pv_wait<{0.text}>();", together="block"),
    "barrier": Intrinsic("__syncthreads();", together="block"),
    "shuffle": Intrinsic("pv_shuffle({0.text}, {1.text})", together="block"),
    "shuffle_from": Intrinsic("__shfl_sync(~0u, {0.text}, {1.text})", together="warp"),
    "any": Intrinsic("__any_sync(~0u, {0.text})", together="warp"),
    "load_word": Intrinsic("{0.text} = pv_bits<u32>({1.text});", ("write", "read")),
    **{f"pair_{dtype}": Intrinsic(f"{{0.text}} = pv_pair_{dtype}({{1.text}}, {{2.text}});") for dtype in _SHORT_FLOATS},
    **{
        f"widened_{dtype}": Intrinsic(f"pv_bits<u32>(pv_from_{dtype}((u16)({{0.text}} >> 16 * {{1.text}})))")
        for dtype in _SHORT_FLOATS
    },
    "cut": Intrinsic("pv_cut({0.text}, {1.text}, {2.text});"),
    **{
        op: Intrinsic(f"pv_{op}(&{{0.text}}, &{{1.text}});", ("write", "read"), "warp")
        for op in ("load_matrices", "load_transposed", "load_transposed_bytes")
    },
    **{
        each.name: Intrinsic(
            f"pv_{each.name}({{0.text}}, {{1.text}}, {{2.text}}, {{3.text}}, &{{4.text}}, {{5.text}}, {{6.text}});",
            together="warp",
        )
        for each in MATRIX_PRODUCTS
    },
}
