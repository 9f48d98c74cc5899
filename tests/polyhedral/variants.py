"""Checks a variant, and its printed text, against the reference of the program as it is written."""

import numpy as np

from polyevo.dsl.expectation import expect
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import variants_of
from polyevo.polyhedral.variants.text import variant_text
from tests.polyhedral import gpu_harness
from tests.polyhedral.harness import DEVICE, arrays_for, run


def names_of(program, device=DEVICE):
    return [each.name for each in variants_of(program, device)]


def verify_variant(program, name, seed=None, device=DEVICE, **given):
    """Infinities and NaN must be where the reference has them."""
    assert name in names_of(program, device)
    genes = {"variant": name}
    generated = generate(program, device, genes if seed is None else Space(program, device).sample(seed, genes))
    if device is not DEVICE:
        gpu_harness.verify_generated(program, generated)
        return
    arrays = arrays_for(program, **given)
    fault, outputs = run(program, generated, arrays)
    assert fault is None
    _assert_as_written(program, arrays, outputs)


def verify_text(program, name):
    variant = next(each for each in variants_of(program, DEVICE) if each.name == name)
    (printed,) = load_programs(variant_text(variant)).values()
    arrays = arrays_for(program)
    sized = specialize(printed, [arrays[each].shape for each in program.inputs if arrays[each].ndim])
    fault, outputs = run(sized, generate(sized, DEVICE, {"variant": "as_written"}), arrays)
    assert fault is None
    _assert_as_written(program, arrays, outputs)


def _assert_as_written(program, arrays, outputs):
    expected = expect(program, [arrays[each] for each in program.inputs], work=None)
    for wanted, output in zip(expected, outputs, strict=True):
        found, odd = output.reshape(-1).astype(wanted.value.dtype), ~np.isfinite(wanted.value)
        np.testing.assert_array_equal(found[odd], wanted.value[odd])
        assert np.isfinite(found[~odd]).all()
        assert wanted.mismatch(output) is None, wanted.mismatch(output)
