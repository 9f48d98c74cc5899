"""The arguments of a call that is a statement, and the callee's statements in their terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.calls.callee import BoundDef, as_stored, called_from, check_argument
from polyevo.dsl.check.promotion import Value, ValueKind
from polyevo.dsl.check.scope import Scope
from polyevo.dsl.expr import Apply, Cast, Expr, Read, walk
from polyevo.dsl.program import Program, Size, Variable
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.syntax.blocks import edited_headers
from polyevo.dsl.syntax.editing import FreshNames, clause_roots, edited, nodes_in, renamed, rewritten
from polyevo.dsl.syntax.tree import Node


class Translation:
    """From the callee's names to the caller's, for one call."""

    def __init__(self, bound: BoundDef, call: tree.Invocation, scope: Scope, fresh: FreshNames) -> None:
        self.bound, self.call, self.scope, self.fresh = bound, call, scope, fresh
        self.names: dict[str, str] = {}  # of tensors, steps and indices
        self.nodes: dict[str, Node] = {}  # of sizes and scalars
        self.shapes: dict[str, tuple[Node, ...]] = {}  # of the declared outputs
        # The tensors that the callee reads through a cast: those held in a wider type than their own, and those that
        # hold an integer quotient, which a call's boundary makes an ordinary integer.
        self.casts: dict[str, DType] = {}
        self.prologue: list[tree.Assignment] = []
        self.matches: list[tree.SizeMatch] = []
        self.constants: set[str] = set()  # the caller's scalars that the call needs as constants
        self._retyped: dict[str, DType] = {}  # the constants whose arguments have another type

    def pass_arguments(self, values: Sequence[Value | None]) -> None:
        """`values` has None for each whole tensor."""
        definition = self.bound.portable
        for declaration, argument, value in zip(definition.parameters, self.call.operands, values, strict=True):
            if value:
                self._pass_scalar(self.bound.variables[declaration.name], argument, value)
                continue
            assert isinstance(argument, tree.Name)
            self.names[declaration.name] = argument.name
            if (tensor := self.scope.defined[argument.name]).quotient:
                self.casts[declaration.name] = tensor.dtype
            for axis, dimension in enumerate(declaration.dimensions):
                if isinstance(dimension, tree.Name) and dimension.name in self.bound.program.size_names:
                    self.nodes.setdefault(dimension.name, self.extent(argument.name, axis))
        for declaration, argument in zip(definition.parameters, self.call.operands, strict=True):
            self.matches += self.matching(self.names.get(declaration.name, ""), declaration, argument.position)
        for output in definition.outputs:
            if output.dtype:
                self.shapes[output.name] = tuple(map(self.expression, output.dimensions))

    def extent(self, tensor: str, axis: int) -> Node:
        """By the name of a size, where it has one."""
        known = self.scope.defined.get(tensor) or self.scope.declared.get(tensor)
        dimension = known.dimensions[axis] if known and known.dimensions else None
        if isinstance(dimension, Size) and dimension.name in self.scope.sizes:
            return tree.Name(self.call.position, (), 0, dimension.name)
        return tree.ExtentOf(self.call.position, (), 0, tensor, axis)

    def matching(self, tensor: str, declaration: tree.Declaration, at: Position) -> Iterator[tree.SizeMatch]:
        """What the sizes must confirm, for a tensor of the caller's to have the shape that the callee declares."""
        for axis, dimension in enumerate(declaration.dimensions):
            actual, wanted = self.extent(tensor, axis), self.expression(dimension)
            if printer.expression_text(actual) != printer.expression_text(wanted):
                declared = printer.declaration_text(declaration, declaration.name)
                yield tree.SizeMatch(
                    at, actual, wanted, f"dimension {axis} of `{tensor}`", f"`{declared}` of `{self.call.name}`"
                )

    def expression(self, root: Node) -> Node:
        return rewritten(root, self._translated)

    def statements(self) -> list[tree.Assignment]:
        """Once each output has its name."""
        definition = self.bound.portable
        steps = [header.step for statement in definition.statements for header in statement.blocks]
        for name in (*(temporary.name for temporary in self.bound.program.temporaries), *steps):
            if name not in self.names:
                self.names[name] = self.fresh.take(name)
        statements = []
        for statement in definition.statements:
            new = edited(self._with_casts(statement), self._translated)
            clauses = (
                c if isinstance(c, tree.Exists) else replace(c, position=self._at(c.position), name=self._name(c.name))
                for c in new.clauses
            )
            matches = tuple(replace(match, position=self._at(match.position)) for match in new.matches)
            at, target = self._at(statement.position), self.names[statement.target]
            statements.append(replace(new, position=at, target=target, clauses=tuple(clauses), matches=matches))
        return list(edited_headers(statements, self._translated, self._header))

    def _header(self, header: tree.ForHeader) -> tree.ForHeader:
        return replace(header, position=self._at(header.position), step=self.names[header.step])

    def _at(self, position: Position) -> Position:
        return called_from(position, self.call.position)

    def _name(self, name: str) -> str:
        if name not in self.names:
            self.names[name] = self.fresh.local(name)
        return self.names[name]

    def _translated(self, node: Node) -> Node:
        node = replace(node, position=self._at(node.position))
        match node:
            case tree.BuiltinCall():
                return node
            case tree.ExtentOf(tensor=name, axis=axis) if name in self.shapes:
                return self.shapes[name][axis]
            case tree.Name(name=name) | tree.Invocation(name=name) if name in self.nodes:
                return self.nodes[name]
            case tree.Name(name=name) | tree.Invocation(name=name):
                node = replace(node, name=self._name(name))
                return tree.Conversion(node.position, (node,), 0, self.casts[name]) if name in self.casts else node
        return renamed(node, self.names)

    def _pass_scalar(self, parameter: Variable, argument: Node, value: Value) -> None:
        check_argument(value, parameter)
        name, program = parameter.name, self.bound.program
        if parameter.is_constant:
            self._check_constant(parameter, argument, value)
            self.nodes[name] = argument
            is_alike = value.dtype is parameter.dtype and value.kind is not ValueKind.WEAK
            if not is_alike and not _meets_a_double(name, program):
                self._retyped[name] = parameter.dtype
        elif parameter.dtype.is_integer and value.is_dataless and _meets_a_double(name, program):
            self.nodes[name] = argument  # under a cast, `sqrt(n)` would no longer be computed in double
        elif argument.operands and value.kind is not ValueKind.WEAK:
            self.names[name] = self.fresh.take(name)
            stored = as_stored(argument, value, parameter)
            self.prologue.append(tree.Assignment(argument.position, self.names[name], (), None, False, stored))
        else:
            self.nodes[name] = as_stored(argument, value, parameter)

    def _check_constant(self, parameter: Variable, argument: Node, value: Value) -> None:
        for node in walk(value.expr):
            is_scalar = isinstance(node, Read) and not node.subscripts and node.tensor not in self.scope.assigned
            if node.dtype.is_float or (isinstance(node, Read) and not (is_scalar and node.dtype.is_integer)):
                raise ProgramError(
                    f"`{self.call.name}` uses `{parameter.name}` in a subscript, a range or a dimension, so it must "
                    "be a constant",
                    argument.position,
                    "Compute it from sizes, steps, integer scalars and integer literals.",
                )
            if isinstance(node, Read):
                self.constants.add(node.tensor)
            elif isinstance(node, Size) and node.name not in self.scope.sizes:
                self.constants.add(node.name)

    def _with_casts(self, statement: tree.Assignment) -> tree.Assignment:
        """A constant has its own type where it is a value. In addresses and guards it stays exact, and so affine."""
        if not self._retyped:
            return statement
        bindings = [clause for clause in statement.clauses if isinstance(clause, tree.Binding)]
        in_bounds = [root for c in statement.clauses if not isinstance(c, tree.Binding) for root in clause_roots(c)]
        uses = set(self._value_uses(statement.value))
        exact = _names_outside(uses, statement.value, *statement.subscripts, *in_bounds)
        for binding in reversed(bindings):
            found = set() if binding.name in exact else set(self._value_uses(binding.value))
            uses |= found
            exact |= _names_outside(found, binding.value)

        def cast(node: Node) -> Node:
            if node in uses and isinstance(node, tree.Name | tree.Invocation) and node.name in self._retyped:
                return tree.Conversion(node.position, (node,), 0, self._retyped[node.name])
            return node

        return edited(statement, cast)

    def _value_uses(self, root: Node) -> Iterator[Node]:
        """The leaves that are neither in a subscript nor in a comparison of indices and sizes."""
        stack = [root]
        while stack:
            node = stack.pop()
            if not node.operands:
                yield node
            elif not _is_read(node) and not (tree.is_comparison(node) and not any(map(_is_read, nodes_in(node)))):
                stack += node.operands


def _names_outside(uses: set[Node], *roots: Node) -> set[str]:
    return {node.name for node in nodes_in(*roots) if isinstance(node, tree.Name) and node not in uses}


def _is_read(node: Node) -> bool:
    return isinstance(node, tree.Invocation) and not isinstance(node, tree.BuiltinCall) and bool(node.operands)


def _meets_a_double(name: str, program: Program) -> bool:
    """Whether integer arithmetic on this scalar is converted to double somewhere."""
    from_it: set[Expr] = set()
    for node in walk(*(statement.value for statement in program.statements)):
        if (isinstance(node, Read) and node.tensor == name) or (isinstance(node, Size) and node.name == name):
            from_it.add(node)
        elif isinstance(node, Apply | Cast) and from_it.intersection(node.operands):
            if node.dtype is DType.FLOAT64:
                return True
            from_it.update([node] if node.dtype.is_integer else [])
    return False
