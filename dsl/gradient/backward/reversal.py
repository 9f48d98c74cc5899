"""The nests in reverse. Each sums what its readers gave its target, and passes that on to its own reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.expr import Apply, Cast, Expr, Read, indices_of, rewrite
from polyevo.dsl.gradient.backward.accumulation import accumulate
from polyevo.dsl.gradient.backward.history import complete, read_back
from polyevo.dsl.gradient.backward.invariance import idle_extremes
from polyevo.dsl.gradient.backward.picks import with_picks_folded
from polyevo.dsl.gradient.backward.pullback import pull_back, varying_nodes
from polyevo.dsl.gradient.backward.reach import Reach, is_contraction, must_guard
from polyevo.dsl.gradient.backward.recurrences import reverse_recurrence
from polyevo.dsl.gradient.backward.reductions import rectangular, value_gradient
from polyevo.dsl.gradient.backward.sharing import with_shared_products
from polyevo.dsl.gradient.backward.summation import summed
from polyevo.dsl.gradient.backward.transposition import Contribution, Stride, transpose
from polyevo.dsl.gradient.body import SymbolicNest, SymbolicTensor, tensors_read
from polyevo.dsl.gradient.forward.definitions import CellWrite, DefinedBlock, DefinedNest, Defining, leaves
from polyevo.dsl.gradient.forward.translation import Forward
from polyevo.dsl.gradient.substitution import number
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.linear import index


class Backward:
    def __init__(self, forward: Forward) -> None:
        self.strides: list[tuple[Stride, Comprehension]] = []
        self._body, self._definitions = forward.body, forward.definitions
        self._nests = {each.nest.target.name: each.nest for each in self._definitions if isinstance(each, DefinedNest)}
        self._contributions: dict[str, list[tuple[Contribution, Comprehension]]] = defaultdict(list)
        self._seeds: dict[str, SymbolicTensor] = {}
        self._varying: set[str] = set()
        self._totals: dict[str, SymbolicTensor] = {}  # the gradients, so far, of what outlives the present step
        self._outside: set[str] = set()  # the tensors that do
        self._reach = Reach(self._body)

    def run(self, given: Mapping[str, SymbolicTensor], wanted: Mapping[str, SymbolicTensor]) -> None:
        """Both map the name of a tensor to its gradient: a parameter for `given`, an output for `wanted`."""
        self._seeds = dict(given)
        definitions = list(leaves(self._definitions))
        idle = idle_extremes(definitions, given)
        self._varying = _between(wanted, given, [d.nest for d in definitions if d.nest.target.name not in idle])
        for name in given:
            self._reach.note_whole(name)
        self._reverse_all(self._definitions)
        for name, output in wanted.items():
            self._sum_into(output, name)

    def _reverse_all(self, definitions: Sequence[Defining]) -> None:
        for each in reversed(definitions):
            if isinstance(each, DefinedBlock):
                self._reverse_block(each)
            elif (name := each.nest.target.name) not in self._varying:
                continue
            elif isinstance(each, CellWrite):
                self._reverse_write(each)
            elif name in self._seeds or name in self._contributions:
                self._reverse(each)

    def _reverse(self, definition: DefinedNest) -> None:
        (nest, path), statement = rectangular(definition.nest), definition.statement
        if nest.value not in varying_nodes(nest.value, self._varying):
            return
        mask = self._reach.mask_of(nest, statement.position)
        self._fold_picks(nest.target.name)
        gradient, direct = self._terms_of(nest.target)
        gradient = gradient if nest.is_recurrence else self._defined(gradient, direct)
        incoming, path = value_gradient(nest, path, gradient, self._body)
        outer, contracts = indices_of(*nest.subscripts), is_contraction(nest)
        cleans = mask and mask.has_unread and contracts
        cleaned = self._reach.cleaned_factors(nest, mask, path, self._outside) if mask and cleans else {}
        own, others = list[Contribution](), list[Contribution]()
        for read, conditions, value in pull_back(nest.value, incoming, path, self._varying, statement.position):
            tensor = self._body.tensors[read.tensor]
            if tensor != nest.target and tensor.name not in self._totals:
                self._reach.note(nest, mask, read, conditions)
            if mask and not contracts and must_guard(mask, value, gradient):
                conditions = (*conditions, mask.condition(nest.subscripts))
            value = _reading(cleaned, _reusing(nest, value))
            contribution = Contribution(tensor, read.subscripts, conditions, value, nest.ranges, outer)
            (own if tensor == nest.target else others).append(contribution)
        if nest.is_recurrence:
            strides = reverse_recurrence(nest, gradient, direct, own, self._body, statement.position)
            self.strides += [(stride, statement) for stride in strides]
        for contribution in with_shared_products(others, gradient.name, self._body):
            if total := self._totals.get(contribution.tensor.name):
                self.strides += [(stride, statement) for stride in accumulate(contribution, total, self._body)]
            else:
                self._contributions[contribution.tensor.name].append((contribution, statement))

    def _fold_picks(self, name: str) -> None:
        given = self._contributions[name]
        folded = with_picks_folded([contribution for contribution, _ in given], self._body)
        given[:] = zip(folded, [statement for _, statement in given], strict=True)

    def _reverse_block(self, block: DefinedBlock) -> None:
        inner = list(leaves(block.definitions))
        writes = [each for each in inner if each.nest.target.name in self._varying]
        touched = {name for each in inner for name in (*tensors_read(each.nest), each.nest.target.name)}
        outside = touched - {each.nest.target.name for each in inner if isinstance(each, DefinedNest)}
        if not writes:
            return
        active = {name for each in writes for name in (*tensors_read(each.nest), each.nest.target.name)}
        fresh = [name for name in self._body.tensors if name in active & outside & self._varying - self._totals.keys()]
        for name in fresh:
            self._totals[name], terms = self._terms_of(self._body.tensors[name], "_sum")
            self._body.add_up(self._totals[name], terms)
        around, self._outside = self._outside, outside
        reverse = replace(block.loop, nests=[])
        with self._body.looping(reverse):
            self._reverse_all(block.definitions)
            complete(reverse, block, (total.name for total in self._totals.values()), self._body)
        self._outside = around
        for name in fresh:
            self._pass_on(self._totals.pop(name), self._body.tensors[name], writes[0].statement)

    def _reverse_write(self, write: CellWrite) -> None:
        nest, term = write.nest, write.term
        total = self._totals[nest.target.name]
        if term.name in self._varying:
            gradient = self._body.tensor(f"d{term.name}", total.dtype, term.shape)
            self._body.define(read_back(write, total, gradient, self._body))
            self._pass_on(gradient, term, write.statement)
        if not nest.reduction:
            self._body.nests.append(replace(nest, target=total, value=number(total.dtype, 0)))

    def _pass_on(self, gradient: SymbolicTensor, tensor: SymbolicTensor, statement: Comprehension) -> None:
        """One term of a tensor's gradient, which nothing changes any more."""
        indices = self._body.indices_for([None] * len(tensor.shape))
        element = tuple(map(index, indices))
        whole = Contribution(tensor, element, (), gradient.read(element), tensor.whole(indices), tuple(indices))
        self._contributions[tensor.name].append((whole, statement))
        self._reach.note_whole(tensor.name)

    def _terms_of(self, tensor: SymbolicTensor, suffix: str = "") -> tuple[SymbolicTensor, list[SymbolicNest]]:
        """A tensor for its gradient, and what its readers give that."""
        suffix = suffix or ("_total" if tensor.name in self._seeds else "")
        target = self._body.tensor(f"d{tensor.name}{suffix}", tensor.dtype.computed, tensor.shape)
        return target, self._terms(target, tensor.name)

    def _defined(self, target: SymbolicTensor, nests: Sequence[SymbolicNest]) -> SymbolicTensor:
        match nests:
            case [SymbolicNest(_, element, None, Read(_, name, read) | Cast(_, Read(_, name, read)) as value)]:
                source = self._body.tensors[name]
                if read == element and source.shape == target.shape and source.read(read) is value:
                    return source  # a copy
        self._body.add_up(target, nests)
        return target

    def _sum_into(self, output: SymbolicTensor, name: str) -> None:
        nests = self._terms(output, name)
        if len(nests) < 2 or output.dtype is output.dtype.computed:
            self._body.add_up(output, nests, is_declared=True)
            return
        wide = self._body.tensor(f"{output.name}_wide", output.dtype.computed, output.shape)  # to round only once
        self._body.add_up(wide, [replace(nest, target=wide) for nest in nests])
        indices = self._body.indices_for(nests[0].subscripts)
        self._body.assign(output, indices, wide.read(map(index, indices)))

    def _terms(self, target: SymbolicTensor, name: str) -> list[SymbolicNest]:
        nests = []
        if seed := self._seeds.pop(name, None):
            indices = self._body.indices_for(self._nests[name].subscripts)
            element = tuple(map(index, indices))
            nests.append(SymbolicNest(target, element, None, seed.read(element), target.whole(indices)))
        for contribution, statement in self._contributions.pop(name, []):
            nest, strides = transpose(contribution, target, self._body)
            nests.append(nest)
            self.strides += [(stride, statement) for stride in strides]
        return summed(nests)


def _between(inputs: Iterable[str], outputs: Iterable[str], nests: Sequence[SymbolicNest]) -> set[str]:
    """The tensors through which the outputs vary with the inputs. Blocks and recurrences make circles."""
    varying, known = set(inputs), -1
    while known < len(varying):
        known = len(varying)
        for nest in nests:
            if nest.target.dtype.is_float and nest.value in varying_nodes(nest.value, varying):
                varying.add(nest.target.name)
    useful, known = varying.intersection(outputs), -1
    while known < len(useful):
        known = len(useful)
        for nest in (nest for nest in reversed(nests) if nest.target.name in useful):
            useful.update(node.tensor for node in varying_nodes(nest.value, varying) if isinstance(node, Read))
    return useful


def _reusing(nest: SymbolicNest, value: Expr) -> Expr:
    """The derivative of a builtin such as `exp` names its result, which the target may hold already."""
    result = nest.value
    if (
        nest.reduction
        or nest.target.dtype is not result.dtype
        or not (isinstance(result, Apply) and result.op in BUILTINS)
    ):
        return value
    return rewrite(value, lambda node: nest.target.read(nest.subscripts) if node is result else node)


def _reading(copies: Mapping[str, str], value: Expr) -> Expr:
    def renamed(node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in copies:
            return Read(node.dtype, copies[node.tensor], node.subscripts, node.position)
        return node

    return rewrite(value, renamed)
