"""Builds loop IR. Each operation is computed once, and hoisted out of every loop that it does not depend on."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.emit.loops import (
    INDEX,
    Branch,
    Define,
    Forget,
    Instruction,
    Local,
    Loop,
    Offset,
    Operand,
    Type,
    Value,
    variables_in,
)

_Key = tuple[str, Type, tuple[Operand, ...]]


@dataclass
class _Scope:
    body: list[Instruction]
    floor: int  # the depth beyond which nothing from here is hoisted
    keys: list[_Key] = field(default_factory=list)


class Builder:
    def __init__(self) -> None:
        self.body: list[Instruction] = []
        self._scopes = [_Scope(self.body, 0)]
        self._defined: dict[_Key, Local] = {}
        self._fresh_loads: dict[_Key, Local] | None = None
        self._numbers = count()
        self._units: dict[Local, int] = {}  # of which a loop's counter is always a multiple

    @property
    def _depth(self) -> int:
        return len(self._scopes) - 1

    def emit(self, instruction: Instruction) -> None:
        self._scopes[-1].body.append(instruction)

    def define(self, op: str, type_: Type, *operands: Operand, here: bool = False) -> Local:
        """`here` is for an operation whose result depends on when it runs."""
        variables = [variable for operand in operands for variable in variables_in(operand)]
        here = here or any(variable.is_mutable for variable in variables)
        key = op, type_, operands
        if not here and key in self._defined:
            return self._defined[key]
        depth = self._depth if here else max([self._scopes[-1].floor, *(variable.depth for variable in variables)])
        variable = Local(f"{'v' if type_.kind == 'value' else 'p'}{next(self._numbers)}", type_, depth)
        self._scopes[depth].body.append(Define(variable, op, operands))
        if not here:
            self._defined[key] = variable
            self._scopes[depth].keys.append(key)
        return variable

    def mutable(self, stem: str, initial: Value, *, outermost: bool = False) -> Local:
        depth = 0 if outermost else self._depth
        variable = Local(f"{stem}{next(self._numbers)}", initial.type, depth, is_mutable=True)
        self._scopes[depth].body.append(Define(variable, "copy", (initial,)))
        return variable

    def index(self, offset: Offset) -> Local:
        match offset:
            case Linear(terms=((variable, 1),), constant=0):
                return variable
        return self.define("copy", INDEX, offset)

    def unit_of(self, offset: Offset) -> int:
        """What is known to divide it, apart from its constant."""
        return math.gcd(*(factor * self._units.get(variable, 1) for variable, factor in offset.terms))

    def pointer(self, base: Local, offset: Offset) -> tuple[Local, int]:
        """An address as a pointer and a constant. The pointer advances once in each loop that moves it."""
        for depth in sorted({variable.depth for variable, _ in offset.terms}):
            terms = sorted((term for term in offset.terms if term[0].depth == depth), key=lambda term: term[0].name)
            base = self.define("advance", base.type, base, Linear(tuple(terms)))
        return base, offset.constant

    @contextmanager
    def _scope(self, body: list[Instruction], *, is_fence: bool) -> Iterator[None]:
        self._scopes.append(_Scope(body, self._depth + 1 if is_fence else self._scopes[-1].floor))
        yield
        for key in self._scopes.pop().keys:
            del self._defined[key]

    @contextmanager
    def fence(self) -> Iterator[None]:
        """Nothing is hoisted out of here or reused after it, since memory may change on either side."""
        with self._scope(self._scopes[-1].body, is_fence=True):
            yield

    @contextmanager
    def fresh_loads(self) -> Iterator[None]:
        """Loads stay here and are not reused later, though addresses and masks still are."""
        self._fresh_loads = {}
        yield
        self._fresh_loads = None
        self.emit(Forget())

    def load(self, op: str, type_: Type, *operands: Operand, here: bool) -> Local:
        if self._fresh_loads is None or here:
            return self.define(op, type_, *operands, here=here)
        key = op, type_, operands
        if key not in self._fresh_loads:
            self._fresh_loads[key] = self.define(op, type_, *operands, here=True)
        return self._fresh_loads[key]

    @contextmanager
    def loop(
        self, stem: str, start: Offset, stop: Offset, step: int = 1, threading: str = "serial", unroll: int = 0
    ) -> Iterator[Offset]:
        """The loop must run at least once, since reads are hoisted out of it."""
        counter = Local(f"{stem}_{next(self._numbers)}", INDEX, self._depth + 1)
        self._units[counter] = math.gcd(self.unit_of(start), start.constant, step)
        loop = Loop(counter, start, stop, step, [], threading, unroll)
        with self._scope(loop.body, is_fence=threading != "serial"):
            yield Linear.of(loop.variable)
        self.emit(loop)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        branch = Branch(condition, [])
        with self._scope(branch.then, is_fence=True):
            yield
        self.emit(branch)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Follows a `when` directly."""
        branch = self._scopes[-1].body[-1]
        assert isinstance(branch, Branch)
        with self._scope(branch.otherwise, is_fence=True):
            yield
