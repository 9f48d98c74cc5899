"""Reports on short programs, for a device that is the same on every machine."""

import re

import numpy as np

import polyevo
from polyevo._core.records import Device
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import shapes_from_sizes, specialize
from polyevo.tuner.advisor import analyze

CPU = Device("cpu", "some processor", "avx2", 8)
GPU = Device("cuda", "some GPU", "sm_90", 132)


def program(signature, *statements):
    """Statement n stands on line n + 1."""
    return "\n".join([f"def f{signature} {{", *statements, "}"])


def sized_of(source, layouts=(), **sizes):
    """A size that is not given is 32."""
    (checked,) = load_programs(source).values()
    constants = {each.name: sizes.pop(each.name) for each in checked.parameters if each.is_constant}
    shapes, values = shapes_from_sizes(checked, dict.fromkeys(checked.size_names, 32) | sizes, constants)
    return checked, specialize(checked, shapes, values, layouts)


def report(source, device=CPU, **sizes):
    return analyze(*sized_of(source, **sizes), device, {})


def found(code, source, device=CPU, **sizes):
    return [finding for finding in report(source, device, **sizes).findings if finding.code == code]


def rewritten(source, finding):
    lines = source.splitlines()
    lines[finding.line - 1] = finding.rewrite
    return "\n".join(lines)


def quoted(advice):
    return re.findall("`([^`]*)`", advice)


def assert_same_values(source, other, **sizes):
    """On small whole numbers, whose sums are exact in any order."""
    _, sized = sized_of(source, **sizes)
    rng = np.random.default_rng(0)
    tensors = [sized.tensors[name] for name in sized.inputs]
    inputs = [
        np.asarray(rng.integers(0, 3, tensor.shape) if tensor.shape else 2).astype(tensor.dtype.numpy)
        for tensor in tensors
    ]
    expected, actual = (polyevo.define(text).f.reference(*inputs) for text in (source, other))
    assert np.any(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)
    _, changed = sized_of(other, **sizes)
    assert [changed.tensors[name].dtype for name in sized.outputs] == [sized.tensors[n].dtype for n in sized.outputs]
