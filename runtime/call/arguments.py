"""Checks a call's arguments against its program, before any address is taken."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Workload
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.syntax.near_misses import suggestion
from polyevo.runtime.arrays.families import NUMPY, Family, type_name
from polyevo.runtime.arrays.strides import Array, layout_of, overlap, overlaps_itself
from polyevo.runtime.call.detection import family_of


@dataclass(frozen=True)
class Inputs:
    arrays: tuple[Array, ...]  # as in SizedProgram.inputs, on the caller's memory
    workload: Workload
    family: Family  # of the outputs


def in_order(program: Program, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
    """One value for each parameter."""
    names = [parameter.name for parameter in program.parameters]
    usage = f"{program.name}({', '.join(names)})"
    if len(positional) > len(names):
        raise ArgumentError(f"{usage} takes {_count(len(names), 'argument')}, but got {len(positional)}")
    for name in named:
        if name not in names:
            near = suggestion(name, names)
            raise ArgumentError(f"{usage} has no parameter `{name}`" + (f". {near}" if near else ""))
        if name in names[: len(positional)]:
            raise ArgumentError(f"{usage} got `{name}` twice, by position and by name")
    remaining = names[len(positional) :]
    if missing := [f"`{name}`" for name in remaining if name not in named]:
        hint = ". `out=` names the outputs, so give that parameter by position" if "`out`" in missing else ""
        raise ArgumentError(
            f"{usage} takes {_count(len(names), 'argument')}, but got no {' and no '.join(missing)}{hint}"
        )
    return (*positional, *(named[name] for name in remaining))


def read_inputs(program: Program, values: Sequence[Any]) -> Inputs:
    """Check each argument's kind, device, type and rank. Whether the sizes agree is for `specialize` to say."""
    arrays, constants, families, placed = [], [], [NUMPY], {}
    for parameter, value in zip(program.parameters, in_order(program, values, {}), strict=True):
        subject = f"argument `{parameter.name}` of {program.name}"
        if family := family_of(value):
            array = family.view(value, subject)
            _check_type(array, parameter.dtype, subject)
            if array.ndim != parameter.rank:
                raise wrong_rank(subject, parameter.rank, array.shape)
            if parameter.is_constant:
                array = family.on_host(array)
            if parameter.rank or family.gpu is not None:  # a scalar on the host goes with any device
                placed[subject] = family
            families.append(family)
        elif parameter.rank == 0:
            array = read_scalar(value, parameter.dtype, subject)
        else:
            raise _not_an_array(subject, value)
        if parameter.is_constant:
            constants.append(int(array))
        else:
            arrays.append(array)
    tensors = [array for array in arrays if array.ndim]
    shapes, layouts = tuple(array.shape for array in tensors), tuple(map(layout_of, tensors))
    workload = Workload(program.canonical, shapes, tuple(constants), layouts)
    leader = max(families, key=lambda family: family.rank)
    for subject, family in placed.items():
        _check_place(family, leader, subject)
    return Inputs(tuple(arrays), workload, leader)


def out_values(program: Program, out: Any) -> tuple[Any, ...]:
    """One value for each output: the caller's array, or None where it is to be allocated."""
    names = [output.name for output in program.outputs]
    if out is None:
        return (None,) * len(names)
    if isinstance(out, tuple | list) and len(out) == len(names):
        return tuple(out)
    if len(names) == 1:
        return (out,)
    came = f"it has {len(out)}" if isinstance(out, tuple | list) else f"it is a {type_name(out)}"
    raise ArgumentError(f"`out` of {program.name} must be a tuple of {len(names)} ({', '.join(names)}), but {came}")


def read_outputs(sized: SizedProgram, values: Sequence[Any], leader: Family) -> dict[str, Array]:
    """The arrays that the caller gave for the outputs, by name. They must be where `leader` has its own."""
    arrays: dict[str, Array] = {}
    for name, value in zip(sized.outputs, values, strict=True):
        if value is None:
            continue
        tensor, subject = sized.tensors[name], f"`out` for `{name}` of {sized.name}"
        if not (family := family_of(value)):
            raise _not_an_array(subject, value)
        _check_place(family, leader, subject)
        array = family.view(value, subject)
        _check_type(array, tensor.dtype, subject)
        if array.shape != tensor.shape:
            raise ArgumentError(f"{subject} must have the shape {tensor.shape}, but has {array.shape}")
        if overlaps_itself(array):
            raise ArgumentError(f"{subject} has elements that share memory, as a broadcast view does")
        if not array.flags.writeable:
            raise ArgumentError(f"{subject} must be writable, but it is read-only")
        if family.tracks(value):
            raise ArgumentError(f"{subject} requires a gradient: write to it under torch.no_grad()")
        for other, earlier in arrays.items():
            if overlap(array, earlier):
                raise ArgumentError(f"{subject} overlaps the one for `{other}`")
        arrays[name] = array
    return arrays


def _check_place(family: Family, leader: Family, subject: str) -> None:
    """On a GPU, the library must be the same too, since each has its own current stream."""
    if family.place != leader.place:
        raise ArgumentError(f"{subject} is on {family.place}, but the call's other arrays are on {leader.place}")


def _check_type(array: Array, dtype: DType, subject: str) -> None:
    if array.dtype != dtype.numpy and (array.dtype.isnative or array.dtype.newbyteorder("=") != dtype.numpy):
        raise wrong_type(subject, dtype, array.dtype.name)


def wrong_type(subject: str, dtype: DType, found: str) -> ArgumentError:
    return ArgumentError(
        f"{subject} must have the type {dtype}, but has {found}. "
        "Nothing is cast silently: convert it, or change the program."
    )


def wrong_rank(subject: str, rank: int, shape: tuple[Any, ...]) -> ArgumentError:
    expected = f"have {_count(rank, 'dimension')}" if rank else "be a scalar"
    return ArgumentError(f"{subject} must {expected} (rank {rank}), but its shape is {shape}")


def read_scalar(value: Any, dtype: DType, subject: str) -> Array:
    """A number as a 0-d array. It may be rounded to a float type, but must otherwise keep its value."""
    number = value.item() if isinstance(value, np.generic) else value
    if dtype is DType.BOOL:
        expected, is_right_kind = "True or False", isinstance(number, bool)
    else:
        expected = f"{'a number' if dtype.is_float else 'an integer'} ({dtype})"
        is_right_kind = isinstance(number, (int, float) if dtype.is_float else int) and not isinstance(number, bool)
    if not is_right_kind:
        raise ArgumentError(f"{subject} must be {expected}, but it is the {type_name(value)} {value!r:.60}")
    try:
        with np.errstate(all="ignore"):
            array = np.array(float(number) if dtype.is_float else number, dtype.numpy)
        if math.isinf(array) == math.isinf(number):
            return array
    except OverflowError:
        pass
    shown = number if abs(number) < 2**1024 else "a larger integer than any type holds"
    raise ArgumentError(f"{subject} must fit in {dtype}, but it is {shown}")


def _not_an_array(subject: str, value: object) -> ArgumentError:
    return ArgumentError(f"{subject} must be an array (NumPy, PyTorch or DLPack), but it is a {type_name(value)}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
