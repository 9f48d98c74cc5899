"""The sizes that a call of a def needs to agree."""

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Const
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.exact import Substitution


def check_agreements(statement: Comprehension, sizes: Substitution) -> None:
    """Those that depend on open sizes are left to each call."""
    for each in statement.agreements:
        actual, wanted = sizes.substitute([each.actual, each.wanted], each.position)
        if actual is wanted:
            continue
        if isinstance(actual, Const) and isinstance(wanted, Const):
            fault = f"{each.subject} is {actual.value}, but {each.origin} has {wanted.value} there"
        elif sizes.opening:
            continue
        else:
            fault = f"{each.subject} cannot match {each.origin}, which depends on a step"
        raise ProgramError(fault, each.position, "A call's tensors must match the def's in type, rank and sizes.")
