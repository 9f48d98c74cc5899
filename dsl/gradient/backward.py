"""The steps in reverse. Each sums what its readers gave its target, and passes that on to its own reads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.expr import Apply, Cast, Expr, Read, indices_of, rewrite
from polyevo.dsl.gradient.body import Step, SymbolicTensor
from polyevo.dsl.gradient.forward import DefinedStep, Forward
from polyevo.dsl.gradient.pullback import pull_back, varying_nodes
from polyevo.dsl.gradient.reach import Reach, is_contraction
from polyevo.dsl.gradient.reductions import rectangular, value_gradient
from polyevo.dsl.gradient.summation import summed
from polyevo.dsl.gradient.transposition import Contribution, Stride, transpose
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.linear import index


class Backward:
    def __init__(self, forward: Forward) -> None:
        self.strides: list[tuple[Stride, Comprehension]] = []
        self._body, self._definitions = forward.body, forward.definitions
        self._steps = {each.step.target.name: each.step for each in forward.definitions}
        self._contributions: dict[str, list[tuple[Contribution, Comprehension]]] = defaultdict(list)
        self._seeds: dict[str, SymbolicTensor] = {}
        self._reach = Reach(self._body)

    def run(self, given: Mapping[str, SymbolicTensor], wanted: Mapping[str, SymbolicTensor]) -> None:
        """Both map the name of a tensor to its gradient: a parameter for `given`, an output for `wanted`."""
        self._seeds = dict(given)
        varying = set(wanted)
        for definition in self._definitions:
            if definition.step.value in varying_nodes(definition.step.value, varying):
                varying.add(definition.step.target.name)
        for definition in reversed(self._definitions):
            name = definition.step.target.name
            if name in varying and (name in given or name in self._contributions):
                self._reverse(definition, varying)
        for name, output in wanted.items():
            self._sum_into(output, name)

    def _reverse(self, definition: DefinedStep, varying: set[str]) -> None:
        step, path = rectangular(definition.step)
        mask = None if step.target.name in self._seeds else self._reach.mask_of(step.target)
        gradient = self._gradient_of(step.target)
        incoming, path = value_gradient(step, path, gradient, self._body)
        outer, contracts = indices_of(*step.subscripts), is_contraction(step)
        cleaned = self._reach.cleaned_factors(step, mask, path) if mask and mask.has_unread and contracts else {}
        for read, conditions, value in pull_back(step.value, incoming, path, varying, definition.statement.position):
            self._reach.note(step, mask, read, conditions)
            if mask and not contracts and mask.must_guard(value, gradient):
                conditions = (*conditions, mask.condition(step.subscripts))
            tensor, value = self._body.tensors[read.tensor], _reading(cleaned, _reusing(step, value))
            contribution = Contribution(tensor, read.subscripts, conditions, value, step.ranges, outer)
            self._contributions[read.tensor].append((contribution, definition.statement))

    def _gradient_of(self, tensor: SymbolicTensor) -> SymbolicTensor:
        name = f"d{tensor.name}_total" if tensor.name in self._seeds else f"d{tensor.name}"
        target = self._body.tensor(name, tensor.dtype.computed, tensor.shape)
        steps = self._terms(target, tensor.name)
        match steps:
            case [Step(_, element, None, Read(_, name, read) | Cast(_, Read(_, name, read)) as value)]:
                source = self._body.tensors[name]
                if read == element and source.shape == tensor.shape and source.read(read) is value:
                    return source  # a copy
        self._add(target, steps, is_declared=False)
        return target

    def _sum_into(self, output: SymbolicTensor, name: str) -> None:
        steps = self._terms(output, name)
        if len(steps) < 2 or output.dtype is output.dtype.computed:
            self._add(output, steps, is_declared=True)
            return
        wide = self._body.tensor(f"{output.name}_wide", output.dtype.computed, output.shape)  # to round only once
        self._add(wide, [replace(step, target=wide) for step in steps], is_declared=False)
        indices = self._body.indices_for(steps[0].subscripts)
        self._body.assign(output, indices, wide.read(map(index, indices)))

    def _terms(self, target: SymbolicTensor, name: str) -> list[Step]:
        steps = []
        if seed := self._seeds.get(name):
            indices = self._body.indices_for(self._steps[name].subscripts)
            element = tuple(map(index, indices))
            steps.append(Step(target, element, None, seed.read(element), target.whole(indices)))
        for contribution, statement in self._contributions.pop(name, []):
            step, strides = transpose(contribution, target, self._body)
            steps.append(step)
            self.strides += [(stride, statement) for stride in strides]
        return summed(steps)

    def _add(self, target: SymbolicTensor, steps: Sequence[Step], is_declared: bool) -> None:
        if not steps:
            self._body.fill(target)
        elif is_declared:
            self._body.steps.append(steps[0])
        else:
            self._body.define(steps[0])
        self._body.steps += [replace(step, reduction="add", reset=False) for step in steps[1:]]


def _reusing(step: Step, value: Expr) -> Expr:
    """The derivative of a builtin such as `exp` names its result, which the target may hold already."""
    result = step.value
    if (
        step.reduction
        or step.target.dtype is not result.dtype
        or not (isinstance(result, Apply) and result.op in BUILTINS)
    ):
        return value
    return rewrite(value, lambda node: step.target.read(step.subscripts) if node is result else node)


def _reading(copies: Mapping[str, str], value: Expr) -> Expr:
    def renamed(node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in copies:
            return Read(node.dtype, copies[node.tensor], node.subscripts, node.position)
        return node

    return rewrite(value, renamed)
