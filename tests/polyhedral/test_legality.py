"""Both targets' loops come from the schedule tree, and an edit of it that would change the answer is refused."""

from dataclasses import replace

import islpy as isl
import pytest

from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest, RegisterTile
from polyevo.polyhedral.cpu.schedule import schedule_groups
from polyevo.polyhedral.cuda.proof.races import RaceError
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.pipeline import generate, lower, prepare
from polyevo.polyhedral.schedule.legality import IllegalScheduleError, check_tree
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU, program_named
from tests.polyhedral.harness import DEVICE, forced, groups_of, stages_of, trees_of
from tests.polyhedral.test_gpu_mapping import TILED

TARGETS = pytest.mark.parametrize("device", [DEVICE, GPU], ids=["cpu", "cuda"])
CPU_TILED = {"s0.tile.i0": 8, "s0.tile.i1": 16, "s0.tile.i2": 16, "s0.vector": "i1", "s0.vectors": 1, "s0.pack1": True}
EMA = "def f(float(B, T) X) -> (Y) { Y(b, t) = t == 0 ? X(b, t) : X(b, t) + 0.5 * Y(b, t - 1) }"
STENCIL = "def f(float(N) X) -> (Y) { T(i) = X(i) * X(i); Y(i) = T(i) + T(i + 2) }"


def product(device):
    return program_named("product", ragged=True), CPU_TILED if device is DEVICE else {
        **TILED,
        "s0.buffers": 2,
        "s0.registers.i1": 1,
    }


def nodes(node):
    yield node
    for position in range(node.n_children()):
        yield from nodes(node.child(position))


def first(tree, kind, text=""):
    """The outermost node of a kind, of those whose own content has the text."""
    content = {"band": "band_get_partial_schedule", "filter": "filter_get_filter", "mark": "mark_get_id"}[kind]
    found = (node for node in nodes(tree.schedule.get_root()) if node.get_type().name == kind)
    return next(node for node in found if text in str(getattr(node, content)()))


def lowered(program, genes, device, edit):
    """`edit` takes the only tree, and gives a node of the edited one."""
    with sets.compiling():
        (scheduled,) = trees_of(program, genes, device)
        tree = replace(scheduled.tree, schedule=edit(scheduled.tree).get_schedule())
        return lower(program, prepare(program, device).backend, [replace(scheduled, tree=tree)], Passes())


def rescheduled(band, change):
    return band.delete().insert_partial_schedule(change(band.band_get_partial_schedule()))


def reversed_(band):
    return rescheduled(band, isl.MultiUnionPwAff.neg)


def interchanged(band):
    def swap(members):
        return members.set_union_pw_aff(0, members.get_union_pw_aff(1)).set_union_pw_aff(1, members.get_union_pw_aff(0))

    return rescheduled(band, swap)


@TARGETS
@pytest.mark.parametrize("edit", [reversed_, interchanged])
def test_an_edit_of_the_tree_alone_changes_the_loops(device, edit):
    program, genes = product(device)
    generated = lowered(program, genes, device, lambda tree: edit(first(tree, "band", "(task0)")))
    assert generated.source != generate(program, device, genes).source
    (harness if device is DEVICE else gpu_harness).verify_generated(program, generated)


@TARGETS
def test_a_sequential_band_may_be_tiled(device):
    def tiled(tree):
        band = first(tree, "band", "[(i1_")
        return band.band_tile(isl.MultiVal("{ [4] }", context=sets.context))

    program = sized(EMA, B=20, T=32)
    genes = {"s0.row_axis": "none"} if device is DEVICE else {"s0.registers.i1": 1}
    generated = lowered(program, genes, device, tiled)
    assert generated.source.count("for (") == generate(program, device, genes).source.count("for (") + 1
    (harness if device is DEVICE else gpu_harness).verify_generated(program, generated)


@TARGETS
def test_a_reversed_sequential_band_is_refused(device):
    with pytest.raises(IllegalScheduleError, match="backwards"):
        lowered(sized(EMA, B=20, T=64), {}, device, lambda tree: reversed_(first(tree, "band", "[(i1_")))


@TARGETS
def test_a_reduction_s_blocks_may_not_be_reversed(device):
    counter = "[(i2_tile)]" if device is DEVICE else "[(step)]"
    with pytest.raises(IllegalScheduleError, match="backwards"):
        lowered(*product(device), device, lambda tree: reversed_(first(tree, "band", counter)))


@TARGETS
def test_a_copy_may_not_follow_its_use(device):
    def copy_last(tree):
        name = "s0_pack0[" if device is DEVICE else "s0_early["
        branches = [node for node in nodes(tree.schedule.get_root()) if node.get_type().name == "filter"]
        copies = [node for node in branches if name in str(node.filter_get_filter())][-1 if device is GPU else 0]
        copies = copies.filter_get_filter().universe()
        root = tree.schedule.get_root().child(0).child(0).child(0)
        order = isl.UnionSetList.alloc(sets.context, 2).add(tree.schedule.get_domain().subtract(copies)).add(copies)
        return root.insert_sequence(order)

    with pytest.raises(IllegalScheduleError, match="backwards"):
        lowered(*product(device), device, copy_last)


def test_a_pack_may_not_be_stored_outside_the_loop_that_refills_it():
    def hoisted(tree):
        mark = first(tree, "mark", "stores s0_pack")
        return mark.delete().parent().insert_mark(mark.mark_get_id())

    with pytest.raises(IllegalScheduleError, match="at other loops"):
        lowered(*product(DEVICE), DEVICE, hoisted)


def test_a_missing_barrier_is_refused():
    def without_barrier(tree):
        barrier = next(leaf for name, leaf in tree.leaves.items() if name.startswith("barrier"))
        rest = tree.schedule.get_domain().subtract(tree.notation.union_set([barrier.instance]))
        return tree.schedule.intersect_domain(rest).get_root()

    with pytest.raises(RaceError, match="no barrier"):
        lowered(*product(GPU), GPU, without_barrier)


@TARGETS
@pytest.mark.parametrize("short", [Halo(0, 1), Halo(-1, 2)])
def test_a_short_halo_is_refused(device, short):
    program = sized(STENCIL, N=200)
    genes = {"s0.inline": False, "s0.overlap": True, "s1.tile.i0" if device is DEVICE else "s1.threads.i0": 32}
    (group,) = groups_of(program, genes, device)
    producer, consumer = group.stages
    assert producer.axes[0].halo == Halo(0, 2)

    def check(halo):
        stages = replace(producer, axes=(replace(producer.axes[0], halo=halo),)), consumer
        with sets.compiling():
            prepared = prepare(program, device)
            plan = prepared.backend.plan(replace(group, stages=stages), Choices(prepared.genes, genes))
            check_tree(prepared.backend.schedule([plan])[0].tree)

    check(Halo(0, 2))
    with pytest.raises(IllegalScheduleError, match="has not computed"):
        check(short)


def check_plan(stages, shared, registers=None):
    nests = tuple(Nest(stage, registers or RegisterTile(), dict.fromkeys(shared[:1], 4)) for stage in stages)
    with sets.compiling():
        check_tree(schedule_groups([GroupPlan(nests, (shared,), "static")])[0].tree)


def check_sharing_the_first_axis(second_statement):
    program = sized(f"def f(float(N) X) -> (T, Y) {{ T(i) = X(i) + 1; {second_statement} where i in 0:N }}", N=16)
    check_plan(stages_of(program, forced(program, inline=False, merge=False, in_place=False)), ("i0", "i0"))


def test_tasks_may_not_depend_on_each_other():
    check_sharing_the_first_axis("Y(i) = T(i)")
    with pytest.raises(IllegalScheduleError, match="has a race"):
        check_sharing_the_first_axis("Y(i) = i > 0 ? T(i - 1) : 0")
    with pytest.raises(IllegalScheduleError, match="backwards"):
        check_sharing_the_first_axis("Y(i) = T(N - 1 - i)")


def test_tasks_may_not_share_an_accumulator():
    with pytest.raises(IllegalScheduleError, match="has a race"):
        check_plan(stages_of(sized("def f(float(N) X) -> (Y) { Y() +=! X(k) }", N=16), {"s0.split": 1}), ("i0",))


def test_lanes_may_not_run_along_a_recurrence():
    stages = stages_of(sized(EMA, B=16, T=16), {"s0.state": False})
    check_plan(stages, ("i0",), RegisterTile("i0", 4, 4))
    with pytest.raises(IllegalScheduleError, match="race of lanes"):
        check_plan(stages, ("i0",), RegisterTile("i1", 4, 4))
