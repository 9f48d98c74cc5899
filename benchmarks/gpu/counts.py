"""Counts from the machine code of default kernels, and beside Triton's where that is installed. It needs no GPU.

    python -m benchmarks.gpu.counts [products] [attention] [suite] [frontier]

Nothing here is a time. The architecture is sm_80, since on later ones Triton takes other instructions.
"""

import importlib.util
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.gpu.sass import bank_conflicts, disassembled, main_loop, multiplications, occupancy, registers_and_stack
from polyevo.dsl.load import load_programs
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.cuda.instructions import FRAGMENT, FRAGMENT_BYTES
from polyevo.polyhedral.cuda.machine import WARP, Gpu
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.cuda.nvrtc import compile_cubin
from polyevo.runtime.targets import find_target

SIZE = 4096
_HAS_TRITON = importlib.util.find_spec("triton") is not None
_DEVICE = find_target("cuda:sm_80").device
_GPU = Gpu.of(_DEVICE)
_COLUMNS = "Kernel", "Registers", "Spilled bytes", "Occupancy", "Bank conflicts", "Main loop", "For each product"
_HALF_PROGRAMS = Path(__file__).parents[1] / "half.tc"

Row = Sequence[object]


def _sized(source: str, shapes: Sequence[tuple[int, ...]]) -> SizedProgram:
    (program,) = load_programs(source).values()
    return specialize(program, shapes)


def large_product(dtype: str, is_transposed: bool, depth: int = SIZE) -> SizedProgram:
    sums, right = "int32" if dtype == "int8" else "float32", "k, n" if is_transposed else "n, k"
    source = f"""relaxed def f({dtype}(M, K) A, {dtype}({right.upper()}) B) -> (Y) {{
        Y(m, n) +=! {sums}(A(m, k)) * {sums}(B({right})) }}"""
    return _sized(source, [(SIZE, depth), (depth, SIZE) if is_transposed else (SIZE, depth)])


def _loop_cells(loop: Counter[str]) -> Row:
    """An instruction of the tensor cores is a product; or else, in a loop without any, an FMA."""
    products, kind = multiplications(loop), "MMA" if loop["HMMA"] + loop["IMMA"] else "FMA"
    return (f"{loop.total()} with {products} {kind}", f"{loop.total() / products:.2f}") if products else ("", "")


def _ours(name: str, program: SizedProgram, genes: dict, shorter: SizedProgram | None = None) -> Iterator[Row]:
    """The simulator runs one block of each kernel: of the `shorter` program, under the same genes, if there is one."""
    generated = generate(program, _DEVICE, genes)
    cubin = compile_cubin(generated.source, _DEVICE.isa)
    code, simulated = disassembled(cubin.image), (shorter, generate(shorter, _DEVICE, genes)) if shorter else None
    for number, launch in enumerate(generated.launches):
        used, label = cubin.resources[launch.kernel], name + f" ({number + 1})" * (len(generated.launches) > 1)
        passes, conflicts = (
            bank_conflicts(*simulated or (program, generated), number) if launch.shared_bytes else (0, 0)
        )
        share = occupancy(_GPU, launch.block[0], used.registers, launch.shared_bytes)
        banks = f"{conflicts} in {passes}" if passes else ""
        yield (
            label,
            used.registers,
            used.spilled_bytes,
            f"{share:.0%}",
            banks,
            *_loop_cells(main_loop(code[launch.kernel])),
        )


def _theirs(compiled) -> Row:
    (sass,) = disassembled(compiled.asm["cubin"]).values()
    registers, stack = registers_and_stack(compiled.asm["cubin"])
    share = occupancy(_GPU, WARP * compiled.metadata.num_warps, registers, compiled.metadata.shared)
    return "... in Triton", registers, stack, f"{share:.0%}", "", *_loop_cells(main_loop(sass))


def products() -> Iterator[Row]:
    """Triton gets the tiles, warps and stages of the default."""
    for dtype in "float16", "int8", "float32":
        for is_transposed in False, True:
            program = large_product(dtype, is_transposed)
            genes = Space(program, _DEVICE).default()
            name = f"{dtype.replace('float32', 'TF32')} product, {'B(k, n)' if is_transposed else 'B(n, k)'}"
            yield from _ours(name, program, genes, large_product(dtype, is_transposed, 512))
            if _HAS_TRITON:
                from benchmarks.gpu.triton_peers import product

                tile = [FRAGMENT * genes[f"s0.warps.{s}"] * genes[f"s0.fragments.{s}"] for s in ("rows", "columns")]
                depth = genes["s0.fragments.depth"] * FRAGMENT_BYTES // program.tensors["A"].dtype.itemsize
                launch = _GPU.architecture, genes["s0.warps.rows"] * genes["s0.warps.columns"], genes["s0.buffers"]
                types = [str(program.tensors[each].dtype) for each in "ABY"]
                yield _theirs(product(types, SIZE, (*tile, depth), is_transposed, *launch))


def attention() -> Iterator[Row]:
    """The first kernel is the streamed one. The others test its premises, and run again only if one fails."""
    written = load_programs(_HALF_PROGRAMS.read_text())["half_attention"]
    yield from _ours("float16 causal attention", specialize(written, [(64, SIZE, 64)] * 3), {})
    if _HAS_TRITON:
        from benchmarks.gpu import triton_peers

        yield _theirs(triton_peers.attention(SIZE, 64, _GPU.architecture))


def suite() -> Iterator[Row]:
    from benchmarks.workloads import SUITE

    return _defaults(SUITE)


def frontier() -> Iterator[Row]:
    from benchmarks.frontier import FRONTIER

    return _defaults(FRONTIER)


def _defaults(workloads: Iterable) -> Iterator[Row]:
    from benchmarks.gpu.workloads import full_inputs

    for workload in workloads:
        shapes = [tuple(each.shape) for each in full_inputs(workload)]
        yield from _ours(workload.name, _sized(workload.kernel().source, shapes), {})


def main() -> None:
    parts = {part.__name__: part for part in (products, attention, suite, frontier)}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"There is no part {min(unknown)!r}: choose among {', '.join(parts)}")
    print(f"| {' | '.join(_COLUMNS)} |\n|---|{'--:|' * (len(_COLUMNS) - 1)}")
    for name in sys.argv[1:] or parts:
        for row in parts[name]():
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
