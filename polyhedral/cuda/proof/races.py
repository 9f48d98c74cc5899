"""Proves with isl that a kernel's loop IR has no race. It sees only the code, and nothing of the plan behind it.

Two accesses to one element, of which one is a write, must be by the same thread, be both atomic, or be in one block
with a barrier between them. An access's phase, the number of barriers before it, is affine in its loops' counters. An
asynchronous copy is a write in every phase until the wait that completes it.

What cannot be said in affine terms is left open, which can only make a proof fail.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations_with_replacement

import islpy as isl

from polyevo._core.errors import InternalError
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cuda.emit.integers import range_of
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.homes import overlap
from polyevo.polyhedral.cuda.proof.accesses import EventLog, MemoryEvent, trace
from polyevo.polyhedral.emit.loops import Define, Local, Loop, Offset, variables_in


class RaceError(InternalError):
    pass


def prove_no_races(kernel: KernelCode) -> str:
    """Returns what was proved, in words."""
    traced = trace(kernel)
    if traced.divergence:
        raise RaceError(f"not every thread reaches {traced.divergence}")
    pairs = [pair for pair in combinations_with_replacement(traced.accesses, 2) if _may_conflict(*pair)]
    for first, second in pairs:
        if fault := _race(traced, first, second):
            raise RaceError(
                f"{first.op} of {first.element.array.name} and {second.op} of {second.element.array.name}: {fault}"
            )
    return f"no race in {len(pairs)} pairs of accesses"


def _may_conflict(first: MemoryEvent, second: MemoryEvent) -> bool:
    if not (first.is_write or second.is_write) or (first.intrinsic.is_atomic and second.intrinsic.is_atomic):
        return False
    return overlap(first.element.array, second.element.array)


@dataclass(frozen=True, eq=False)
class _Fact:
    names: frozenset[str]
    holds: isl.Set  # of parameters, which isl matches by name


@lru_cache(maxsize=4096)
def _fact(text: str, *, negated: bool = False) -> _Fact:
    names = frozenset(
        word for word in text.replace("(", " ").replace(")", " ").split() if word[:2] in ("a_", "b_", "u_")
    )
    holds = isl.Set.read_from_str(sets.context, f"[{', '.join(sorted(names))}] -> {{ : {text} }}")
    return _Fact(names, holds.complement() if negated else holds)


@lru_cache(maxsize=4096)
def _is_possible(facts: frozenset[_Fact]) -> bool:
    with sets.limited():
        return not reduce(lambda left, right: left.intersect(right), (fact.holds for fact in facts)).is_empty()


def _related(facts: Iterable[_Fact], seed: _Fact) -> frozenset[_Fact]:
    """The facts that bear on one of them. Asking about these alone keeps isl's problems small."""
    found, names, rest = {seed}, set(seed.names), set(facts)
    while touching := {fact for fact in rest if fact.names & names}:
        found, rest = found | touching, rest - touching
        names.update(*(fact.names for fact in touching))
    return frozenset(found)


def _race(traced: EventLog, first: MemoryEvent, second: MemoryEvent) -> str | None:
    one, other = _Side(traced, first, "a_"), _Side(traced, second, "b_")
    is_same_array = first.element.array == second.element.array
    meeting = [_fact(f"{a} = {b}") for a, b in zip(one.places, other.places, strict=True)] if is_same_array else []
    facts = [*one.facts, *other.facts, *meeting]

    def may_differ(source: str, known: list[_Fact]) -> bool:
        left, right = one.digits(source), other.digits(source)
        if left.keys() != right.keys():
            return True
        return any(_is_possible(_related(known, _fact(f"{left[key]} != {right[key]}"))) for key in left)

    def is_possible(known: list[_Fact]) -> bool:
        return all(map(_is_possible, {_related(known, fact) for fact in known}))

    if first.element.array.space == "global" and may_differ("block", facts) and is_possible(facts):
        return "two blocks may touch one element"
    phases = [range_of(each.phase, traced.ranges) for each in (first, second)]
    is_asynchronous = first.group is not None or second.group is not None
    if not is_asynchronous and (phases[0].greatest < phases[1].least or phases[1].greatest < phases[0].least):
        return None
    blocks = one.digits("block"), other.digits("block")
    together = [
        *facts,
        _fact("a_phase = b_phase"),
        *(_fact(f"{blocks[0][k]} = {blocks[1][k]}") for k in blocks[0].keys() & blocks[1].keys()),
        *(_fact(f"a_{each.name} = b_{each.name}") for each in traced.lengths),
    ]
    # A thread cannot rely even on its own copy before it has waited.
    is_unordered = not is_same_array or (is_asynchronous and not (first.is_write and second.is_write))
    is_unordered |= "warp" in (first.intrinsic.together, second.intrinsic.together)  # other lanes read what it names
    if (is_unordered or may_differ("thread", together)) and is_possible(together):
        return "two threads may touch one element with no barrier between them"
    return None


class _Side:
    """What is known of one access, with its variables under a prefix."""

    def __init__(self, traced: EventLog, access: MemoryEvent, prefix: str) -> None:
        self.traced, self.access, self.prefix = traced, access, prefix
        self.facts: list[_Fact] = []
        self.variables: list[Local] = []
        element = access.element
        subscripts = [each for each, extent in zip(element.subscripts, element.array.shape, strict=True) if extent != 1]
        box = ((1,) * len(subscripts) + element.box)[len(element.box) :]
        self.places = [f"{prefix}place{d}" for d in range(len(subscripts))]
        for place, subscript, size in zip(self.places, subscripts, box, strict=True):
            if not range_of(subscript, traced.ranges).wraps:
                self.add(f"{self.sum(subscript)} <= {place} < {self.sum(subscript)} + {size}")
        for left, right in access.conditions:
            self.add(f"{self.sum(left)} < {self.sum(right)}")
        self.add(f"{prefix}phase {'=' if access.group is None else '>='} {self.sum(access.phase)}")
        if access.group is not None:
            self.add(f"{prefix}group = {self.sum(access.group)}")
            self.facts.extend([_fact(text, negated=True) for text in self.landings()])
        for source in "thread", "block":
            self.digits(source)

    def add(self, text: str) -> None:
        self.facts.append(_fact(text))

    def sum(self, offset: Offset) -> str:
        return " + ".join([*(f"{factor} * {self.name(each)}" for each, factor in offset.terms), str(offset.constant)])

    def name(self, variable: Local) -> str:
        is_shared = self.traced.is_uniform(variable)  # by both sides, as the sizes and the steps are
        name = f"u_{self.traced.uniform_name(variable)}" if is_shared else self.prefix + variable.name
        if variable not in self.variables:
            self.variables.append(variable)
            known = self.traced.ranges[variable]
            self.add(f"{known.least} <= {name} <= {known.greatest}")
            if meaning := self.meaning(name, self.traced.origins[variable]):
                self.add(meaning)
        return name

    def meaning(self, name: str, origin: Define | Loop) -> str | None:
        match origin:
            case Loop(start=start, stop=stop, step=step) if (start.terms or stop.terms) and self.are_plain(start, stop):
                return f"exists (n : n >= 0 and {self.sum(start)} + {step} * n = {name} < {self.sum(stop)} )"
            case Define(op="min" | "max" as op, operands=(Linear() as a, Linear() as b)) if self.are_plain(a, b):
                return f"{name} = {op}( {self.sum(a)} , {self.sum(b)} )"
            case Define(op="convert", operands=(Linear() as same,)) if self.are_plain(same):
                return f"{name} = {self.sum(same)}"
            case Define(op="mod", operands=(Linear(terms=(_,)) as count, int(divisor))) if 0 < divisor <= 8:
                return f"{name} = ( {self.sum(count)} ) mod {divisor}" if self.are_plain(count) else None
            case Define(op="div", operands=(Linear() as size, int(divisor))) if name.startswith("u_") and divisor > 0:
                return f"{name} = floor(( {self.sum(size)} ) / {divisor})" if self.are_plain(size) else None
            case Define(op="digit", operands=(Linear() as count, int(position), *rest)):
                radices = [radix.constant for radix in rest if isinstance(radix, Linear) and not radix.terms]
                if len(radices) == len(rest) and not self.source_of(origin):
                    cut = f" mod {radices[position]}" if position < len(radices) else ""
                    return f"{name} = floor(( {self.sum(count)} ) / {math.prod(radices[:position])}){cut}"
                # No block starts past an open edge, so an index that is clamped to that edge stays in its block's tile.
                own = rest[position] if position < len(rest) else None
                if isinstance(own, Linear) and own.terms and self.are_plain(own):
                    return f"{name} < {self.sum(own)}"
        return None

    def are_plain(self, *offsets: Offset) -> bool:
        return not any(range_of(offset, self.traced.ranges).wraps for offset in offsets)

    def source_of(self, digit: Define) -> str | None:
        """Whether this is a digit of the number of the "thread", or of the "block"."""
        origins = [self.traced.origins[variable] for variable in variables_in(digit.operands[0])]
        return next((each.op for each in origins if isinstance(each, Define) and each.op in ("thread", "block")), None)

    def digits(self, source: str) -> dict[tuple[object, ...], str]:
        """Names for all the digits of the thread's or the block's number, as this access takes it apart."""
        used = {
            origin.operands[1:]: self.prefix + variable.name
            for variable in self.variables
            if isinstance(origin := self.traced.origins[variable], Define)
            and origin.op == "digit"
            and self.source_of(origin) == source
        }
        radices = next(iter(used))[1:] if used else ()
        digits: dict[tuple[object, ...], str] = {}
        left = self.traced.counts[source]
        most = [range_of(radix, self.traced.ranges).greatest for radix in radices if isinstance(radix, Linear)]
        for position, radix in enumerate([*most, left]):
            key = (position, *radices)
            if min(radix, left) > 1:
                digits[key] = used.get(key, f"{self.prefix}{source}{position}")
            left = -(-left // radix)
        return digits

    def landings(self) -> Iterator[str]:
        """For each wait, that it has completed the copy's group in an earlier phase."""
        for phase, completed in self.traced.waits:
            variables = dict.fromkeys(variable for each in (phase, completed) for variable, _ in each.terms)
            loops = {each: origin for each in variables if isinstance(origin := self.traced.origins[each], Loop)}
            ranges = [f"0 <= {each.name} < {self.sum(loop.stop)}" for each, loop in loops.items()]
            before, done = (
                " + ".join(
                    [*(f"{k} * {v.name if v in loops else self.name(v)}" for v, k in form.terms), str(form.constant)]
                )
                for form in (phase, completed)
            )
            condition = sets.conjunction([*ranges, f"{before} < {self.prefix}phase", f"{done} > {self.prefix}group"])
            yield f"exists ({', '.join(each.name for each in loops)} : {condition} )" if loops else condition
