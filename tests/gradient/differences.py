"""Derived programs against finite differences. Both run on the reference evaluator, so nothing is compiled."""

import re
from dataclasses import replace

import numpy as np

from polyevo._core.errors import BoundsError, ProgramError
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from polyevo.dsl.reference import evaluate
from polyevo.dsl.reference.run import run as run_statements
from polyevo.dsl.reference.run import whole_plan
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.analysis.bounds import prove_bounds

STEP = 1e-6


def in_float64(source):
    return re.sub(r"\b(float|float32|float16|bfloat16|half)\b", "double", source)


def run(program, arguments):
    """The outputs. `arguments` has an array for each parameter, constants included."""
    pairs = list(zip(program.parameters, arguments, strict=True))
    shapes = [np.shape(value) for parameter, value in pairs if parameter.rank]
    constants = [int(value) for parameter, value in pairs if parameter.is_constant]
    sized = specialize(program, shapes, constants)
    inputs = [np.asarray(value, parameter.dtype.numpy) for parameter, value in pairs if not parameter.is_constant]
    return evaluate(sized, inputs), sized, (shapes, constants)


def gradients(program, arguments, rng):
    """Random gradients for the float outputs, and what the derived program makes of them."""
    outputs, _, _ = run(program, arguments)
    floats = [value for output, value in zip(program.outputs, outputs, strict=True) if output.dtype.is_float]
    seeds = [rng.standard_normal(value.shape) * np.isfinite(value) for value in floats]
    derivation = derive(program)
    found, sized, workload = run(derivation.backward, [*arguments, *seeds])
    derivation.check(*workload)
    prove_bounds(sized)
    return seeds, found


def compare(program, arguments, rng):
    """Checks each float input along a random direction. Gives how many were smooth enough there to tell."""
    seeds, found = gradients(program, arguments, rng)

    def moved(position, change):
        outputs, _, _ = run(program, [x + change if at == position else x for at, x in enumerate(arguments)])
        floats = [value for output, value in zip(program.outputs, outputs, strict=True) if output.dtype.is_float]
        return np.concatenate([value.ravel() for value in floats])

    weights = np.concatenate([seed.ravel() for seed in seeds])
    varied = [position for position, parameter in enumerate(program.parameters) if parameter.dtype.is_float]
    checked = 0
    for position, gradient in zip(varied, found, strict=True):
        assert gradient.shape == np.shape(arguments[position])
        direction = rng.standard_normal(gradient.shape)
        below, here, above = (moved(position, side * STEP * direction) for side in (-1, 0, 1))
        with np.errstate(all="ignore"):
            # What stays the same infinity, such as the maximum of nothing, has not moved.
            left, right = (np.where(a == b, 0, a - b) / STEP for a, b in ((here, below), (above, here)))
            scale = np.abs(weights * right).sum()
            noise = 1e-8 * np.abs(weights * here)[weights != 0].sum() + 1e-8
            if not np.isfinite(scale) or not np.abs(weights * (left - right)).sum() <= 1e-4 * scale + noise:
                continue
        actual, expected = (gradient * direction).sum(), (weights * (left + right)).sum() / 2
        if not np.isfinite(actual) and _meets_infinity(program, arguments):
            continue  # as in PyTorch, where 0 times an infinite derivative is NaN too
        name = program.parameters[position].name
        assert abs(actual - expected) <= 1e-4 * scale + noise, f"d{name} gives {actual}, not {expected}"
        checked += 1
    return checked


def _meets_infinity(program, arguments):
    _, sized, _ = run(program, arguments)
    inputs = [x for parameter, x in zip(program.parameters, arguments, strict=True) if not parameter.is_constant]
    tensors = run_statements(sized, inputs, {}, whole_plan(sized), with_errors=False)
    return not all(np.isfinite(tensor.value).all() for tensor in tensors.values())


def is_smooth(program, arguments):
    """Whether gradcheck can judge it: finite, of moderate size, and without a kink at these arguments."""
    outputs, _, _ = run(program, arguments)
    if _meets_infinity(program, arguments) or max(np.abs(output).max(initial=0) for output in outputs) > 1e3:
        return False
    floats = sum(parameter.dtype.is_float for parameter in program.parameters)
    # A temporary that a literal defines is float32, which a compiled kernel rounds and the reference does not.
    is_wide = all(each.dtype == "float64" for each in (*program.outputs, *program.temporaries) if each.dtype.is_float)
    return is_wide and compare(program, arguments, np.random.default_rng(0)) == floats


def smooth_case(case):
    """A generated case in float64 with its program and arguments, or None if it has no gradient or cannot run."""
    case = replace(case, source=in_float64(case.source), data="normal", layouts=[])
    program = load_programs(case.source)["f"]
    arguments, _ = case.arrays(case.sized())
    try:
        outputs, _, _ = run(program, arguments)
        derive(program)
    except BoundsError:
        return None
    except ProgramError as error:
        assert any(why in error.message for why in ("has no float", "gamma` cannot be", "is a recurrence"))
        return None
    return None if any(np.isnan(output).any() for output in outputs) else (program, arguments)
