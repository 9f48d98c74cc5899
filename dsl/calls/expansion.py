"""From a def with calls to one without. A call depends on its arguments' types, so this checks as it goes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.builtins import BEFORE_DEFS, BUILTINS
from polyevo.dsl.calls.arguments import Translation
from polyevo.dsl.calls.callee import CallableDef, scalar_actual
from polyevo.dsl.calls.functions import Inliner
from polyevo.dsl.calls.generics import Actual
from polyevo.dsl.calls.results import CallResults
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.definition import BodyChecker, names_in_addresses
from polyevo.dsl.check.promotion import Value, ValueKind, element
from polyevo.dsl.check.scope import OtherDefs, Resolver
from polyevo.dsl.check.statement import recurrent_target, stand_in
from polyevo.dsl.program import Variable
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import shared_depth, with_distinct_temporaries
from polyevo.dsl.syntax.editing import FreshNames, nodes_in, statement_roots

# What the reads of an undeclared recurrence count as, while its type is being found.
_STAND_INS = ((DType.INT64, ValueKind.WEAK), (DType.BOOL, ValueKind.DATA), (DType.FLOAT32, ValueKind.DATA))


def expand_calls(definition: tree.Definition, callees: Mapping[str, CallableDef], others: OtherDefs) -> tree.Definition:
    return _Expander(with_distinct_temporaries(definition), callees, others).expanded()


class _Expander:
    def __init__(self, definition: tree.Definition, callees: Mapping[str, CallableDef], others: OtherDefs) -> None:
        self._callees, self._fresh = callees, FreshNames(definition)
        self._statements: list[tree.Assignment] = []
        self._checked = 0  # how many of them the checker has had
        self._constants: set[str] = set()
        self._headers: dict[tree.ForHeader, tree.ForHeader] = {}
        if any(self._has_calls(each) for each in (*definition.parameters, *definition.outputs)):
            self._start(self._with_dimensions(definition, is_trial=True), others)
            definition = self._with_dimensions(definition, is_trial=False)
        self._start(definition, others)

    def expanded(self) -> tree.Definition:
        around: tuple[tree.ForHeader, ...] = ()
        for written in self._definition.statements:
            for depth in range(shared_depth(around, written.blocks), len(written.blocks)):
                self._expand_header(written.blocks[: depth + 1])
            around = written.blocks
            statement = replace(written, blocks=tuple(self._headers[header] for header in around))
            if statement.more_targets or self._may_call(*statement_roots(statement)):
                self._catch_up(statement.blocks)
                self._statements += self._expand(statement)
            else:
                self._statements.append(statement)
        return self._keeping_constants(replace(self._definition, statements=tuple(self._statements)))

    def _start(self, definition: tree.Definition, others: OtherDefs) -> None:
        self._definition = definition
        self._body = BodyChecker(definition, OperationBudget(), others)
        self._scope = self._body.scope

    def _catch_up(self, blocks: tuple[tree.ForHeader, ...]) -> None:
        for statement in self._statements[self._checked :]:
            self._body.add(statement)
        self._checked = len(self._statements)
        self._body.enter(blocks)

    def _may_call(self, *roots: tree.Node) -> bool:
        return any(isinstance(node, tree.Invocation) and node.name in self._callees for node in nodes_in(*roots))

    def _has_calls(self, declaration: tree.Declaration) -> bool:
        return self._may_call(*declaration.dimensions)

    def _callee_of(self, node: tree.Node, recurrent: str | None = None) -> CallableDef | None:
        if not isinstance(node, tree.Invocation) or isinstance(node, tree.BuiltinCall) or node.name in BEFORE_DEFS:
            return None
        return None if node.name in self._scope.defined or node.name == recurrent else self._callees.get(node.name)

    def _size(self, node: tree.Node) -> tree.Node:
        return Inliner(Resolver(self._scope), self._callee_of, self._fresh).size(node)

    def _with_dimensions(self, definition: tree.Definition, is_trial: bool) -> tree.Definition:
        """The arguments of a call in a dimension need the signature's names, which a trial without such calls gives."""

        def dimension(node: tree.Node) -> tree.Node:
            if not self._may_call(node):
                return node
            return tree.Number(node.position, (), 0, 1) if is_trial else self._size(node)

        parameters, outputs = (
            tuple(replace(each, dimensions=tuple(map(dimension, each.dimensions))) for each in group)
            for group in (definition.parameters, definition.outputs)
        )
        return replace(definition, parameters=parameters, outputs=outputs)

    def _expand_header(self, blocks: tuple[tree.ForHeader, ...]) -> None:
        *outer, header = blocks
        self._headers[header] = header
        if self._may_call(header.low, header.high):
            self._catch_up(tuple(self._headers[each] for each in outer))
            self._headers[header] = new = replace(header, low=self._size(header.low), high=self._size(header.high))
            self._body.expect(
                [replace(s, blocks=(new,)) for s in self._definition.statements if s.blocks[:1] == (header,)]
            )

    def _expand(self, statement: tree.Assignment) -> list[tree.Assignment]:
        call, callee = statement.value, self._callee_of(statement.value)
        is_bare = not (statement.subscripts or statement.reduction or statement.clauses or statement.equivalent)
        if (
            callee
            and is_bare
            and (callee.why_no_function or statement.more_targets or any(map(self._tensor, call.operands)))
        ):
            assert isinstance(call, tree.Invocation)
            return self._call(statement, call, callee)
        return [statement if statement.more_targets else self._with_functions(statement)]

    def _with_functions(self, statement: tree.Assignment) -> tree.Assignment:
        name, scope = statement.target, self._scope
        is_first = name not in scope.defined and name not in BUILTINS and not statement.reduction
        own = name if is_first and statement.subscripts else None

        def inlined(target: Variable | None, kind: ValueKind | None = None) -> tree.Assignment:
            resolver = Resolver(scope, statement.local_names)
            if target:
                resolver.recurrent = (
                    stand_in(target, kind) if kind else (target, lambda read: element(read, target, False))
                )
            return Inliner(resolver, lambda node: self._callee_of(node, own), self._fresh).statement(statement)

        if not any(isinstance(n, tree.Invocation) and n.name == own for n in nodes_in(*statement_roots(statement))):
            return inlined(None)
        if name not in scope.declared:
            for dtype, kind in _STAND_INS:
                with suppress(ProgramError):
                    trial = inlined(Variable(name, dtype, len(statement.subscripts), None, statement.position), kind)
                    target = recurrent_target(trial, scope)
                    break
            else:
                target = Variable(name, DType.INT32, len(statement.subscripts), None, statement.position)
            return inlined(target) if target else trial
        return inlined(scope.declared[name])

    def _tensor(self, argument: tree.Node) -> Variable | None:
        """The tensor that an argument passes whole."""
        tensor = self._scope.defined.get(argument.name) if isinstance(argument, tree.Name) else None
        return tensor if tensor and tensor.rank else None

    def _call(self, statement: tree.Assignment, call: tree.Invocation, callee: CallableDef) -> list[tree.Assignment]:
        callee.check_arity(call)
        self._check_targets(statement, callee)
        arguments, values, actuals = [], list[Value | None](), []
        for argument in call.operands:
            if tensor := self._tensor(argument):
                value, actual = None, Actual(tensor.promoted_as or tensor.dtype, tensor.rank)
            else:
                value = self._scalar(argument := self._size(argument))
                actual = scalar_actual(value)
            arguments.append(argument)
            values.append(value)
            actuals.append(actual)
        call = replace(call, operands=tuple(arguments))
        translation = Translation(callee.bound_at(call, actuals), call, self._scope, self._fresh)
        translation.pass_arguments(values)
        for name in translation.constants:
            self._scope.defined[name] = replace(self._scope.defined[name], is_constant=True)
        self._constants |= translation.constants
        results = CallResults(statement, translation)
        statements = results.statements()
        for new in results.declarations:
            self._body.declare(new)
            outputs = tuple(
                replace(new, position=o.position) if o.name == new.name else o for o in self._definition.outputs
            )
            self._definition = replace(self._definition, outputs=outputs)
        self._body.expect(statements)
        return statements

    def _scalar(self, argument: tree.Node) -> Value:
        resolver = Resolver(self._scope)
        value = resolver.value(argument)
        for name, at in resolver.indices.items():
            if name in self._scope.assigned:
                raise self._scope.unavailable(name, at)
            cure = f"{self._scope.near_name(name) or ''} This call takes whole tensors, by name, and scalars.".strip()
            raise ProgramError(f"`{name}` is not a tensor, a scalar or a size", at, cure)
        return value

    def _check_targets(self, statement: tree.Assignment, callee: CallableDef) -> None:
        targets, outputs, at = statement.targets, callee.definition.outputs, statement.position
        if len(targets) != len(outputs):
            name = callee.definition.name
            message = f"`{name}` has {len(outputs)} output{'s' * (len(outputs) != 1)}, but this names {len(targets)}"
            raise ProgramError(message, at, f"Write `{', '.join(each.name for each in outputs)} = {name}(...)`.")
        for count, target in enumerate(targets):
            self._body.check_target(target, statement)
            if target in self._body.targets or target in targets[:count]:
                message = f"`{target}` is assigned already, but a call's targets must be new"
                raise ProgramError(message, at, f"Take the result under another name, and copy that into `{target}`.")

    def _keeping_constants(self, definition: tree.Definition) -> tree.Definition:
        """A scalar that only a callee's signature used is no constant any more, unless some range names it."""
        if not (idle := sorted(self._constants - names_in_addresses(definition))):
            return definition
        *earlier, last = definition.statements
        clauses, at = list(last.clauses), last.position
        for name in idle:
            index = tree.Name(at, (), 0, self._fresh.take("unused"))
            clauses += [tree.Interval(at, index.name, tree.Number(at, (), 0, 0), tree.Name(at, (), 0, name))]
            clauses += [tree.Exists(index)] if last.reduction else []
        return replace(definition, statements=(*earlier, replace(last, clauses=tuple(clauses))))
