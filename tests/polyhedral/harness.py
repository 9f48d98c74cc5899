"""Short ways to plan a tiny program, and to run its generated code against the reference."""

import tempfile
from pathlib import Path

import numpy as np

from polyevo._core.records import Device
from polyevo.dsl.expectation import expect
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.pipeline import generate, prepare, restructure
from polyevo.runtime.building.library import Library
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.frozen import KeptBlock

DEVICE = Device("cpu", "test", "avx2", 2)  # the text is portable, so it runs on any processor
_MARGIN = 64  # bytes on either side of an output, which the kernel must leave alone
_POISON = 0x7B


def groups_of(program, genes, device=DEVICE):
    with sets.compiling():
        prepared = prepare(program, device)
        assert set(genes) <= set(prepared.genes), f"{set(genes) - set(prepared.genes)} are not genes"
        return restructure(prepared, Choices(prepared.genes, genes), Passes())


def stages_of(program, genes):
    return [stage for group in groups_of(program, genes) for stage in group.stages]


def outline(program, genes):
    """The names of the stages, with a bar between the groups: "s0 s1 | s2"."""
    return " | ".join(" ".join(stage.name for stage in group.stages) for group in groups_of(program, genes))


def plans_of(program, genes):
    prepared = prepare(program, DEVICE)
    choices = Choices(prepared.genes, genes)
    return [prepared.backend.plan(group, choices)[0] for group in groups_of(program, genes)]


def trees_of(program, genes, device=DEVICE):
    with sets.compiling():
        prepared = prepare(program, device)
        choices = Choices(prepared.genes, genes)
        plans = [prepared.backend.plan(group, choices) for group in groups_of(program, genes, device)]
        return prepared.backend.schedule(plans)


def forced(program, **kinds):
    """One value for every gene of each kind: `forced(program, inline=False)`."""
    genes = prepare(program, DEVICE).genes
    return {name: kinds[kind] for name in genes if (kind := name.split(".")[1]) in kinds}


def _random(tensor, rng):
    if tensor.dtype.is_float:
        return rng.uniform(-1, 1, tensor.shape).astype(tensor.dtype.numpy)
    return rng.integers(0, 3, tensor.shape).astype(tensor.dtype.numpy)


def arrays_for(program, **given):
    """The inputs and the carried outputs. Random integers are 0, 1 or 2, so they can serve as subscripts."""
    rng = np.random.default_rng(0)
    return {
        name: np.array(given[name], tensor.dtype.numpy) if name in given else np.array(_random(tensor, rng))
        for name, tensor in program.tensors.items()
        if name in program.inputs or tensor.carried
    }


def run(program, generated, arrays, threads=2):
    """The fault, if any, and the outputs."""
    blocks, outputs = [], []
    for name in program.outputs:
        tensor = program.tensors[name]
        blocks.append(np.full(int(np.prod(tensor.shape)) * tensor.dtype.itemsize + 2 * _MARGIN, _POISON, np.uint8))
        outputs.append(blocks[-1][_MARGIN:-_MARGIN].view(tensor.dtype.numpy).reshape(tensor.shape))
        if tensor.carried:
            outputs[-1][...] = arrays[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.so"
        find_toolchain().compile(generated.source, path, extra_flags=("-O0",))
        addresses = [array.ctypes.data for array in (*(arrays[name] for name in program.inputs), *outputs)]
        sizes = np.array(generated.sizes, np.int64)
        kept = KeptBlock()
        fault = Library(path).run([*addresses, *[sizes.ctypes.data] * bool(generated.sizes), kept.slot], threads)
    for block in blocks:
        assert (block[:_MARGIN] == _POISON).all() and (block[-_MARGIN:] == _POISON).all(), "wrote outside an output"
    return fault, outputs


def verify(program, genes, **given):
    """Assert that the generated code agrees with the reference, and return it."""
    return verify_generated(program, generate(program, DEVICE, genes), **given)


def verify_generated(program, generated, **given):
    arrays = arrays_for(program, **given)
    fault, outputs = run(program, generated, arrays)
    assert fault is None
    carried = {name: array for name, array in arrays.items() if name not in program.inputs}
    expected = expect(program, [arrays[name] for name in program.inputs], carried, work=None)
    for wanted, output in zip(expected, outputs, strict=True):
        assert wanted.informative == 1
        assert wanted.mismatch(output) is None, wanted.mismatch(output)
    return generated
