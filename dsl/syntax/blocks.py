"""Where blocks begin and end among a def's statements, and which tensors belong to them."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.editing import FreshNames, Rule, edited, renamed, rewritten


def shared_depth(first: Sequence[tree.ForHeader], second: Sequence[tree.ForHeader]) -> int:
    """The number of blocks that are around both of two statements."""
    return sum(a is b for a, b in zip(first, second, strict=False))


def written_by_outermost(statements: Iterable[tree.Assignment]) -> dict[tree.ForHeader, list[str]]:
    """The targets in each outermost block. Those that are declared outputs are filled before it, and can be read."""
    written: dict[tree.ForHeader, list[str]] = {}
    for statement in statements:
        for header in statement.blocks[:1]:
            written.setdefault(header, []).extend(statement.targets)
    return written


def visible_targets(definition: tree.Definition) -> Iterator[Container[str]]:
    """For each statement in turn, the outputs and temporaries that it can read. Use each before taking the next."""
    declared = {output.name for output in definition.outputs if output.dtype or output.type_parameter}
    written = written_by_outermost(definition.statements)
    depths: dict[str, int] = {}  # of the block that each belongs to
    around: tuple[tree.ForHeader, ...] = ()
    for statement in definition.statements:
        if (shared := shared_depth(around, statement.blocks)) < len(around):
            depths = {name: depth for name, depth in depths.items() if depth <= shared}
        around = statement.blocks
        for header in around[:1]:
            depths |= dict.fromkeys(declared.intersection(written.pop(header, ())), 0)
        yield depths
        for target in statement.targets:
            depths.setdefault(target, len(around))


def edited_headers(
    statements: Iterable[tree.Assignment],
    rule: Rule,
    finish: Callable[[tree.ForHeader], tree.ForHeader] = lambda new: new,
) -> Iterator[tree.Assignment]:
    """With `rule` applied to the bounds of their blocks, each as its first statement is taken."""
    headers: dict[tree.ForHeader, tree.ForHeader] = {}
    for statement in statements:
        for old in statement.blocks:
            if old not in headers:
                headers[old] = finish(replace(old, low=rewritten(old.low, rule), high=rewritten(old.high, rule)))
        yield replace(statement, blocks=tuple(headers[old] for old in statement.blocks))


def with_distinct_temporaries(definition: tree.Definition) -> tree.Definition:
    """After its block, a temporary's name is free again. A tensor that takes it gets a name of its own here."""
    if not any(statement.blocks for statement in definition.statements):
        return definition
    fresh, outputs = FreshNames(definition), {output.name for output in definition.outputs}
    latest: dict[str, str] = {}  # for each target so far
    seen: dict[str, str] = {}  # those of them that are renamed, and that the statement can read
    rule = partial(renamed, names=seen)

    def statements() -> Iterator[tree.Assignment]:
        for statement, visible in zip(definition.statements, visible_targets(definition), strict=True):
            seen.clear()
            seen.update((name, new) for name, new in latest.items() if name != new and name in visible)
            for name in statement.targets:
                is_start = statement.reset or not statement.reduction
                if name in latest and name not in visible and name not in outputs and is_start:
                    latest[name] = fresh.take(name)
                    if name not in BUILTINS and statement.subscripts:  # it may be a recurrence
                        seen[name] = latest[name]
            target, *more = (latest.setdefault(name, name) for name in statement.targets)
            yield replace(edited(statement, rule) if seen else statement, target=target, more_targets=tuple(more))

    return replace(definition, statements=tuple(edited_headers(statements(), rule)))
