"""Sums of exponentials that overflow for want of a subtracted maximum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, is_scattering, rewrite, walk
from polyevo.dsl.sized import Statement
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_in, shown

_EXPONENTIALS = ("exp", "exp2", "exp10")
_LOGARITHMS = ("log", "log2", "log10", "log1p")
_EXTREMES = ("min", "max", "fmin", "fmax")
_BOUNDED = ("tanh", "sin", "cos", "sigmoid", "erf", "erfc", "atan", "normcdf")
_NOT_NEGATIVE = (*_EXPONENTIALS, "abs", "fabs", "sqrt", "rsqrt", "hypot", "sigmoid")
_OVERFLOWS_PAST = {DType.FLOAT16: 11, DType.FLOAT64: 709}  # 88 for the others


@dataclass(frozen=True)
class _Exponential:
    statement: int
    call: Apply


@dataclass(frozen=True)
class _Known:
    """What is known of a value. Its sign is `sign`, times those of the factors in `unsigned`."""

    unsigned: frozenset[Expr] = frozenset()
    sign: int = 1
    is_bounded: bool = False
    is_capped: bool = False  # bounded from above
    is_extreme: bool = False  # computed from a maximum or a minimum over some index
    is_shifted: bool = False  # computed from a difference with such a value
    grows_with: _Exponential | None = None  # one that is a term or a factor of it, and may overflow
    is_exponential: bool = False  # it is that one, and nothing else

    @property
    def stays_low(self) -> bool:
        return self.is_bounded or self.is_capped or (not self.unsigned and self.sign < 0)


def unshifted_exponentials(subject: Subject) -> Iterator[Finding]:
    """A sum that overflows only where its exact value does, such as a Poisson loss, is none of these."""
    statements, seen = subject.sized.statements, set()
    tensors: dict[str, _Known] = {}
    for number, statement in subject.statements.items():
        known = _value_of(statement, number, tensors)
        if (source := known.grows_with) and statement.reduction == "add" and source not in seen:
            is_scatter = any(map(is_scattering, statement.subscripts))
            is_sum = is_scatter or bool(subject.written(number).reduction_indices)
            if is_sum and (known.is_exponential or _normalizes(statement.target, statements[number + 1 :])):
                seen.add(source)
                yield _overflow(subject, source, number)
        if statement.reduction:
            known = _Known(known.unsigned, known.sign, is_extreme=statement.reduction not in ("add", "mul"))
        elif _keeps_an_extreme(statement):
            known = replace(known, is_extreme=True)
        tensors[statement.target] = known


def _keeps_an_extreme(statement: Statement) -> bool:
    """As a running maximum does, in a recurrence or from step to step."""
    choices = (node for node in walk(statement.value) if isinstance(node, Apply) and node.op in _EXTREMES)
    is_repeated = statement.is_recurrence or bool(statement.blocks)
    return is_repeated and any(read.tensor == statement.target for read in reads_in(*choices))


def _value_of(statement: Statement, number: int, tensors: dict[str, _Known]) -> _Known:
    # Without their own positions, equal reads are one node, and a square shows.
    value = rewrite(statement.value, lambda node: _at_statement(node, statement) if isinstance(node, Read) else node)
    known: dict[Expr, _Known] = {}
    for node in walk(value):
        operands = [known[operand] for operand in node.operands]
        match node:
            case Const(value=constant):
                known[node] = _Known(sign=-1 if constant < 0 else 1, is_bounded=True)
            case Read(tensor=name, subscripts=subscripts):
                # A scalar parameter is taken for a positive scale, such as a bandwidth.
                stored = tensors.get(name) or _Known(frozenset({node} if subscripts else ()))
                known[node] = replace(stored, unsigned=frozenset({node})) if stored.unsigned else stored
                if any(known[read].is_extreme for read in reads_in(*subscripts)):  # the value at an `argmax`
                    known[node] = replace(known[node], is_extreme=True)
            case Cast():
                known[node] = operands[0]
            case Apply(op=op) if op in _EXPONENTIALS:
                is_safe = operands[0].stays_low or operands[0].is_shifted
                source = None if is_safe else _Exponential(number, node)
                known[node] = _Known(grows_with=source, is_exponential=True)
            case Apply():
                is_shifted = any(each.is_shifted for each in operands) or _shifts(node, operands, tensors)
                is_extreme = any(each.is_extreme for each in operands)
                known[node] = replace(_applied(node, operands), is_extreme=is_extreme, is_shifted=is_shifted)
            case _:
                known[node] = _Known()
    return known[value]


def _at_statement(read: Read, statement: Statement) -> Read:
    return Read(read.dtype, read.tensor, read.subscripts, statement.position)


def _applied(node: Apply, operands: Sequence[_Known]) -> _Known:
    unknown, first, last = frozenset({node}), operands[0], operands[-1]
    match node.op:
        case "neg":
            return _Known(first.unsigned, -first.sign, first.is_bounded, grows_with=first.grows_with)
        case "mul" | "div" as op:
            is_bounded = first.is_bounded and last.is_bounded and (op == "mul" or isinstance(node.operands[1], Const))
            source = first.grows_with or (last.grows_with if op == "mul" else None)
            return _Known(first.unsigned ^ last.unsigned, first.sign * last.sign, is_bounded, grows_with=source)
        case "add" | "sub" | "select" as op:
            left = operands[-2]
            right = _Known(last.unsigned, -last.sign, last.is_bounded) if op == "sub" else last
            # A mask's other arm is 0, or minus infinity.
            is_masked = op == "select" and any(isinstance(arm, Const) for arm in node.operands[1:])
            return _Known(
                unknown if left.unsigned or right.unsigned or left.sign != right.sign else frozenset(),
                left.sign,
                left.is_bounded and right.is_bounded,
                left.stays_low and right.stays_low,
                grows_with=left.grows_with or last.grows_with,
                is_exponential=is_masked and (left.is_exponential or last.is_exponential),
            )
        case "min" | "fmin":
            return _Known(unknown, is_capped=first.stays_low or last.stays_low)
        case "max" | "fmax":
            return _Known(unknown, is_capped=first.stays_low and last.stays_low)
    is_square = node.op == "pow" and isinstance(power := node.operands[1], Const) and power.value % 2 == 0
    return _Known(frozenset() if node.op in _NOT_NEGATIVE or is_square else unknown, is_bounded=node.op in _BOUNDED)


def _shifts(node: Apply, operands: Sequence[_Known], computed: dict[str, _Known]) -> bool:
    """An input with one value for each row is taken for the caller's own maximum, or log-sum-exp."""
    if node.op not in ("add", "sub"):
        return False
    left, right = map(indices_of, node.operands)
    if node.op == "add":
        return (operands[0].is_extreme and left < right) or (operands[1].is_extreme and right < left)
    is_given = right < left and any(read.tensor not in computed for read in reads_in(node.operands[1]))
    return is_given or any(each.is_extreme for each in operands)


def _normalizes(name: str, later: Sequence[Statement]) -> bool:
    """Whether a later statement divides by the tensor, or takes its logarithm."""
    calls = (node for statement in later for node in walk(statement.value) if isinstance(node, Apply))
    operands = [call.operands[-1] for call in calls if call.op in ("div", "fdivide", *_LOGARITHMS)]
    return any(read.tensor == name for read in reads_in(*operands))


def _overflow(subject: Subject, source: _Exponential, number: int) -> Finding:
    home, total = subject.written(source.statement), subject.written(number)
    kept = home.subscripts
    if source.statement != number:
        if reads := [read for read in reads_in(total.value) if read.tensor == home.target]:
            pairs = zip(kept, reads[0].subscripts, strict=True)
            kept = tuple(own for own, read in pairs if indices_of(read).isdisjoint(total.reduction_indices))
        else:  # through other temporaries; rows are the likeliest
            kept = kept[:-1]
    call, (operand,) = source.call.op, source.call.operands
    maximum = Read(operand.dtype, next(subject.new_names("Top")), kept, home.position)
    parts = operand, maximum, Apply(operand.dtype, "sub", (operand, maximum))
    argument, top, shifted = (shown(each, subject.sized.statements[source.statement]) for each in parts)
    summed = [each for each in home.ranges if each.index in home.reduction_indices]
    clauses = ", ".join(f"{each.index} in {expr_text(each.low)}:{expr_text(each.high)}" for each in summed)
    where = f" where {clauses}" if clauses else ""
    limit = _OVERFLOWS_PAST.get(subject.sized.tensors[home.target].dtype, 88)
    return finding(
        "unshifted-exp",
        "warning",
        home.position,
        f"{call}({argument})",
        f"`{total.target}` sums `{call}({argument})` with no maximum subtracted, so it "
        + (f"overflows once the argument passes about {limit}" if call == "exp" else "overflows for a large argument"),
        f"First compute `{top} max=! {argument}{where}`, and write `{call}({shifted})` wherever this exponential "
        f"stands. A quotient by `{total.target}` then keeps its value; to its logarithm, add `{top}`.",
    )
