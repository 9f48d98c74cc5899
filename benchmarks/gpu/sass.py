"""What a kernel's machine code and the simulator say of it without a GPU. These are counts, and never times."""

import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from polyevo._core.settings import settings
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.cuda.machine import (
    LINE_BYTES,
    REGISTER_FILE,
    RESIDENT_BLOCKS,
    RESIDENT_THREADS,
    WARP,
    Gpu,
    round_up,
)
from polyevo.polyhedral.generated import CUDA_ALIGNMENT, Generated
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.parameters import Parameters
from polyevo.runtime.cuda.simulator.build import build_machine, build_twin
from polyevo.runtime.cuda.simulator.machine import Allocation, run_launch
from polyevo.runtime.cuda.toolkits import chosen_toolkit

_MULTIPLYING = (("HMMA", "IMMA"), ("FFMA", "DFMA"))  # a loop's tensor instructions count, or else its FMAs
_BANKS, _BANK_BYTES = 32, 4
_RESERVED_SHARED_BYTES = 1 << 10  # for each block
_MOST_OBSERVED = 100  # requests of one thread at one place


def _report(tool: str, option: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        program = shutil.which(tool, path=chosen_toolkit().root / "bin") or tool
        return subprocess.check_output([program, option, file.name], text=True, stderr=subprocess.PIPE)


def registers_and_stack(cubin: bytes) -> tuple[int, int]:
    """Of its only kernel. Spills go to the stack."""
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", _report("cuobjdump", "--dump-resource-usage", cubin))
    return int(registers), int(stack)


def disassembled(cubin: bytes) -> dict[str, str]:
    """Each kernel's SASS, by its name."""
    text = _report("nvdisasm", "--print-code", cubin)
    _, *parts = re.split(r"^\.text\.(\w+):", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def main_loop(sass: str) -> Counter[str]:
    """The opcodes of the shortest loop with the most multiplying instructions. All its branches count as taken."""
    opcodes: list[str] = []
    labels, loops = {}, [Counter[str]()]
    for label, opcode, operands in re.findall(r"^(\.L\w+):|\*/\s+(?:@\S+ )?([A-Z]\w+)([^;\n]*);", sass, re.MULTILINE):
        if label:
            labels[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        if opcode == "BRA" and (target := re.findall(r"\.L\w+", operands)[0]) in labels:
            loops.append(Counter(opcodes[labels[target] :]))
    return max(loops, key=lambda loop: ([sum(loop[each] for each in kind) for kind in _MULTIPLYING], -loop.total()))


def multiplications(loop: Counter[str]) -> int:
    return next((count for kind in _MULTIPLYING if (count := sum(loop[each] for each in kind))), 0)


def occupancy(gpu: Gpu, threads: int, registers: int, shared_bytes: int) -> float:
    """The share of a multiprocessor's threads that the resident blocks use, on the A100's and the H100's limits."""
    warps = REGISTER_FILE // 4 // round_up(registers * WARP, 256) * 4
    room = (gpu.shared_bytes + _RESERVED_SHARED_BYTES) // (shared_bytes + _RESERVED_SHARED_BYTES)
    blocks = min(RESIDENT_BLOCKS, RESIDENT_THREADS // threads, warps * WARP // threads, room)
    return blocks * threads / RESIDENT_THREADS


def bank_conflicts(program: SizedProgram, generated: Generated, number: int) -> tuple[int, int]:
    """How many passes over the banks the first block of a launch needs, on zeros, and how many more conflicts add.

    The n-th accesses of a warp's lanes at one place in the code are one request. A pass serves 128 bytes of it. Where
    some lanes skip some of the accesses, only the first are known to belong together.
    """
    seen: Counter[tuple[int, int]] = Counter()
    passes: dict[tuple[int, int, int, int], set[int]] = defaultdict(set)

    def observe(site: int, thread: int, start: int, size: int) -> None:
        seen[site, thread] += 1
        if seen[site, thread] <= _MOST_OBSERVED:
            words = range(start // _BANK_BYTES, (start + size - 1) // _BANK_BYTES + 1)
            passes[site, thread // WARP, seen[site, thread], thread // min(WARP, LINE_BYTES // size)].update(words)

    tensors = [program.tensors[name] for name in program.inputs + program.outputs]
    sizes = [*(int(np.prod(each.shape)) * each.dtype.itemsize for each in tensors), generated.workspace_bytes, 16]
    memories = [Allocation("memory", size, CUDA_ALIGNMENT, is_writable=True, is_watched=False) for size in sizes]
    for memory in memories:
        memory.bytes.fill(0)
    *addresses, workspace, fault = (memory.address for memory in memories)
    parameters, disk = Parameters(generated, len(tensors)), DiskCache(settings().cache_dir)
    words = parameters.words(addresses, [0] * len(tensors), workspace, fault)
    packed = np.uint64([words[slot] for slot in parameters.slots[number]]).tobytes()
    launch, regions = replace(generated.launches[number], grid=(1, 1, 1)), [memory.region for memory in memories]
    run_launch(build_machine(disk), build_twin(generated.source, disk), launch, packed, regions, False, 0, observe)
    counts = defaultdict(set)
    for (site, thread), count in seen.items():
        counts[site, thread // WARP].add(count)
    known = [words for (site, warp, nth, _), words in passes.items() if nth == 1 or len(counts[site, warp]) == 1]
    return len(known), sum(max(Counter(word % _BANKS for word in each).values()) - 1 for each in known)
