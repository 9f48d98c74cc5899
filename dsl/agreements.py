"""The sizes that a call of a def needs to agree."""

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Const, Step, walk
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.formula import formula


def check_agreements(statement: Comprehension, sizes: Substitution) -> None:
    """Where they depend on open sizes, they become premises of the kernel."""
    for each in statement.agreements:
        actual, wanted = sizes.substitute([each.actual, each.wanted], each.position)
        gap = formula(actual) - formula(wanted)
        if gap.number == 0:
            continue
        if any(isinstance(node, Step) for node in walk(actual, wanted)):
            fault = f"{each.subject} cannot match {each.origin}, which depends on a step"
        elif isinstance(actual, Const) and isinstance(wanted, Const):
            fault = f"{each.subject} is {actual.value}, but {each.origin} has {wanted.value} there"
        elif sizes.opening and sizes.opening.presume(gap) and sizes.opening.presume(-gap):
            continue
        else:
            fault = f"{each.subject} does not match {each.origin} at any of these sizes"
        raise ProgramError(fault, each.position, "A call's tensors must match the def's in type, rank and sizes.")
