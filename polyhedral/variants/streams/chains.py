"""Finds a chain: a reduction, the sums over the same index that depend on it, and what they all read.

That index is the chain's column. The temporaries that have it, and that only the chain reads, are its matrices.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Expr, Index, Read, rewrite, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import Size, formula
from polyevo.dsl.sizes.linear import index, is_affine
from polyevo.polyhedral.ir.guards import intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import cast, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, accesses_of, has_gathers, place_of, reads_of
from polyevo.polyhedral.variants.streams.terms import Derived, TermContext, derived
from polyevo.polyhedral.variants.tables import extents_of

_LARGEST_TERM = 200  # nodes
_NEAREST, _MOST_POINTWISE = 24, 8  # statements that are tried as links, and as parts of their terms


@dataclass(frozen=True)
class Link:
    statement: Statement
    column: str
    term: Derived | None = None  # of a sum that follows the first reduction

    @property
    def reduced(self) -> frozenset[str]:
        return reduced_indices(self.statement)


@dataclass(frozen=True)
class Chain:
    """The program is `before`, `inside` and `after`, in that order."""

    size: Size  # of the column
    before: tuple[Statement, ...]  # the feeders among them
    feeders: tuple[Link, ...]  # the statements that write the matrices
    inside: tuple[Statement, ...]  # the links, and what a link needs of an earlier one
    links: tuple[Link, ...]
    after: tuple[Statement, ...]
    matrices: Mapping[str, int]  # with the dimension of the column

    @property
    def terms(self) -> list[Derived]:
        return [link.term for link in self.links if link.term]

    @property
    def is_exact(self) -> bool:
        return all(each.is_exact for each in self.terms)


def reduced_indices(statement: Statement) -> frozenset[str]:
    return frozenset(each.index for each in statement.ranges).difference(*map(indices_of, statement.subscripts))


def is_whole(program: SizedProgram, statement: Statement) -> bool:
    """Its ranges are a box, and it writes every element of its target."""
    tensor, extents = program.tensors[statement.target], extents_of(statement.ranges)
    if len(extents) < len(statement.ranges) or statement.blocks or statement.is_recurrence or tensor.carried:
        return False
    own = tuple(extents.pop(each.name, None) if isinstance(each, Index) else None for each in statement.subscripts)
    return own == sizes_of(tensor)


@lru_cache(maxsize=32)
def find_chain(program: SizedProgram, number: int, column: str) -> Chain | None:
    first = program.statements[number]
    writers = Counter(each.target for each in program.statements)
    before, dependent = _sides(program, number)
    unsettled = {each.target for each in dependent}

    def is_plain(statement: Statement) -> bool:
        is_alone = writers[statement.target] == 1 and all(e.tensor != statement.target for e in reads_of(statement))
        return is_alone and not has_gathers(statement.value) and is_whole(program, statement)

    if not is_plain(first) or any(each.tensor in unsettled for each in reads_of(first)):
        return None
    links = {first.target: Link(replace(first, value=_expanded(first.value, {}, column)), column)}
    pointwise: dict[str, Statement] = {}
    shifting = set() if first.reduction == "add" else {first.target}
    for statement in islice((each for each in dependent if each is not first), _NEAREST):
        names = {each.tensor for each in reads_of(statement)}
        if statement.reduction == "add" and statement.reset and statement.value.dtype is first.value.dtype:
            late = frozenset(unsettled), frozenset(shifting)
            link = _following(statement, links[first.target], pointwise, *late) if is_plain(statement) else None
            if link and _can_leave_its_guards(program, link):
                links[statement.target] = link
                continue
        if not statement.reduction and len(pointwise) < _MOST_POINTWISE and is_plain(statement):
            pointwise[statement.target] = statement
        if not shifting.isdisjoint(names):
            shifting.add(statement.target)
    if len(links) < 2:
        return None

    ordered = [*before, *(links[each.target].statement if each.target in links else each for each in dependent)]
    live = {id(each) for each in Editor(program).finished(ordered).statements}
    ordered = [each for each in ordered if id(each) in live]
    links = {name: link for name, link in links.items() if id(link.statement) in live}
    needed = set(links)
    for statement in reversed(ordered):
        if statement.target in needed:
            needed |= {each.tensor for each in reads_of(statement)} & unsettled
    inside = [each for each in ordered if each.target in needed]
    if (
        first.target not in links
        or len(links) < 2
        or not all(each.target in links or is_plain(each) for each in inside)
    ):
        return None
    chain = Chain(
        extents_of(first.ranges)[column],
        tuple(each for each in before if id(each) in live),
        (),
        tuple(inside),
        tuple(links.values()),
        tuple(each for each in ordered if each.target in unsettled - needed and not any(each is b for b in before)),
        {},
    )
    return _with_matrices(program, chain)


def _sides(program: SizedProgram, number: int) -> tuple[list[Statement], list[Statement]]:
    """The statements that can run before this one; and the others, with those that gather from what it reads."""
    operands = {each.tensor for each in reads_of(program.statements[number])} - set(program.inputs)
    before, dependent, written, touched = list[Statement](), list[Statement](), set[str](), set[str]()
    is_past_a_block = False
    for position, statement in enumerate(program.statements):
        names = [name for name, _ in accesses_of(statement)]
        gathers = any(
            each.tensor in operands and not all(map(is_affine, each.operands)) for each in reads_of(statement)
        )
        is_past_a_block |= bool(statement.blocks and dependent)
        is_seed = position == number or (gathers and not statement.blocks)
        if is_seed or is_past_a_block or names[0] in touched or not written.isdisjoint(names):
            dependent.append(statement)
            written.add(names[0])
            touched.update(names)
        else:
            before.append(statement)
    return before, dependent


def _following(
    statement: Statement,
    first: Link,
    pointwise: Mapping[str, Statement],
    late: frozenset[str],
    shifting: frozenset[str],
) -> Link | None:
    extents, reduced = extents_of(statement.ranges), reduced_indices(statement)
    size = extents_of(first.statement.ranges)[first.column]
    columns = sorted((each for each in reduced if extents[each] == size), key=lambda each: (each != first.column, each))
    for column in columns:
        term = _expanded(statement.value, pointwise, column)
        if sum(1 for _ in walk(term)) > _LARGEST_TERM:
            return None
        for extreme, compared in *_extremes(term, first, column, reduced), (None, None):
            context = TermContext(reduced, late, shifting, extreme, compared)
            if context.is_late(term) and (found := derived(term, context)):
                return Link(replace(statement, value=term), column, found)
    return None


def _can_leave_its_guards(program: SizedProgram, link: Link) -> bool:
    """The weights, and the factors that wait, are computed wherever the term's guards stand."""
    assert link.term
    parts = [*link.term.weights, *(factor for _, factor in link.term.waiting)]
    is_guarded = any(isinstance(node, Apply) and node.op == "select" for node in walk(link.statement.value))
    return not is_guarded or Editor(program).stays_inside(*(replace(link.statement, value=each) for each in parts))


def _extremes(term: Expr, first: Link, column: str, reduced: frozenset[str]) -> Iterator[tuple[Expr, Expr]]:
    """Each read of the first reduction, if that is an extreme, with what it compares, in the names of the term."""
    statement = first.statement
    for read in walk(term) if statement.reduction != "add" and first.reduced - {first.column} <= reduced else ():
        if isinstance(read, Read) and read.tensor == statement.target and reduced.isdisjoint(indices_of(read)):
            names = {
                name: own for e, own in zip(statement.subscripts, read.operands, strict=True) for name in indices_of(e)
            }
            if all(isinstance(each, Index) for each in read.operands):
                yield (
                    cast(statement.value.dtype, read),
                    substitute(statement.value, {**names, first.column: index(column)}),
                )


def _expanded(root: Expr, pointwise: Mapping[str, Statement], column: str) -> Expr:
    """With the values of the pointwise temporaries that have the column. Equal reads become one object."""

    def expanded(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        source = pointwise.get(node.tensor)
        if not source or column not in indices_of(node) or not all(isinstance(each, Index) for each in node.operands):
            return Read(node.dtype, node.tensor, node.subscripts, NOWHERE)
        pairs = zip(source.subscripts, node.operands, strict=True)
        value = substitute(source.value, {name: own for each, own in pairs for name in indices_of(each)})
        earlier = {name: each for name, each in pointwise.items() if name != node.tensor}
        return cast(node.dtype, _expanded(value, earlier, column))

    return rewrite(root, expanded)


def _with_matrices(program: SizedProgram, chain: Chain) -> Chain:
    moved, matrices = list(chain.links), dict[str, int]()
    for name in dict.fromkeys(each.target for each in reversed(chain.before)):
        tensor, writers = program.tensors[name], [each for each in chain.before if each.target == name]
        uses = [(link, read) for link in moved for read in reads_of(link.statement) if read.tensor == name]
        places = {place_of(read.subscripts, link.column) for link, read in uses}
        if len(places) != 1 or (place := places.pop()) is None or name in program.outputs:
            continue
        if sizes_of(tensor)[place] != chain.size or not all(is_whole(program, each) for each in writers):
            continue
        own = [Link(each, column) for each in writers for column in indices_of(each.subscripts[place])]
        busy = {id(link.statement) for link in moved + own}
        others = [each for each in (*chain.before, *chain.inside) if id(each) not in busy]
        later = [(each, read) for each in chain.after for read in reads_of(each) if read.tensor == name]
        if (
            all(read.tensor != name for each in others for read in reads_of(each))
            and all(chain.is_exact and _can_be_picked(program, chain, *each, place) for each in later)
            and all(_can_move(chain, link, place) for link in own)
            and all(each.target != name for each in chain.after)
        ):
            moved, matrices[name] = moved + own, place
    feeders = {id(link.statement): link for link in moved[len(chain.links) :]}
    return replace(chain, feeders=tuple(feeders[id(s)] for s in chain.before if id(s) in feeders), matrices=matrices)


def _can_move(chain: Chain, feeder: Link, place: int) -> bool:
    """Whether it reads its own target only in its own column, and nothing that changes before the chain runs."""
    statement = feeder.statement
    at = next(number for number, each in enumerate(chain.before) if each is statement)
    changed = {each.target for each in chain.before[at:]}
    return all(
        place_of(read.subscripts, feeder.column) == place
        if read.tensor == statement.target
        else read.tensor not in changed
        for read in reads_of(statement)
    )


def _can_be_picked(program: SizedProgram, chain: Chain, statement: Statement, read: Read, place: int) -> bool:
    """Whether a later read takes one column, which is known before the chain runs, wherever its guards stand."""
    column, intervals = read.subscripts[place], intervals_of(statement)
    if is_affine(column) or statement.blocks or len(extents_of(statement.ranges)) < len(statement.ranges):
        return False
    unsettled = {each.target for each in chain.inside + chain.after} | {read.tensor}
    return all(
        (each is read or each.tensor not in unsettled)
        and all(
            (each is read and d == place) or (is_affine(own) and intervals.is_inside(own, formula(size)))
            for d, (own, size) in enumerate(zip(each.subscripts, sizes_of(program.tensors[each.tensor]), strict=True))
        )
        for each in walk(read)
        if isinstance(each, Read)
    )
