"""The GPU's instructions, as tables. The planner, the printer, the race proof and the simulator all read them."""

from dataclasses import dataclass
from typing import Literal

from polyevo._core.dtypes import DType


@dataclass(frozen=True)
class MatrixProduct:
    """A warp's product of two square matrices of this type, added to one of float32."""

    element: str  # CUDA's name of the type
    since: int  # the first architecture that has it


FRAGMENT = 16  # the side of those matrices
MATRIX_PRODUCTS = {DType.FLOAT16: MatrixProduct("__half", 70), DType.BFLOAT16: MatrixProduct("__nv_bfloat16", 80)}


@dataclass(frozen=True)
class Intrinsic:
    """An instruction that touches memory or other threads. Plain arithmetic is the printer's alone."""

    text: str  # its fields are the operands, each an `emit.printer.Printed`
    memory: tuple[Literal["read", "write"], ...] = ()  # what it does to its leading operands, unless in registers
    together: Literal["thread", "warp", "block"] = "thread"  # the threads that must all reach it
    is_atomic: bool = False
    is_asynchronous: bool = False  # its write lands at some time before the wait for its commit


_SIDES = f"{FRAGMENT}, {FRAGMENT}, {FRAGMENT}"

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
        "__pipeline_memcpy_async(&{0.text}, &{1.text}, {0.bytes});", ("write", "read"), is_asynchronous=True
    ),
    "commit": Intrinsic("__pipeline_commit();", together="block"),
    "wait": Intrinsic("__pipeline_wait_prior({0.text});", together="block"),
    "barrier": Intrinsic("__syncthreads();", together="block"),
    "shuffle": Intrinsic("pv_shuffle({0.text}, {1.text})", together="block"),
    "declare_sums": Intrinsic(f"wmma::fragment<wmma::accumulator, {_SIDES}, f32> {{0.array}};"),
    **{
        f"declare_{side}_{layout}": Intrinsic(
            f"wmma::fragment<wmma::matrix_{side}, {_SIDES}, {{0.matrix_element}}, wmma::{layout}> {{0.array}};"
        )
        for side in "ab"
        for layout in ("row_major", "col_major")
    },
    "clear_fragment": Intrinsic("wmma::fill_fragment({0.text}, 0.0f);", together="warp"),
    "load_fragment": Intrinsic(
        "wmma::load_matrix_sync({0.text}, (const {0.matrix_element} *)&{1.text}, {1.pitch});", ("write", "read"), "warp"
    ),
    "store_fragment": Intrinsic(
        "wmma::store_matrix_sync(&{0.text}, {1.text}, {0.pitch}, wmma::mem_row_major);", ("write", "read"), "warp"
    ),
    "multiply": Intrinsic("wmma::mma_sync({0.text}, {1.text}, {2.text}, {0.text});", together="warp"),
}
