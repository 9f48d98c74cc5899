"""Multiplies first the factors of a sum that many rows share, such as a packed weight and its scale.

    Y(t, n) +=! (X(t, k) * float(W(n, k))) * Scale(n, k / 64)
    =>  Y(t, n) +=! X(t, k) * (float(W(n, k)) * Scale(n, k / 64))

Their product is then one operand, which is computed once for a tile or a pack. Where the result is not finite, the
statement runs again as written.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import typical
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.variants.editing import Editor, reads_of
from polyevo.polyhedral.variants.products import factors_of, is_plain_sum, product_of
from polyevo.polyhedral.variants.tables import extents_of
from polyevo.polyhedral.variants.variant import Variant, work_of, work_of_statements

_ROWS_THAT_PAY = 3


def with_shared_factors(program: SizedProgram, device: Device) -> Iterator[Variant]:
    editor, statements, saved = Editor(program), list[Statement](), 0.0
    for written in program.statements:
        made = _regrouped(editor, written)
        statements += made or [written]
        saved += work_of_statements([written]) / 3 if made else 0  # at least one of each term's two multiplications
    if saved:
        yield Variant("factors", editor.finished(statements), work_of(program) / (work_of(program) - saved))


def _regrouped(editor: Editor, written: Statement) -> list[Statement] | None:
    extents, factors = extents_of(written.ranges), factors_of(written.value)
    if not is_plain_sum(editor.program, written) or not written.value.dtype.is_float or len(factors) < 3:
        return None
    if len(extents) < len(written.ranges) or any(each.tensor == written.target for each in reads_of(written)):
        return None
    summed = extents.keys() - frozenset().union(*map(indices_of, written.subscripts))
    if not summed or not all(summed <= indices_of(each) for each in factors):  # the order of contraction has those
        return None
    product = product_of(factors)
    if not isinstance(product, Apply) or product.op != "mul" or set(product.operands) == set(written.value.operands):
        return None
    if any(_sharing(side, written) < _ROWS_THAT_PAY for side in product.operands):
        return None
    flag, lowering = editor.flag(written)
    test = editor.raising_unless_finite(written, flag, editor.tensors[written.target])
    return [lowering, replace(written, value=product), test, *editor.otherwise(flag, [written])]


def _sharing(operand: Expr, statement: Statement) -> int:
    """The terms that have each of its values."""
    extents = extents_of(statement.ranges)
    return math.prod(typical(size) for name, size in extents.items() if name not in indices_of(operand))
