"""One statement as nests that give a new version of its target, and leave the old one as it is.

Only two kinds are left: an assignment to a whole tensor, and a reduction from the identity. The rest become those:

    Y(i) += A(i, k)               =>    Y_add(i) +=! A(i, k);  Y(i) = Y_1(i) + Y_add(i)
    Y(i, 0) = A(i)                =>    Y(i, j) = j == 0 ? A(i) : Y_1(i, j)
"""

from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import cast, is_narrow
from polyevo.dsl.expr import Apply, Expr, indices_of, is_scattering
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, undecided, within
from polyevo.dsl.sized import PLACES, Reduction
from polyevo.dsl.sizes.formula import formula
from polyevo.dsl.sizes.linear import index


def new_version(statement: SymbolicNest, old: SymbolicTensor | None, body: Body) -> list[SymbolicNest]:
    """The last defines the statement's target. Without `old`, the statement starts from the identity."""
    folds = len(statement.ranges) > len(indices_of(*statement.subscripts))
    if folds or any(map(is_scattering, statement.subscripts)):
        return _reduction(statement, old, body)
    return [_assignment(statement, old, body)]


def _assignment(statement: SymbolicNest, old: SymbolicTensor | None, body: Body) -> SymbolicNest:
    target, ranges, reduction, value = statement.target, statement.ranges, statement.reduction, statement.value
    indices = body.indices_for(statement.subscripts)
    conditions = []
    for name, subscript in zip(indices, statement.subscripts, strict=True):
        here = formula(index(name))
        conditions += within(here, ranges[name]) if name in ranges else [compare("eq", here, formula(subscript))]
    conditions = undecided(conditions, target.whole(indices))
    if not old:
        value = guarded(conditions, value, neutral(reduction, target.dtype))
    elif reduction == "add":
        value = _combined(reduction, old.read(map(index, indices)), guarded(conditions, value))
    else:
        before = old.read(map(index, indices))
        value = guarded(conditions, _combined(reduction, before, value), before)
    return target.assigned(indices, value)


def _reduction(statement: SymbolicNest, old: SymbolicTensor | None, body: Body) -> list[SymbolicNest]:
    target, reduction, value = statement.target, statement.reduction, statement.value
    if reduction in PLACES:
        wide = DType.INT64
    else:
        wide = DType.INT32 if is_narrow(target.dtype) and reduction in ("add", "mul") else target.dtype.computed
        value = cast(value, wide)
    is_final = not old and wide is target.dtype
    folded = target if is_final else body.tensor(f"{target.name}_{reduction}", wide, target.shape)
    nest = replace(statement, target=folded, value=value, reset=True)
    if is_final:
        return [nest]
    indices = body.indices_for(statement.subscripts)
    value = cast(folded.read(map(index, indices)), target.dtype.computed)
    return [
        nest,
        target.assigned(indices, _combined(reduction, old.read(map(index, indices)), value) if old else value),
    ]


def _combined(reduction: Reduction | None, old: Expr, value: Expr) -> Expr:
    if reduction is None:
        return value
    op = {"min": "and", "max": "or"}[reduction] if value.dtype is DType.BOOL else reduction
    wide = DType.INT32 if is_narrow(value.dtype) and op in ("add", "mul") else value.dtype
    return cast(Apply(wide, op, (cast(old, wide), cast(value, wide))), value.dtype)
