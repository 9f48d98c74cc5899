"""Estimates a program's cycles on a GPU, where launches and memory weigh far more than arithmetic.

It only ranks variants. Its constants are round figures for a large GPU, and none was measured.
"""

import math
from dataclasses import replace

from polyevo.dsl.expr import Apply, Cast, Expr, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import typical
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.ir.regions import Joint, Retry, TileLoop
from polyevo.polyhedral.ir.work import own_cost, value_nodes
from polyevo.polyhedral.variants.variant import lengths_of, runs_of

_LAUNCH = 4000  # cycles
_POINTWISE = 0.25  # of a launch and of its trips to memory: most such statements join another's kernel
_SCAN = 3  # likewise, for a recurrence
_LANES, _CACHED_BYTES, _MEMORY_BYTES = 128, 32, 14  # for a multiprocessor, in a cycle
_CACHE = 24 << 20  # bytes
_TENSOR_CORES, _UNTILED = 1 / 8, 8  # times the cycles of a tiled product's term
_FEWEST_ROWS = 64  # that keep a multiprocessor busy in a joint
_TWICE_AS_BAD = 1 << 30  # bytes of temporaries


def cycles_on_gpu(program: SizedProgram, multiprocessors: int) -> float:
    """Memory for temporaries counts too, since a GPU has little."""
    sizes = {name: math.prod(map(typical, sizes_of(t))) * t.dtype.itemsize for name, t in program.tensors.items()}
    joints = {block for each in program.statements for block in each.blocks if isinstance(block, Joint)}
    inner = (block for each in program.statements for block in each.blocks if isinstance(block, Joint | TileLoop))
    sizes |= {name: 0 for block in inner for name in block.temporaries}  # they stay on the chip
    temporary = max(
        (sizes[each.target] for each in program.statements if each.target not in program.outputs), default=0
    )
    cycles = 1.0 + _LAUNCH * len(joints)
    for statement in program.statements:
        lengths = lengths_of(statement)
        accesses = {each.tensor: each for each in walk(statement.value) if isinstance(each, Read)}
        moved = sum(min(sizes[name], _points(lengths, each) * each.dtype.itemsize) for name, each in accesses.items())
        moved += min(sizes[statement.target], _points(lengths, *statement.subscripts) * 4)
        share = _SCAN if statement.is_recurrence else 1 if statement.reduction else _POINTWISE
        memory = share * moved / (_CACHED_BYTES if moved < _CACHE else _MEMORY_BYTES)
        busy = max(memory, _arithmetic(statement, lengths) / _LANES) / multiprocessors
        if joint := next((block for block in statement.blocks if isinstance(block, Joint)), None):
            cycles += busy * runs_of(statement) * max(_FEWEST_ROWS * multiprocessors / joint.rows, 1)
            continue
        # The host launches both steps of a retry, since it does not wait to see the flag.
        steps = (
            2 if isinstance(block, Retry) else runs_of(replace(statement, blocks=(block,)))
            for block in statement.blocks
        )
        cycles += share * _LAUNCH * math.prod(steps) + busy * runs_of(statement)
    return cycles * (1 + temporary / _TWICE_AS_BAD)


def _points(lengths: dict[str, float], *nodes: Expr) -> float:
    return math.prod(lengths.get(name, 1) for name in frozenset().union(*map(indices_of, nodes)))


def _arithmetic(statement: Statement, lengths: dict[str, float]) -> float:
    """A term whose range varies from point to point shares no loads."""
    value, terms = statement.value, math.prod(lengths.values())
    while isinstance(value, Cast):
        value = value.operand
    is_product = statement.reduction == "add" and isinstance(value, Apply) and value.op == "mul"
    factors = value.operands if is_product else (value,)
    if any(indices_of(each.low) | indices_of(each.high) for each in statement.ranges):
        terms *= _UNTILED
    elif is_product and all(isinstance(each, Cast) and each.operand.dtype.itemsize <= 2 for each in factors):
        terms *= _TENSOR_CORES
    return terms + math.fsum(own_cost(node) * _points(lengths, node) for node in value_nodes(*factors))
