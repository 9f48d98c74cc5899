"""Checks a schedule tree against the dependences of its leaves, copies included. isl checks no edit by itself.

The check knows only each leaf's accesses and its time in the plain program, and nothing of how the tree came about. It
goes from the root down: each node must run no open dependence backwards, and closes those that it runs forwards.
"""

from collections.abc import Iterable

import islpy as isl

from polyevo._core.errors import InternalError
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.footprints import touched
from polyevo.polyhedral.ir.nodes import Load
from polyevo.polyhedral.schedule.tree import Leaf, Parallel, StoredAt, Tree

_NODE = isl.schedule_node_type


class IllegalScheduleError(InternalError):
    pass


def check_tree(tree: Tree) -> str:
    """Returns what was checked, in words."""
    check = _Check(tree)
    check.storage()
    dependences = check.dependences().union(check.overwrites())
    check.order(tree.schedule.get_root().child(0), dependences)
    return f"{len(tree.leaves)} leaves keep {dependences.n_map()} sets of dependences"


def _refuse_any(witnesses: isl.UnionMap | isl.UnionSet, fault: str) -> None:
    if not witnesses.is_empty():
        raise IllegalScheduleError(f"the schedule {fault}: {witnesses.sample()}")


class _Check:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.notation, self.leaves = tree, tree.notation, list(tree.leaves.values())
        self.domain = tree.schedule.get_domain()
        self.stores = [note for note in tree.notes.values() if isinstance(note, StoredAt)]
        # Each value of a `StoredAt` mark's counters has a buffer of its own, so they count as subscripts.
        self.keys = {box.buffer: note.counters for note in self.stores for box in note.boxes}
        written = {target.buffer for leaf in self.leaves for target in leaf.writes}
        self.reads = self.accesses((leaf, r) for leaf in self.leaves for r in leaf.reads if r.buffer in written)
        self.writes = self.accesses((leaf, target) for leaf in self.leaves for target in leaf.writes)

    def accesses(self, pairs: Iterable[tuple[Leaf, Load]], lanes: tuple[str, ...] = ()) -> isl.UnionMap:
        """instance -> element"""
        texts = []
        for leaf, access in pairs:
            key = (*lanes, *self.keys.get(access.buffer, ()))
            is_recurrent = leaf.lanes is not None and access.buffer == leaf.writes[0].buffer
            elements = touched(self.notation, access, leaf.spans, key, is_recurrent=is_recurrent)
            texts.append(f"{leaf.instance} -> {elements}")
        return self.notation.union_map(texts).intersect_domain(self.domain).coalesce()

    def storage(self) -> None:
        boxes, buffers = [], []
        for note in self.stores:
            for box in note.boxes:
                element = [f"e{d}" for d in range(len(box.sizes))]
                buffers.append(f"{box.buffer.name}[{', '.join([*note.counters, *element])}]")
                inside = (
                    f"0 <= {name} - ({self.notation.text(start)}) < {self.notation.text(formula(size))}"
                    for d, (name, start, size) in enumerate(zip(element, box.origin, box.sizes, strict=True))
                    if d != box.ring
                )
                boxes.append(f"{buffers[-1]} : {sets.conjunction(inside)}")
        if boxes:
            local = self.notation.union_set(buffers)
            read, written = (each.range().intersect(local) for each in (self.reads, self.writes))
            _refuse_any(read.subtract(written), "reads an element that its tile has not computed")
            _refuse_any(written.subtract(self.notation.union_set(boxes)), "writes outside what its tile stores")

    def overwrites(self) -> isl.UnionMap:
        """instance -> an instance that writes a whole turn or more further along a ring, and so must run later"""
        turns = []
        for note in self.stores:
            for box in (each for each in note.boxes if each.ring is not None):
                ends = [
                    [*note.counters, *(x if d == box.ring else f"e{d}" for d in range(len(box.sizes)))] for x in "ab"
                ]
                pair = " -> ".join(f"{box.buffer.name}[{', '.join(end)}]" for end in ends)
                turns.append(f"{pair} : b >= a + {box.sizes[box.ring or 0]}")
        return (
            self.reads.union(self.writes).apply_range(self.notation.union_map(turns)).apply_range(self.writes.reverse())
        )

    def dependences(self) -> isl.UnionMap:
        """instance -> an instance that must run later"""
        conflicts = self.writes.apply_range(self.reads.union(self.writes).reverse())
        recurrent = self.notation.union_map([])
        for leaf in self.leaves:
            if leaf.is_atomic or leaf.lanes is not None:
                own = self.notation.union_set([leaf.instance])
                conflicts = conflicts.subtract(isl.UnionMap.from_domain_and_range(own, own))
                recurrent = recurrent if leaf.is_atomic else recurrent.union(self.recurrence(leaf, own))
        conflicts = conflicts.subtract(self.domain.identity())
        if conflicts.is_empty():
            return recurrent
        depth = max(len(leaf.site.time) for leaf in self.leaves)
        times = {leaf.instance: (*leaf.site.time, *[integer(0)] * depth) for leaf in self.leaves}
        time = self.notation.members(
            [f"{instance} -> [({self.notation.text(time[d])})]" for instance, time in times.items()]
            for d in range(depth)
        )
        return conflicts.union(conflicts.reverse()).lex_lt_at_multi_union_pw_aff(time).coalesce().union(recurrent)

    def recurrence(self, leaf: Leaf, own: isl.UnionSet) -> isl.UnionMap:
        """A recurrence is an equation, so its dependences run from each write to its reads, whatever their times."""
        assert leaf.lanes is not None
        (target,), lanes = leaf.writes, leaf.lanes
        reads = self.accesses(((leaf, each) for each in leaf.reads if each.buffer == target.buffer), lanes)
        pairs = self.accesses([(leaf, target)], lanes).reverse().apply_range(reads)  # within one instance
        rest = [f"e{d}" for d in range(len(self.keys.get(target.buffer, ())) + len(target.subscripts))]
        ends = (f"{target.buffer.name}[{', '.join([*(side + lane for lane in lanes), *rest])}]" for side in "ab")
        apart = " or ".join(f"a{lane} != b{lane}" for lane in lanes) or "false"
        _refuse_any(pairs.intersect(self.notation.union_map([f"{' -> '.join(ends)} : {apart}"])), "has a race of lanes")
        flow = self.writes.intersect_domain(own).apply_range(self.reads.intersect_domain(own).reverse())
        return flow.subtract(own.identity())

    def order(self, node: isl.ScheduleNode, open_: isl.UnionMap, *, is_parallel: bool = False) -> None:
        kind, note = node.get_type(), None
        if kind == _NODE.band and not open_.is_empty():
            schedule = node.band_get_partial_schedule()
            _refuse_any(open_.lex_gt_at_multi_union_pw_aff(schedule), "runs a dependence backwards")
            if is_parallel:
                _refuse_any(open_.lex_lt_at_multi_union_pw_aff(schedule), "has a race")
            else:
                open_ = open_.eq_at_multi_union_pw_aff(schedule)
        elif kind == _NODE.mark and isinstance(note := self.tree.notes[node.mark_get_id().get_name()], StoredAt):
            self.lifetime(node, note)
        elif kind == _NODE.leaf:
            _refuse_any(open_, "leaves a dependence in no order")
        earlier = self.notation.union_set([]) if kind == _NODE.sequence else None
        for position in range(node.n_children()):
            child, inside = node.child(position), open_
            if earlier is not None and not open_.is_empty():
                instances = child.filter_get_filter()
                leaving = open_.intersect_domain(instances)
                _refuse_any(leaving.intersect_range(earlier), "runs a dependence backwards")
                inside, earlier = leaving.intersect_range(instances), earlier.union(instances)
            self.order(child, inside, is_parallel=isinstance(note, Parallel))

    def lifetime(self, mark: isl.ScheduleNode, note: StoredAt) -> None:
        """Each pass through the mark must serve one value of its counters, and each value one pass."""
        key = f"[{', '.join(note.counters)}]"
        having = (leaf for leaf in self.leaves if set(note.counters) <= set(leaf.site.counters))
        keys = self.notation.union_map(f"{leaf.instance} -> {key}" for leaf in having)
        if not keys.reverse().apply_range(mark.get_prefix_schedule_union_map()).is_bijective():
            raise IllegalScheduleError(f"the schedule {note} at other loops than those of {key}")
