"""What holds the optimizer back: few independent points, stored temporaries, run-time checks, and pins."""

import re
from collections import defaultdict
from collections.abc import Iterator

from polyevo.dsl.expr import Read
from polyevo.dsl.sized import data_indices
from polyevo.dsl.sizes.linear import is_affine
from polyevo.polyhedral.facts import Obstacle
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.ir.stages import statement_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_of, shown
from polyevo.tuner.advisor.work import format_bytes

_THREADS_PER_MULTIPROCESSOR = 128  # a warp for each of its schedulers
_WORTH_A_REWRITE = 1 << 20  # iterations

_OBSTACLES: dict[Obstacle, tuple[str, str]] = {
    "whole": (
        "a reduction there, or over it, needs all of it at once",
        "This comes with the operation. Give both statements a common left-hand index, such as a batch, if it has one.",
    ),
    "gathered": (
        "it is read there at subscripts that are not affine",
        "If few of its elements are read, compute those instead: put its statement's value in place of the read.",
    ),
    "scattered": (
        "a scatter writes it, and no element is final until all of the scatter has run",
        "If the reader is linear in it, apply the reader to each term before the scatter.",
    ),
    "shifted": (
        "each point there reads other elements than its own or its near neighbours",
        "If it is cheap, recompute it: put its statement's value in place of each read.",
    ),
    "between": (
        "the statements that must run between the two share no parallel loop with them, or are too many",
        "If it is cheap, recompute it: put its statement's value in place of each read.",
    ),
}


def scarce_parallelism(subject: Subject) -> Iterator[Finding]:
    threads = subject.device.threads
    wanted = threads * _THREADS_PER_MULTIPROCESSOR if subject.is_gpu else threads
    device = f"{threads} multiprocessors, which need {wanted:,} threads" if subject.is_gpu else f"{threads} threads"
    for number, statement in subject.hot_statements.items():
        found = subject.facts.parallelism[number]
        if found.points >= wanted:
            continue
        steps = subject.counts[number].steps
        is_serial = found.parts == 1 and subject.iterations[number] >= steps * max(_WORTH_A_REWRITE, 64 * wanted)
        if statement.is_recurrence:
            is_serial = False  # it comes with the operation
            remedy = ", since each element of a recurrence waits for those that it reads"
            advice = "If there are several sequences, batch them: add an index along which no element reads another."
        elif statement.blocks and subject.iterations[number] == steps * found.points:
            remedy = f" in each of {steps:,} steps, which run in turn"
            advice = (
                "If each step only makes one element from earlier ones, write a recurrence, which runs as one loop. "
                "Otherwise batch them: add a leading index to the tensors."
            )
        elif is_serial:
            remedy = ", and a scatter or a varying range cannot be split automatically"
            advice = (
                "Reduce in two steps: into a temporary with one more left-hand index, which numbers parts of the "
                f"work; and then over that index into `{statement.target}`."
            )
        else:
            remedy = f", and splitting its reduction gives {found.parts:,} times as many at most" * (found.parts > 1)
            advice = "If several of these run in turn, batch them: add a leading index to the tensors."
        points = f"{found.points:,} independent point{'s' * (found.points != 1)}"
        message = f"`{statement.target}` has {points} for {device}{remedy}"
        yield finding(
            "low-parallelism", "warning" if is_serial else "info", statement.position, points, message, advice
        )


def unfused_temporaries(subject: Subject) -> Iterator[Finding]:
    statements = subject.sized.statements
    for each in subject.facts.unfused:
        # A stage is named after the first of the statements that it merges.
        later = range(each.reader, len(statements))
        reader = next(
            (n for n in later if any(read.tensor == each.tensor for read in reads_of(statements[n]))), each.reader
        )
        writer = max((n for n in range(reader) if statements[n].target == each.tensor), default=each.writer)
        if statements[writer].blocks != statements[reader].blocks:
            continue  # it passes into or out of a block
        reason, advice = _OBSTACLES[each.obstacle]
        size = format_bytes(each.bytes)
        message = f"`{each.tensor}` ({size}) is stored, and cannot be fused with line {subject.line(reader)}: {reason}"
        yield finding("unfused-temporary", "info", statements[writer].position, size, message, advice)


def checked_subscripts(subject: Subject) -> Iterator[Finding]:
    tensors = list(subject.sized.tensors.values())
    for check, count in subject.facts.checks.items():
        statement, tensor = subject.hot_statements.get(check.statement), tensors[check.tensor]
        if statement is None or count == 1 or not check.extent:
            continue
        target = Read(tensor.dtype, statement.target, statement.subscripts, statement.position)
        reads = [read for read in (*reads_of(statement), target) if read.tensor == tensor.name]
        read = next((read for read in reads if not is_affine(read.subscripts[check.dimension])), reads[0])
        if indices_of(read.subscripts[check.dimension]) & data_indices(statement.ranges) and is_affine(
            read.subscripts[check.dimension]
        ):
            continue  # a ragged range's own index, which its bounds would have to clamp
        subscript = shown(read.subscripts[check.dimension], statement)
        yield finding(
            "runtime-check",
            "info",
            read.position,
            subscript,
            f"the subscript `{subscript}` of `{tensor.name}` is checked inside a hot loop, for {count:,} values a call",
            f"A clamped one needs no check: `min(max({subscript}, 0), {check.extent - 1})`. "
            "A bad subscript then goes unnoticed, where it now raises BoundsError.",
        )


def pinned_genes(subject: Subject) -> Iterator[Finding]:
    pins = defaultdict(list)
    for gene, value in subject.pin.items():
        # The gene `variant`, and the genes of a variant, belong to no statement that the user wrote.
        is_written = re.match(r"s\d+\w*\.", gene)
        pins[statement_of(gene) if is_written else 0].append(f"{gene}={value}")
    for number, pinned in pins.items():
        present = ", ".join(pinned)
        yield finding(
            "pinned-gene",
            "warning",
            subject.sized.statements[number].position,
            present,
            f"the search may not change {present}",
            'Unless the pin is deliberate, drop it or make it `polyevo.AUTOTUNE` ("autotune"), which is likely faster.',
        )
