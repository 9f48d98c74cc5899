"""From the subscripts of `einsum` and its operands' types and ranks to a def."""

import re
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo.dsl.check.promotion import is_narrow

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_LETTERS = ascii_uppercase + ascii_lowercase  # what the numbers of a sublist stand for


class Factor(NamedTuple):
    dtype: DType
    ones: tuple[bool, ...]  # for each dimension, whether its extent is 1


class Equation(NamedTuple):
    """In a term, `.` stands for the ellipsis."""

    terms: tuple[str, ...]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.terms)}->{self.output}".replace(".", "...")


def parse_equation(text: str) -> Equation:
    left, arrow, right = text.replace(" ", "").partition("->")
    for term in (*left.split(","), right):
        if not _TERM.fullmatch(term):
            raise ArgumentError(f"einsum's term {term!r:.60} must be letters and at most one `...`, as in 'ij,jk->ik'")
    terms, output = tuple(left.replace("...", ".").split(",")), right.replace("...", ".")
    counts = Counter("".join(terms))
    if not arrow:
        return Equation(terms, "".join(sorted(label for label, n in counts.items() if n == 1 or label == ".")))
    for label in output.replace(".", ""):
        if label not in counts or output.count(label) > 1:
            fault = "more than once" if label in counts else "but no operand has it"
            raise ArgumentError(f"einsum's output has the letter `{label}` {fault}, in {text!r:.200}")
    return Equation(terms, output)


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def term(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple) or not all(
            each is ... or (isinstance(each, Integral) and 0 <= int(each) < len(_LETTERS)) for each in sublist
        ):
            raise ArgumentError(
                "einsum takes a text such as 'ij,jk->ik' first, or after each operand a list of numbers from 0 to 51"
            )
        return "".join("..." if each is ... else _LETTERS[each] for each in sublist)

    terms = ",".join(map(term, arguments[1::2] or [None]))
    if len(arguments) % 2:
        return f"{terms}->{term(arguments[-1])}", arguments[:-1:2]
    return terms, arguments[::2]


def leading_sizes(count: int) -> list[str]:
    return [f"L{axis}" for axis in range(count)]


def einsum_source(equation: Equation, factors: Sequence[Factor]) -> str:
    """Each letter is a size, and its index is the letter with `_`. The operands are X0, X1 and so on."""
    spare = [_spare_rank(equation, at, factor) for at, factor in enumerate(factors)]
    leading = leading_sizes(max(spare))
    if leading and "." not in equation.output:
        raise ArgumentError(f"in einsum's {equation}, `...` stands for some dimensions, so the output needs it too")
    labels = [_labels(term, leading[len(leading) - n :]) for term, n in zip(equation.terms, spare, strict=True)]
    output = _labels(equation.output, leading)
    longer = [
        {label for label, is_one in zip(each, f.ones, strict=True) if not is_one}
        for each, f in zip(labels, factors, strict=True)
    ]
    stretched = set().union(*longer)
    dtype = _result_type([factor.dtype for factor in factors])
    parameters, reads = [], []
    for at, (each, factor) in enumerate(zip(labels, factors, strict=True)):
        broadcast = stretched - longer[at]
        parameters.append(f"{factor.dtype}{_listed(['1' if x in broadcast else x for x in each])} X{at}")
        read = f"X{at}{_listed(['0' if x in broadcast else f'{x}_' for x in each])}"
        reads.append(read if factor.dtype is dtype else f"{dtype}({read})")
    sums = any(label not in output for each in labels for label in each)
    product, assign = (" && ".join(reads), "max=!") if dtype is DType.BOOL else (" * ".join(reads), "+=!")
    result = f"{dtype}{_listed(output)} Y" if sums and is_narrow(dtype) else "Y"  # NumPy's sum wraps
    statement = f"Y{_listed([f'{label}_' for label in output])} {assign if sums else '='} {product}"
    return f"def einsum({', '.join(parameters)}) -> ({result}) {{\n    {statement}\n}}"


def _spare_rank(equation: Equation, at: int, factor: Factor) -> int:
    term = equation.terms[at]
    letters = len(term.replace(".", ""))
    spare = len(factor.ones) - letters
    if spare < 0 or (spare and "." not in term):
        wanted = f"{letters}{' or more' * ('.' in term)}"
        raise ArgumentError(
            f"operand {at} of einsum's {equation} must have rank {wanted}, but has rank {len(factor.ones)}"
        )
    return spare


def _labels(term: str, leading: Sequence[str]) -> list[str]:
    return [label for letter in term for label in (leading if letter == "." else letter)]


def _listed(items: Sequence[str]) -> str:
    return f"({', '.join(items)})" if items else ""


def _result_type(types: Sequence[DType]) -> DType:
    """As NumPy's. It has no rule for bfloat16, which counts here as a float16 that differs from a true one."""
    plain = [DType.FLOAT16 if dtype is DType.BFLOAT16 else dtype for dtype in types]
    result = DType(np.result_type(*(dtype.numpy for dtype in plain)).name)
    if result is DType.FLOAT16 and DType.BFLOAT16 in types:
        return DType.FLOAT32 if DType.FLOAT16 in types else DType.BFLOAT16
    return result
